/* A model's gradients, steps and optimizer state. */
#include "tests/table/model.h"

#include "tests/optimizer/trials.h"

#include <math.h>
#include <stdlib.h>

static gw_dtype widened(gw_dtype dtype) {
    return dtype == GW_FLOAT64 ? GW_FLOAT64 : GW_FLOAT32;
}

static gw_tensor *own_rows(const table_model *self, int32_t table) {
    gw_tensor *ids;
    OK(gw_sharding_own_rows(self->sharding, table, &ids));
    return ids;
}

static void expect_shard(const table_model *self, int32_t index) {
    const mirror *table = &self->mirrors[index];
    const int64_t width = table->form.width;
    gw_tensor *shard;
    OK(gw_accumulator_shard(self->accumulator, index, &shard));
    EXPECT_EQUAL(shard != NULL, table->has_gradient);
    if (!shard)
        return;
    gw_tensor *ids = own_rows(self, index);
    const int64_t *rows = tensor_data(ids), owned = tensor_info(ids).elements;
    estimate *wanted = test_allocate(owned * width, sizeof *wanted), *next = wanted;
    for (int64_t i = 0; i < owned; i++)
        for (int64_t column = 0; column < width && table->touched[rows[i]]; column++) {
            const estimate sum = table->gradient[rows[i] * width + column];
            *next++ = (estimate){sum.value / self->ranks, sum.size / self->ranks};
        }
    EXPECT_EQUAL(tensor_info(shard).dtype, widened(table->form.dtype));
    EXPECT_EQUAL(tensor_info(shard).elements, next - wanted);
    double *got = site_read(&self->site, shard);
    expect_estimates("the gradient's shard", widened(table->form.dtype), got, wanted,
                     next - wanted);
    free(got);
    free(wanted);
    RELEASE(shard, ids);
}

/* An ordinary parameter's gradient has the weights' type, so the mirror's is rounded too. */
static void set_plain_gradient(table_model *self, int32_t index) {
    mirror *table = &self->mirrors[index];
    const table_form form = table->form;
    double *ids = test_allocate(form.rows, sizeof *ids),
           *values = test_allocate(form.rows * form.width, sizeof *values);
    int64_t count = 0;
    for (int64_t row = 0; row < form.rows; count += table->touched[row++])
        for (int64_t column = 0; column < form.width; column++) {
            double *sum = &table->gradient[row * form.width + column].value;
            ids[count] = (double)row;
            values[count * form.width + column] = rounded(form.dtype, *sum / self->ranks);
            *sum = values[count * form.width + column] * self->ranks;
        }
    gw_tensor *gradient,
        *indices = site_take(&self->site, tensor_of(GW_INT64, INTS(count), ids)),
        *rows = site_take(&self->site, tensor_of(form.dtype, INTS(count, form.width), values));
    OK(gw_tensor_create_on(self->site.device, self->site.card, GW_SPARSE, form.dtype,
                           INTS(form.rows, form.width), &gradient));
    OK(gw_tensor_set_rows(gradient, indices, rows));
    OK(gw_parameters_set_gradients(self->list, 1, &index,
                                   (gw_tensor *[]){table->has_gradient ? gradient : NULL}));
    RELEASE(gradient, indices, rows);
    free(ids);
    free(values);
}

void tables_finish(table_model *self) {
    if (!self->recipe.is_plain)
        OK(gw_accumulator_finish(self->accumulator, self->site.stream));
    for (int32_t index = 0; index < self->recipe.count; index++)
        if (self->recipe.is_plain)
            set_plain_gradient(self, index);
        else
            expect_shard(self, index);
}

void tables_clear(table_model *self, int32_t table) {
    gw_accumulator *accumulator =
        table < self->recipe.count ? self->accumulator : self->layer_accumulator;
    if (accumulator)
        OK(gw_accumulator_clear(accumulator, 1, &table));
    mirror_clear(&self->mirrors[table]);
}

/* The layer's gradient is that of looking each of its rows up once. */
static void reduce_layer(table_model *self, uint64_t *state) {
    const int32_t index = self->recipe.count;
    mirror *layer = &self->mirrors[index];
    const table_form form = layer->form;
    gw_tensor *own = NULL;
    for (int rank = 0; rank < self->ranks; rank++) {
        batch all = batch_even(state, form, GW_POOL_NONE, form.rows, 1);
        for (int64_t row = 0; row < form.rows; row++)
            all.ids[row] = row;
        mirror_add_gradient(layer, &all);
        if (rank == self->rank)
            own = site_take(&self->layer_site,
                            tensor_of(form.dtype, INTS(form.rows, form.width), all.gradient));
        batches_free(1, &all);
    }
    if (self->reducer) {
        OK(gw_reducer_submit(self->reducer, 1, &index, &own, self->site.stream));
        OK(gw_reducer_finish(self->reducer, self->site.stream, NULL));
    } else {
        OK(gw_accumulator_add(self->layer_accumulator, index, own));
        OK(gw_accumulator_finish(self->layer_accumulator, self->site.stream));
    }
    RELEASE(own);
}

static double master_of(const model_element *element) {
    return element->weight;
}

static double first_of(const model_element *element) {
    return element->first;
}

static double second_of(const model_element *element) {
    return element->second;
}

static void expect_array(const table_model *self, int32_t index, const char *name,
                         double (*field)(const model_element *), bool by_row) {
    const mirror *table = &self->mirrors[index];
    const int64_t width = by_row ? 1 : table->form.width;
    gw_tensor *state = optimizer_state(self->optimizer, index, name), *ids = own_rows(self, index);
    const int64_t *rows = tensor_data(ids), count = tensor_info(ids).elements * width;
    int64_t begin, end;
    OK(gw_optimizer_slice(self->optimizer, index, &begin, &end));
    EXPECT_EQUAL(end - begin, tensor_info(ids).elements * table->form.width);
    EXPECT_EQUAL(tensor_info(state).elements, count);
    double *got = site_read(&self->site, state);
    estimate *wanted = test_allocate(count, sizeof *wanted);
    for (int64_t i = 0; i < count; i++) {
        const double value =
            field(&table->elements[rows[i / width] * table->form.width + i % width]);
        wanted[i] = (estimate){isnan(value) ? got[i] : value, 4 * (fabs(value) + table->steps)};
    }
    expect_estimates(name, widened(table->form.dtype), got, wanted, count);
    free(got);
    free(wanted);
    RELEASE(state, ids);
}

void tables_expect_state(table_model *self) {
    const gw_rule rule = self->recipe.rule.rule;
    for (int32_t index = 0; index < self->recipe.count; index++) {
        int64_t steps;
        OK(gw_optimizer_get_steps(self->optimizer, index, &steps));
        EXPECT_EQUAL(steps, self->mirrors[index].steps);
        if (self->recipe.is_plain)
            continue;
        if (dtype_bytes(self->recipe.forms[index].dtype) == 2)
            expect_array(self, index, "master", master_of, false);
        if (rule <= GW_SPARSE_ADAM || rule == GW_LION)
            expect_array(self, index, "exp_avg", first_of, false);
        if (rule <= GW_SPARSE_ADAM)
            expect_array(self, index, "exp_avg_sq", second_of, false);
        if (self->recipe.rule.momentum > 0)
            expect_array(self, index, "momentum_buffer", first_of, false);
        if (rule == GW_ADAGRAD || rule == GW_ROWWISE_ADAGRAD)
            expect_array(self, index, "sum", second_of, rule == GW_ROWWISE_ADAGRAD);
    }
}

bool tables_step(table_model *self, uint64_t *state) {
    tables_finish(self);
    if (self->recipe.layer != NO_LAYER)
        reduce_layer(self, state);
    OK(gw_optimizer_step(self->optimizer, self->site.stream, NULL));

    double squares = 0, factor = 1 / (self->ranks * self->loss_scale);
    for (int i = 0; i < self->parameters; i++)
        squares += mirror_squares(&self->mirrors[i]);
    const double norm = sqrt(squares) * factor, most = self->recipe.options.max_gradient_norm;
    const bool skipped = !isfinite(norm);
    if (most > 0)
        factor *= fmin(1, most / (norm + 1e-6));
    if (skipped && self->recipe.options.dynamic_loss_scale)
        self->loss_scale /= 2;
    for (int i = 0; i < self->parameters; i++) {
        if (!skipped)
            mirror_step(&self->mirrors[i], &self->recipe.rule, factor);
        tables_clear(self, i);
    }
    tables_expect_weights(self);

    const gw_step_report report = optimizer_report(self->optimizer);
    EXPECT_EQUAL(report.skipped, skipped);
    EXPECT_EQUAL(report.loss_scale, self->loss_scale);
    if (most > 0 && !skipped)
        EXPECT_NEAR(report.gradient_norm, norm, 1e-6 * norm);
    tables_expect_state(self);
    return skipped;
}

void tables_train(table_model *self, uint64_t *state, int steps) {
    for (int step = 0; step < steps; step++) {
        for (int64_t passes = 1 + random_below(state, 2); passes; passes--)
            tables_random_pass(self, state);
        EXPECT(!tables_step(self, state));
    }
}
