/* Calls on tables that are refused by name, and change nothing. */
#include "tests/support/sharded.h"
#include "tests/table/model.h"

#include <math.h>

enum { ROWS = 10, WIDTH = 3, LAYER = 2 };
static const table_recipe TABLES = {FORMS({GW_FLOAT32, ROWS, WIDTH}, {GW_FLOAT32, ROWS, WIDTH}),
                                    .layer = SHARDED_LAYER};

/* Zeros that last until finish(). */
static gw_tensor *kept[64];
static int kept_count;

static gw_tensor *zeros(gw_dtype dtype, int dimensions, const int64_t *shape) {
    EXPECT(kept_count < COUNT(kept));
    return kept[kept_count++] = tensor_zeros(dtype, dimensions, shape);
}

static table_model start(test_rank *self) {
    const table_site site = site_on_host(self);
    return tables_create(&site, TABLES);
}

static void finish(table_model *model) {
    tables_expect_weights(model);
    tables_train(model, &(uint64_t){1}, 1);
    tables_free(model);
    release_all(kept_count, (void *const *)kept);
}

RANK_TEST(a_table_needs_floats_and_one_copy, .ranks = {2}, .shm_only = true) {
    gw_sharding *sharding;
    gw_tensor *ids;
    OK(gw_sharding_create(self->world, NULL, &sharding));
    FAILS(gw_sharding_add_table(sharding, "t", GW_INT32, 4, 4, NULL, NULL), GW_ERROR_ARGUMENT,
          "\"t\"", "floating-point");
    FAILS(gw_sharding_add_table(sharding, "t", GW_FLOAT32, 0, 4, NULL, NULL), GW_ERROR_ARGUMENT,
          "an element");
    FAILS(gw_sharding_add_table(sharding, "t", GW_FLOAT32, 4, 0, NULL, NULL), GW_ERROR_ARGUMENT,
          "an element");
    RETURNS(gw_sharding_add_table(sharding, "t", GW_FLOAT32, -1, 4, NULL, NULL), GW_ERROR_ARGUMENT);
    int32_t unit, table;
    OK(gw_sharding_add_table(sharding, "t", GW_FLOAT32, 4, 4, &unit, &table));
    EXPECT(unit == 0 && table == 0);
    FAILS(gw_sharding_add_tensor(sharding, GW_FLOAT32, INTS(4), NULL, NULL), GW_ERROR_STATE,
          "gw_sharding_add_unit()");
    FAILS(gw_sharding_own_rows(sharding, 0, &ids), GW_ERROR_STATE, "commit");
    OK(gw_sharding_commit(sharding));
    FAILS(gw_sharding_add_table(sharding, "u", GW_FLOAT32, 4, 4, NULL, NULL), GW_ERROR_STATE,
          "commit");
    RELEASE(sharding);

    gw_sharding_options grid = sharding_defaults();
    grid.ranks = 1;
    OK(gw_sharding_create(self->world, &grid, &sharding));
    FAILS(gw_sharding_add_table(sharding, "t", GW_FLOAT32, 4, 4, NULL, NULL), GW_ERROR_UNSUPPORTED,
          "\"t\"", "one copy");
    RELEASE(sharding);

    OK(gw_sharding_create(self->world, NULL, &sharding));
    OK(self->rank ? gw_sharding_add_table(sharding, "t", GW_FLOAT32, 4, 4, NULL, NULL)
                  : gw_sharding_add_unit(sharding, "t", NULL));
    if (self->rank == 0)
        OK(gw_sharding_add_tensor(sharding, GW_FLOAT32, INTS(4, 4), NULL, NULL));
    RETURNS(gw_sharding_commit(sharding), GW_ERROR_MISMATCH);
    RELEASE(sharding);
}

RANK_TEST(a_look_up_that_does_not_fit_its_table_is_not_made, .ranks = {1}, .shm_only = true) {
    table_model model = start(self);
    gw_tensor *ids = zeros(GW_INT64, INTS(4)), *offsets = zeros(GW_INT32, INTS(2)),
              *weights = zeros(GW_FLOAT32, INTS(4)), *rows = zeros(GW_FLOAT32, INTS(4, WIDTH)),
              *sums = zeros(GW_FLOAT32, INTS(2, WIDTH)), *strided;
    OK(gw_tensor_wrap(tensor_data(ids), GW_INT64, INTS(2), (int64_t[]){2}, NULL, &strided));
    const struct {
        gw_tensor *ids, *offsets, *weights, *output;
        gw_lookup_options options;
        const char *complaint;
        bool is_unsupported;
    } cases[] = {
        {ids, .output = rows, {.pooling = 4}, "pooling 4"},
        {ids, .output = rows, {.padding_index = ROWS}, "padding_index is 10"},
        {ids, .output = rows, {.padding_index = -2}, "padding_index is -2"},
        {ids, .output = rows, {.max_norm = -1, .norm_type = 2}, "max_norm is -1"},
        {ids, .output = rows, {.max_norm = NAN, .norm_type = 2}, "max_norm"},
        {ids, .output = rows, {.max_norm = 1}, "norm_type 0"},
        {ids, offsets, .output = sums, .complaint = "no pooling"},
        {ids, offsets, weights, sums, {.pooling = GW_POOL_MEAN}, "summed", true},
        {ids, .output = rows, {.trains_sample_weights = 1}, "there are none"},
        {weights, .output = rows, .complaint = "int32 or int64"},
        {strided, .output = sums, .complaint = "contiguous", true},
        {ids, weights, .output = rows, {.pooling = GW_POOL_SUM}, "offsets are"},
        {ids,
         zeros(GW_INT64, INTS(2, 1)),
         .output = sums,
         {.pooling = GW_POOL_SUM},
         "one dimension"},
        {ids,
         zeros(GW_INT64, INTS(0)),
         .output = sums,
         {.pooling = GW_POOL_SUM, .include_last_offset = 1},
         "a last element"},
        {ids, .output = sums, .complaint = "4 rows of 3 float32"},
        {ids, .output = zeros(GW_FLOAT64, INTS(4, WIDTH)), .complaint = "4 rows of 3 float32"},
        {ids, .output = zeros(GW_FLOAT32, INTS(WIDTH, 4)), .complaint = "4 rows of 3 float32"},
        {ids,
         offsets,
         zeros(GW_FLOAT32, INTS(5)),
         sums,
         {.pooling = GW_POOL_SUM},
         .complaint = "shape of the ids"},
        {ids,
         offsets,
         zeros(GW_FLOAT64, INTS(4)),
         sums,
         {.pooling = GW_POOL_SUM},
         .complaint = "must be float32"}};
    gw_lookup *lookup;
    for (int i = 0; i < COUNT(cases); i++) {
        expect_note("case %d", i);
        gw_lookup_options options = cases[i].options;
        options.size = sizeof options;
        FAILS(gw_lookup_create(model.sharding, 1, cases[i].ids, cases[i].offsets, cases[i].weights,
                               cases[i].output, &options, &lookup),
              cases[i].is_unsupported ? GW_ERROR_UNSUPPORTED : GW_ERROR_ARGUMENT, "\"table 1\"",
              cases[i].complaint);
    }
    FAILS(gw_lookup_create(model.sharding, LAYER, ids, NULL, NULL, rows, NULL, &lookup),
          GW_ERROR_ARGUMENT, "no table");
    FAILS(gw_lookup_create(model.sharding, 3, ids, NULL, NULL, rows, NULL, &lookup),
          GW_ERROR_ARGUMENT, "table");
    RELEASE(strided);
    finish(&model);
}

RANK_TEST(a_look_up_runs_once_and_before_its_gradients, .ranks = {2}) {
    table_model model = start(self), other = start(self);
    gw_tensor *ids = zeros(GW_INT64, INTS(4)), *rows = zeros(GW_FLOAT32, INTS(4, WIDTH)),
              *wider = sparse_of(GW_FLOAT32, ROWS, INTS(1), VALUES(1, 2, 3, 4));
    gw_lookup *lookup;
    OK(gw_lookup_create(model.sharding, 1, ids, NULL, NULL, rows, NULL, &lookup));
    FAILS(gw_accumulator_add_lookup(model.accumulator, 1, lookup, rows), GW_ERROR_STATE,
          "\"table 1\"", "has not run");
    FAILS(gw_sharding_look_up(other.sharding, 1, &lookup, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
          "another sharding");
    FAILS(gw_sharding_look_up(model.sharding, 2, (gw_lookup *[]){lookup, lookup}, GW_STREAM_NONE),
          GW_ERROR_STATE, "\"table 1\"", "already");
    OK(gw_sharding_look_up(model.sharding, 1, &lookup, GW_STREAM_NONE));
    FAILS(gw_sharding_look_up(model.sharding, 1, &lookup, GW_STREAM_NONE), GW_ERROR_STATE,
          "already");

    FAILS(gw_accumulator_add_lookup(model.accumulator, 0, lookup, rows), GW_ERROR_ARGUMENT,
          "\"table 1\"", "\"table 0\"");
    FAILS(gw_accumulator_add_lookup(other.accumulator, 1, lookup, rows), GW_ERROR_ARGUMENT,
          "not parameter");
    FAILS(gw_accumulator_add_lookup(model.layer_accumulator, LAYER, lookup, rows),
          GW_ERROR_ARGUMENT, "\"layer\"");
    FAILS(
        gw_accumulator_add_lookup(model.accumulator, 1, lookup, zeros(GW_FLOAT32, INTS(5, WIDTH))),
        GW_ERROR_ARGUMENT, "4 rows of 3");
    FAILS(gw_lookup_gradients(lookup, rows, wider, NULL, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
          "table_gradient");
    FAILS(gw_lookup_gradients(lookup, rows, NULL, zeros(GW_FLOAT32, INTS(4)), GW_STREAM_NONE),
          GW_ERROR_STATE, "trains_sample_weights");
    RELEASE(lookup, wider);
    tables_free(&other);
    finish(&model);
}

RANK_TEST(a_gradient_reaches_a_table_only_as_its_rows_through_an_accumulator, .ranks = {2}) {
    table_model model = start(self);
    gw_tensor *dense = zeros(GW_FLOAT32, INTS(ROWS, WIDTH)),
              *sound = sparse_of(GW_FLOAT32, ROWS, INTS(1), VALUES(1, 2, 3));
    FAILS(gw_accumulator_add(model.accumulator, 0, dense), GW_ERROR_ARGUMENT, "\"table 0\"");
    gw_tensor *stray;
    OK(gw_tensor_create_sparse(GW_FLOAT32, INTS(ROWS, WIDTH), &stray));
    int64_t index = 0;
    OK(gw_tensor_wrap_rows(stray, 1, &index, tensor_data(dense)));
    index = ROWS;
    FAILS(gw_accumulator_add(model.accumulator, 0, stray), GW_ERROR_ARGUMENT, "\"table 0\"", "10");

    gw_parameters *list;
    gw_accumulator *accumulator;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    OK(gw_parameters_create(self->world, &list));
    OK(gw_parameters_add_sharded(list, "t", model.sharding, 0, GW_SPARSE, NULL));
    OK(gw_parameters_add_sharded(list, "layer", model.sharding, LAYER, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    FAILS(gw_accumulator_create(list, 2, NULL, &accumulator), GW_ERROR_UNSUPPORTED, "\"layer\"",
          "no table");
    FAILS(gw_reducer_create_for(list, NULL, 1, NULL, &reducer), GW_ERROR_STATE, "\"t\"",
          "accumulator");
    FAILS(gw_parameters_set_gradients(list, 1, NULL, &sound), GW_ERROR_STATE, "\"t\"",
          "accumulator");
    FAILS(gw_parameters_place_gradients(list, 1, NULL, &sound, NULL, GW_REPLICATED), GW_ERROR_STATE,
          "\"t\"", "accumulator");
    const gw_rule_options rule = rule_of(GW_SGD, 1);
    OK(gw_optimizer_create(list, NULL, &optimizer));
    FAILS(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL), GW_ERROR_STATE, "\"t\"");
    RELEASE(optimizer, list, sound, stray);
    finish(&model);
}

RANK_TEST(a_step_refuses_gradients_that_are_not_finished, .ranks = {2}) {
    table_model model = start(self);
    uint64_t state = 1;
    batch ids = batch_even(&state, TABLES.forms[1], GW_POOL_MEAN, 3, 2);
    ids.rank = ids.table = 1;
    tables_pass(&model, 1, &ids);
    FAILS(optimizer_step(model.optimizer), GW_ERROR_STATE, "\"table 1\"");
    batches_free(1, &ids);
    finish(&model);
}

RANK_TEST(rows_that_do_not_fit_are_refused_on_every_rank, .ranks = {2}) {
    table_model model = start(self);
    gw_tensor *rows = zeros(GW_FLOAT32, INTS(4, WIDTH));
    const struct {
        int64_t first;
        gw_tensor *values;
        const char *complaint;
    } cases[] = {{7, rows, "from row 7"},
                 {-1, rows, "from row -1"},
                 {0, NULL, "null"},
                 {0, zeros(GW_FLOAT64, INTS(4, WIDTH)), "float64"},
                 {0, zeros(GW_FLOAT32, INTS(4, 2)), "[4, 2]"},
                 {0, zeros(GW_FLOAT32, INTS(WIDTH)), "[3]"}};
    for (int i = 0; i < COUNT(cases); i++)
        FAILS(gw_sharding_write_rows(model.sharding, 0, cases[i].first, cases[i].values, 1,
                                     GW_STREAM_NONE),
              GW_ERROR_ARGUMENT, cases[i].complaint);
    FAILS(gw_sharding_write_rows(model.sharding, LAYER, 0, rows, 0, GW_STREAM_NONE),
          GW_ERROR_ARGUMENT, "no table");
    FAILS(gw_sharding_write_rows(model.sharding, 0, 0, rows, 2, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
          "root");
    FAILS(gw_sharding_write_rows(model.sharding, self->rank, 0, rows, 0, GW_STREAM_NONE),
          GW_ERROR_MISMATCH, "table 0", "table 1");
    finish(&model);
}
