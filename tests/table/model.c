/* Making a model, and comparing its weights. */
#include "tests/table/model.h"

#include "tests/support/sharded.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const table_form LAYER = {GW_FLOAT32, 70, 33};

typedef struct {
    char text[32];
} label;

static label name_of(int index) {
    label name;
    (void)snprintf(name.text, sizeof name.text, "table %d", index);
    return name;
}

static gw_sharding *sharding_at(const table_site *site) {
    gw_sharding_options options = sharding_defaults();
    options.device = site->device;
    options.device_index = site->card;
    gw_sharding *sharding;
    OK(gw_sharding_create(site->group, &options, &sharding));
    return sharding;
}

static gw_tensor *weights_of(const mirror *table) {
    return tensor_of(table->form.dtype, INTS(table->form.rows, table->form.width), table->stored);
}

/* The layer shares the tables' sharding if it lies where they do. */
static int32_t layer_number(const table_model *self) {
    return self->layer_sharding == self->sharding ? self->recipe.count : 0;
}

static void make_shardings(table_model *self) {
    self->sharding = sharding_at(&self->site);
    for (int i = 0; i < self->recipe.count; i++) {
        const table_form form = self->recipe.forms[i];
        int32_t unit, table;
        OK(gw_sharding_add_table(self->sharding, name_of(i).text, form.dtype, form.rows, form.width,
                                 &unit, &table));
        EXPECT(unit == i && table == i);
    }
    if (self->recipe.layer == SHARDED_LAYER) {
        const bool is_apart = self->layer_site.device != self->site.device;
        self->layer_sharding = is_apart ? sharding_at(&self->layer_site) : self->sharding;
        OK(gw_sharding_add_unit(self->layer_sharding, "layer", NULL));
        OK(gw_sharding_add_tensor(self->layer_sharding, LAYER.dtype, INTS(LAYER.rows, LAYER.width),
                                  NULL, NULL));
        OK(is_apart ? gw_sharding_commit(self->layer_sharding) : gw_retain(self->sharding));
    }
    OK(gw_sharding_commit(self->sharding));
    gw_sharding_info info = {.size = sizeof info};
    OK(gw_sharding_describe(self->sharding, &info));
    self->is_single_copy = info.is_single_copy;
}

static void add_table(table_model *self, int index) {
    gw_tensor *weights = weights_of(&self->mirrors[index]);
    if (self->recipe.is_plain) {
        self->plain[index] = site_take(&self->site, weights);
        OK(gw_parameters_add(self->list, name_of(index).text, self->plain[index], GW_SPARSE, NULL));
        return;
    }
    OK(gw_sharding_write_rows(self->sharding, index, 0, weights, index % self->ranks,
                              self->site.stream));
    OK(gw_parameters_add_sharded(self->list, name_of(index).text, self->sharding, index, GW_SPARSE,
                                 NULL));
    RELEASE(weights);
}

static void add_layer(table_model *self) {
    const int index = self->recipe.count;
    mirror *layer = &self->mirrors[index];
    *layer = mirror_create(LAYER, 0);
    for (int64_t i = 0; i < LAYER.rows * LAYER.width; i++)
        layer->stored[i] = layer->elements[i].weight = 0;
    if (self->layer_sharding) {
        OK(gw_parameters_add_sharded(self->list, "layer", self->layer_sharding, layer_number(self),
                                     GW_DENSE, NULL));
        return;
    }
    self->plain[index] = site_take(&self->layer_site, weights_of(layer));
    OK(gw_parameters_add(self->list, "layer", self->plain[index], GW_DENSE, NULL));
}

table_model tables_create(const table_site *site, table_recipe recipe) {
    if (!recipe.rule.size)
        recipe.rule = rule_of(GW_SGD, 0.25);
    if (!recipe.options.size)
        recipe.options = sharded_options();
    table_model self = {recipe, *site, *site,
                        .parameters = recipe.count + (recipe.layer != NO_LAYER),
                        .loss_scale = recipe.options.loss_scale};
    if (recipe.tables_stay_on_host) {
        self.site.device = GW_DEVICE_CPU;
        self.site.card = 0;
        self.site.place = NULL;
    }
    OK(gw_group_rank(site->group, &self.rank));
    OK(gw_group_size(site->group, &self.ranks));
    if (!recipe.is_plain)
        make_shardings(&self);
    OK(gw_parameters_create(site->group, &self.list));
    for (int i = 0; i < recipe.count; i++) {
        self.mirrors[i] = mirror_create(recipe.forms[i], mix(recipe.seed, (uint64_t)i));
        add_table(&self, i);
    }
    if (recipe.layer != NO_LAYER)
        add_layer(&self);
    OK(gw_parameters_commit(self.list));
    const int32_t layer = recipe.count;
    if (!recipe.is_plain)
        OK(gw_accumulator_create(self.list, recipe.count, NULL, &self.accumulator));
    if (recipe.layer == SHARDED_LAYER)
        OK(gw_accumulator_create(self.list, 1, &layer, &self.layer_accumulator));
    if (recipe.layer == REDUCED_LAYER)
        OK(gw_reducer_create_for(self.list, NULL, 1, &layer, &self.reducer));
    OK(gw_optimizer_create(self.list, &recipe.options, &self.optimizer));
    OK(gw_optimizer_add_group(self.optimizer, &recipe.rule, self.parameters, NULL, NULL));
    return self;
}

void tables_free(table_model *self) {
    RELEASE(self->optimizer, self->reducer, self->accumulator, self->layer_accumulator, self->list,
            self->sharding, self->layer_sharding);
    for (int i = 0; i < self->parameters; i++) {
        RELEASE(self->plain[i]);
        mirror_free(&self->mirrors[i]);
    }
}

void expect_estimates(const char *what, gw_dtype dtype, const double *got, const estimate *wanted,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (got[i] != wanted[i].value &&
            !(isfinite(wanted[i].value) &&
              fabs(got[i] - wanted[i].value) <= tolerance(dtype, wanted[i])))
            expect_fail("element %ld of %ld of %s is %.17g, not %.17g", (long)i, (long)count, what,
                        got[i], wanted[i].value);
}

static double *read_weights(table_model *self, int index) {
    if (self->plain[index])
        return site_read(&self->site, self->plain[index]);
    const bool is_layer = index == self->recipe.count;
    gw_sharding *sharding = is_layer ? self->layer_sharding : self->sharding;
    const int32_t number = is_layer ? layer_number(self) : index;
    gw_tensor *weights;
    OK(gw_sharding_gather(sharding, number, self->site.stream));
    OK(gw_sharding_weights(sharding, number, &weights));
    double *values = site_read(&self->site, weights);
    RELEASE(weights);
    OK(gw_sharding_drop(sharding, number, self->site.stream));
    return values;
}

void tables_expect_weights(table_model *self) {
    for (int index = 0; index < self->parameters; index++) {
        mirror *table = &self->mirrors[index];
        const int64_t count = table->form.rows * table->form.width;
        double *got = read_weights(self, index);
        estimate *wanted = test_allocate(count, sizeof *wanted);
        int64_t unknown = 0;
        for (int64_t i = 0; i < count; i++) {
            const double weight = table->elements[i].weight;
            unknown += isnan(weight) != 0; /* see Lion's formula */
            wanted[i] =
                (estimate){isnan(weight) ? got[i] : weight, fabs(weight) + 4 * table->steps};
        }
        EXPECT(unknown <= count / 8);
        expect_estimates(name_of(index).text, table->form.dtype, got, wanted, count);
        free(wanted);
        free(table->stored);
        table->stored = got;
    }
}
