/* A model's look-ups, forward and backward. */
#include "tests/table/model.h"

#include "tests/optimizer/trials.h"

#include <stdlib.h>

static gw_tensor *integers_of(const batch *ids, int dimensions, const int64_t *shape,
                              const int64_t *numbers) {
    gw_tensor *tensor = tensor_zeros(ids->index_type, dimensions, shape);
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++)
        element_set(info.dtype, info.data, i, (double)numbers[i]);
    return tensor;
}

static gw_tensor *rows_of(const table_model *self, const batch *ids, const double *values) {
    const table_form form = self->recipe.forms[ids->table];
    return site_take(&self->site, tensor_of(form.dtype, INTS(ids->bags, form.width), values));
}

posed_lookup tables_pose(const table_model *self, const batch *ids) {
    const int dimensions = ids->has_offsets || ids->options.pooling == GW_POOL_NONE ? 1 : 2;
    const int64_t shape[] = {dimensions == 1 ? ids->length : ids->bags,
                             ids->bags ? ids->length / ids->bags : 0};
    posed_lookup posed = {.output = rows_of(self, ids, NULL)};
    gw_tensor *given[3] = {integers_of(ids, dimensions, shape, ids->ids)};
    if (ids->has_offsets)
        given[1] =
            integers_of(ids, INTS(ids->bags + ids->options.include_last_offset), ids->starts);
    if (ids->weights)
        given[2] = tensor_of(self->recipe.forms[ids->table].dtype, dimensions, shape, ids->weights);
    for (int i = 3; i-- > 0;)
        if (given[i] && !ids->stays_on_host)
            given[i] = site_take(&self->site, given[i]);
    OK(gw_lookup_create(self->sharding, ids->table, given[0], given[1], given[2], posed.output,
                        &ids->options, &posed.lookup));
    RELEASE(given[0], given[1], given[2]);
    return posed;
}

/* Frees `wanted`. */
static void expect_tensor(const table_model *self, const char *what, gw_tensor *tensor,
                          estimate *wanted) {
    const gw_tensor_info info = tensor_info(tensor);
    double *got = site_read(&self->site, tensor);
    expect_estimates(what, info.dtype, got, wanted, info.elements);
    free(got);
    free(wanted);
}

void tables_expect_output(const table_model *self, const batch *ids, posed_lookup posed) {
    static const char *const names[] = {"the rows", "the sums", "the means", "the maxima"};
    expect_tensor(self, names[ids->options.pooling], posed.output,
                  mirror_output(&self->mirrors[ids->table], ids));
}

static void expect_row_gradients(const table_model *self, const batch *ids, gw_tensor *rows) {
    gw_tensor *indices, *values;
    int64_t count, next = 0;
    estimate *wanted = mirror_row_gradients(&self->mirrors[ids->table], ids, &count);
    OK(gw_tensor_get_rows(rows, &indices, &values));
    EXPECT_EQUAL(tensor_info(indices).elements, count);
    expect_tensor(self, "the rows' gradients", values, wanted);
    double *got = site_read(&self->site, indices);
    for (int64_t at = 0; at < ids->starts[ids->bags]; at++)
        if (ids->ids[at] != ids->options.padding_index)
            EXPECT_EQUAL(got[next++], ids->ids[at]);
    free(got);
    RELEASE(indices, values);
}

void tables_backward(table_model *self, const batch *ids, posed_lookup posed) {
    const table_form form = self->recipe.forms[ids->table];
    gw_tensor *rows = NULL, *weights = NULL;
    if (ids->gives_rows)
        OK(gw_tensor_create_on(self->site.device, self->site.card, GW_SPARSE, form.dtype,
                               INTS(form.rows, form.width), &rows));
    if (ids->options.trains_sample_weights)
        weights = site_take(&self->site, tensor_of(form.dtype, INTS(ids->length), NULL));
    gw_tensor *gradient = rows_of(self, ids, ids->gradient);
    if (rows || weights)
        OK(gw_lookup_gradients(posed.lookup, gradient, rows, weights, self->site.stream));
    if (weights)
        expect_tensor(self, "the sample weights' gradient", weights,
                      mirror_weight_gradient(&self->mirrors[ids->table], ids));
    if (rows)
        expect_row_gradients(self, ids, rows);
    OK(rows ? gw_accumulator_add(self->accumulator, ids->table, rows)
            : gw_accumulator_add_lookup(self->accumulator, ids->table, posed.lookup, gradient));
    RELEASE(rows, weights, gradient);
}

/* A weight that a max_norm has changed has no use for its master. */
static void follow_rescaling(table_model *self, int count, const batch *batches) {
    if (!count || batches->options.max_norm == 0)
        return;
    double *masters[MOST_TABLES];
    for (int index = 0; index < self->recipe.count; index++) {
        const mirror *table = &self->mirrors[index];
        masters[index] = test_allocate(table->form.rows * table->form.width, sizeof(double));
        for (int64_t i = 0; i < table->form.rows * table->form.width; i++)
            masters[index][i] = table->elements[i].weight;
    }
    for (const batch *ids = batches; ids < batches + count; ids++)
        mirror_rescale(&self->mirrors[ids->table], ids);
    tables_expect_weights(self);
    for (int index = 0; index < self->recipe.count; index++) {
        mirror *table = &self->mirrors[index];
        for (int64_t i = 0; i < table->form.rows * table->form.width; i++)
            table->elements[i].weight =
                rounded(table->form.dtype, masters[index][i]) == table->stored[i]
                    ? masters[index][i]
                    : table->stored[i];
        free(masters[index]);
    }
}

static void run_own(table_model *self, int count, const batch *batches) {
    posed_lookup posed[MOST_BATCHES];
    gw_lookup *lookups[MOST_BATCHES];
    const batch *own[MOST_BATCHES];
    int32_t owned = 0;
    for (const batch *ids = batches; ids < batches + count; ids++)
        if (ids->rank == self->rank) {
            own[owned] = ids;
            posed[owned] = tables_pose(self, ids);
            lookups[owned] = posed[owned].lookup;
            owned++;
        }
    OK(gw_sharding_look_up(self->sharding, owned, lookups, self->site.stream));
    follow_rescaling(self, count, batches);
    for (int i = 0; i < owned; i++)
        tables_expect_output(self, own[i], posed[i]);
    while (owned-- > 0) {
        tables_backward(self, own[owned], posed[owned]);
        RELEASE(posed[owned].lookup, posed[owned].output);
    }
    OK(gw_accumulator_end_pass(self->accumulator, self->site.stream));
}

void tables_pass(table_model *self, int count, const batch *batches) {
    if (!self->recipe.is_plain)
        run_own(self, count, batches);
    for (const batch *ids = batches; ids < batches + count; ids++)
        mirror_add_gradient(&self->mirrors[ids->table], ids);
}

int tables_draw(const table_model *self, uint64_t *state, int most, batch *batches) {
    int count = 0;
    for (int rank = 0; rank < self->ranks; rank++)
        for (int64_t left = random_below(state, most + 1); left; left--, count++) {
            const int table = (int)random_below(state, self->recipe.count);
            const gw_pooling pooling = (gw_pooling)random_below(state, GW_POOL_MAX + 1);
            EXPECT(count < MOST_BATCHES);
            batches[count] = batch_draw(state, self->recipe.forms[table], pooling);
            batches[count].rank = rank;
            batches[count].table = table;
        }
    return count;
}

void tables_random_pass(table_model *self, uint64_t *state) {
    batch batches[MOST_BATCHES];
    const int count = tables_draw(self, state, self->recipe.count + 1, batches);
    tables_pass(self, count, batches);
    batches_free(count, batches);
}
