/* A scenario of setting a table's rows, by slice and whole. */
#include "tests/table/scenarios.h"

#include <stdlib.h>

static void expect_one_owner_each(const table_model *model, int32_t table) {
    const int64_t rows = model->recipe.forms[table].rows;
    gw_tensor *ids, *owners = tensor_zeros(GW_INT64, INTS(rows));
    OK(gw_sharding_own_rows(model->sharding, table, &ids));
    const gw_tensor_info info = tensor_info(ids);
    const int64_t *own = info.data;
    EXPECT_EQUAL(info.dtype, GW_INT64);
    EXPECT(info.elements >= rows / model->ranks && info.elements <= rows / model->ranks + 1);
    for (int64_t i = 0; i < info.elements; i++) {
        EXPECT(own[i] > (i ? own[i - 1] : -1) && own[i] < rows);
        ((int64_t *)tensor_data(owners))[own[i]] = 1;
    }
    OK(gw_all_reduce(model->site.group, owners, GW_SUM, GW_STREAM_NONE, NULL));
    EXPECT_ALL(owners, 1, 0);
    RELEASE(ids, owners);
}

/* New values for some rows, which the mirror takes if `counts`. */
static gw_tensor *new_rows(mirror *table, uint64_t *state, int64_t first, int64_t rows,
                           bool counts) {
    const int64_t width = table->form.width;
    double *values = test_allocate(rows * width, sizeof *values);
    for (int64_t i = 0; i < rows * width; i++) {
        values[i] = draw_value(state);
        if (counts)
            table->elements[first * width + i].weight = values[i];
    }
    gw_tensor *tensor = tensor_of(table->form.dtype, INTS(rows, width), values);
    free(values);
    return tensor;
}

static void write_slice(table_model *model, uint64_t *state, int32_t table) {
    const int64_t rows = model->recipe.forms[table].rows, first = random_below(state, rows + 1),
                  count = random_below(state, rows - first + 1);
    const int root = (int)random_below(state, model->ranks);
    gw_tensor *values = new_rows(&model->mirrors[table], state, first, count, true);
    OK(gw_sharding_write_rows(model->sharding, table, model->rank == root ? first : -5,
                              model->rank == root ? values : NULL, root, model->site.stream));
    RELEASE(values);
}

static void write_whole(table_model *model, uint64_t *state, int32_t table, int root) {
    const gw_stream stream = model->site.stream;
    gw_tensor *weights, *values = new_rows(&model->mirrors[table], state, 0,
                                           model->recipe.forms[table].rows, root >= 0);
    if (model->rank != root)
        tensor_fill(values, 99);
    OK(gw_sharding_gather(model->sharding, table, stream));
    OK(gw_sharding_weights(model->sharding, table, &weights));
    OK(gw_tensor_copy(values, weights, stream));
    OK(gw_sharding_commit_writes(model->sharding, 1, &table, root, stream));
    OK(gw_sharding_drop(model->sharding, table, stream));
    RELEASE(weights, values);
}

void write_rows(const table_site *site, bool offload) {
    table_recipe recipe = {FORMS({GW_BFLOAT16, 1001, 3}, {GW_FLOAT64, 2, 17}, {GW_FLOAT32, 84, 1}),
                           .options = sharded_options(), .layer = SHARDED_LAYER};
    recipe.options.offload = offload;
    table_model model = tables_create(site, recipe);
    uint64_t state = 5;
    for (int32_t table = 0; table < model.recipe.count; table++) {
        expect_note("table %d", table);
        expect_one_owner_each(&model, table);
        write_whole(&model, &state, table, table % model.ranks);
        write_whole(&model, &state, table, -1);
        tables_expect_weights(&model);
        for (int i = 0; i < 3; i++)
            write_slice(&model, &state, table);
    }
    tables_expect_weights(&model);
    tables_train(&model, &state, 1);
    tables_free(&model);
}
