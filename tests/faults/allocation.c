/* Any allocation may fail, and a steady training step makes none. */
#include "tests/support/allocations.h"
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <dirent.h>
#include <string.h>

enum { HEIGHT = 50, WIDTH = 4, DENSE = 3000, LARGE = 600000 };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        expect_mark(__FILE__, __LINE__);                                                           \
        const gw_status tried = (call);                                                            \
        if (tried != GW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* Every handle of a small training run, so that it can be released wherever it stopped. */
typedef struct {
    gw_group *group, *part, *survivors;
    gw_tensor *table, *layer, *rows, *dense, *large, *shared, *wrapped, *indices, *values, *result;
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer, *sharded;
    gw_tensor *head;
    gw_request *request;
    /* For a sharded table. */
    gw_sharding *sharding;
    gw_parameters *tables;
    gw_accumulator *accumulator;
    gw_optimizer *table_optimizer;
    gw_lookup *lookups[3];
    gw_tensor *ids, *factors, *pooled, *own_rows;
    /* For 8-bit state and Muon. */
    gw_tensor *matrices[2], *moment;
    gw_parameters *matrix_list;
    gw_reducer *matrix_reducer;
    gw_optimizer *matrix_optimizer;
} run;

static void release_run(run *r) {
    RELEASE(r->group, r->part, r->survivors, r->table, r->layer, r->rows, r->dense, r->large,
            r->shared, r->wrapped, r->indices, r->values, r->result, r->parameters, r->reducer,
            r->optimizer, r->sharded, r->head, r->request);
    RELEASE(r->sharding, r->tables, r->accumulator, r->table_optimizer, r->lookups[0],
            r->lookups[1], r->lookups[2], r->ids, r->factors, r->pooled, r->own_rows);
    RELEASE(r->matrices[0], r->matrices[1], r->moment, r->matrix_list, r->matrix_reducer,
            r->matrix_optimizer);
}

static gw_status set_up(run *r, gw_context *context) {
    TRY(gw_tensor_create(GW_FLOAT32, INTS(HEIGHT, WIDTH), &r->table));
    TRY(gw_tensor_create(GW_FLOAT32, INTS(DENSE), &r->layer));
    TRY(gw_tensor_create(GW_FLOAT32, INTS(DENSE), &r->dense));
    TRY(gw_tensor_create_sparse(GW_FLOAT32, INTS(HEIGHT, WIDTH), &r->rows));
    TRY(gw_parameters_create(r->group, &r->parameters));
    TRY(gw_parameters_add(r->parameters, "table", r->table, GW_SPARSE, NULL));
    TRY(gw_parameters_add(r->parameters, "layer", r->layer, GW_DENSE, NULL));
    TRY(gw_tensor_create_shared(context, GW_BFLOAT16, INTS(DENSE), &r->head));
    TRY(gw_parameters_add(r->parameters, "head", r->head, GW_DENSE, NULL));
    TRY(gw_parameters_commit(r->parameters));
    TRY(gw_parameters_broadcast(r->parameters, 0, GW_STREAM_NONE, NULL));
    TRY(gw_reducer_create(r->parameters, NULL, &r->reducer));
    gw_rule_options rule;
    TRY(gw_rule_options_init(&rule, sizeof rule, GW_ADAMW));
    gw_optimizer_options options;
    TRY(gw_optimizer_options_init(&options, sizeof options));
    options.shard = 1;
    TRY(gw_optimizer_create(r->parameters, &options, &r->sharded));
    TRY(gw_optimizer_add_group(r->sharded, &rule, 2, (int32_t[]){0, 2}, NULL));
    TRY(gw_optimizer_create(r->parameters, NULL, &r->optimizer));
    return gw_optimizer_add_group(r->optimizer, &rule, 2, NULL, NULL);
}

static gw_status step(run *r) {
    static const int64_t indices[] = {7, 3, 7};
    static const float values[3][WIDTH] = {{1}, {2}, {4}};
    gw_tensor *const gradients[] = {r->rows, r->dense};
    tensor_fill(r->dense, 1);
    TRY(gw_tensor_wrap_rows(r->rows, COUNT(indices), indices, values));
    TRY(gw_reducer_accumulate(r->reducer, 2, NULL, gradients, GW_STREAM_NONE));
    TRY(gw_reducer_submit(r->reducer, 2, NULL, gradients, GW_STREAM_NONE));
    TRY(gw_reducer_submit(r->reducer, 1, (int32_t[]){2}, NULL, GW_STREAM_NONE));
    TRY(gw_reducer_finish(r->reducer, GW_STREAM_NONE, NULL));
    EXPECT_ROWS(r->rows, INTS(3, 7), VALUES(4, 0, 0, 0, 10, 0, 0, 0));
    EXPECT_EQUAL(tensor_get(r->dense, DENSE - 1), 2);
    TRY(gw_optimizer_step(r->sharded, GW_STREAM_NONE, NULL));
    return gw_optimizer_step(r->optimizer, GW_STREAM_NONE, NULL);
}

static gw_status set_up_table(run *r) {
    TRY(gw_sharding_create(r->group, NULL, &r->sharding));
    TRY(gw_sharding_add_table(r->sharding, "table", GW_FLOAT32, HEIGHT, WIDTH, NULL, NULL));
    TRY(gw_sharding_commit(r->sharding));
    tensor_fill(r->table, 1);
    TRY(gw_sharding_write_rows(r->sharding, 0, 0, r->table, 0, GW_STREAM_NONE));
    TRY(gw_sharding_own_rows(r->sharding, 0, &r->own_rows));
    TRY(gw_parameters_create(r->group, &r->tables));
    TRY(gw_parameters_add_sharded(r->tables, "table", r->sharding, 0, GW_SPARSE, NULL));
    TRY(gw_parameters_commit(r->tables));
    TRY(gw_accumulator_create(r->tables, 1, NULL, &r->accumulator));
    gw_rule_options rule;
    TRY(gw_rule_options_init(&rule, sizeof rule, GW_ROWWISE_ADAGRAD));
    gw_optimizer_options options;
    TRY(gw_optimizer_options_init(&options, sizeof options));
    options.shard = 1;
    TRY(gw_optimizer_create(r->tables, &options, &r->table_optimizer));
    return gw_optimizer_add_group(r->table_optimizer, &rule, 1, NULL, NULL);
}

/* The look-ups share an output, which the last one leaves with sums of three rows times 2. */
static gw_status step_table(run *r) {
    static int32_t ids[2][3] = {{7, 3, 7}, {1, 49, 2}};
    TRY(gw_tensor_wrap(ids, GW_INT32, INTS(2, 3), NULL, NULL, &r->ids));
    TRY(gw_tensor_create(GW_FLOAT32, INTS(2, 3), &r->factors));
    TRY(gw_tensor_create(GW_FLOAT32, INTS(2, WIDTH), &r->pooled));
    tensor_fill(r->factors, 2);
    for (int i = 0; i < 3; i++) {
        gw_lookup_options options;
        TRY(gw_lookup_options_init(&options, sizeof options));
        options.pooling = GW_POOL_MAX - i;
        options.max_norm = i ? 0 : 100;
        options.trains_sample_weights = i == 2;
        TRY(gw_lookup_create(r->sharding, 0, r->ids, NULL, i == 2 ? r->factors : NULL, r->pooled,
                             &options, &r->lookups[i]));
    }
    TRY(gw_sharding_look_up(r->sharding, 1, r->lookups, GW_STREAM_NONE));
    TRY(gw_sharding_look_up(r->sharding, 2, r->lookups + 1, GW_STREAM_NONE));
    EXPECT_DENSE(r->pooled, VALUES(6, 6, 6, 6, 6, 6, 6, 6));
    TRY(gw_lookup_gradients(r->lookups[2], r->pooled, r->rows, r->factors, GW_STREAM_NONE));
    EXPECT_DENSE(r->factors, VALUES(24, 24, 24, 24, 24, 24));
    TRY(gw_accumulator_add(r->accumulator, 0, r->rows));
    for (int i = 0; i < 3; i++)
        TRY(gw_accumulator_add_lookup(r->accumulator, 0, r->lookups[i], r->pooled));
    TRY(gw_accumulator_finish(r->accumulator, GW_STREAM_NONE));
    TRY(gw_optimizer_step(r->table_optimizer, GW_STREAM_NONE, NULL));
    TRY(gw_sharding_gather(r->sharding, 0, GW_STREAM_NONE));
    return gw_sharding_drop(r->sharding, 0, GW_STREAM_NONE);
}

static gw_status set_up_matrices(run *r) {
    TRY(gw_parameters_create(r->group, &r->matrix_list));
    for (int i = 0; i < 2; i++) {
        TRY(gw_tensor_create(GW_BFLOAT16, INTS(8, 600), &r->matrices[i]));
        TRY(gw_parameters_add(r->matrix_list, i ? "muon" : "packed", r->matrices[i], GW_DENSE,
                              NULL));
    }
    TRY(gw_parameters_commit(r->matrix_list));
    TRY(gw_reducer_create(r->matrix_list, NULL, &r->matrix_reducer));
    gw_optimizer_options options;
    TRY(gw_optimizer_options_init(&options, sizeof options));
    options.shard = 1;
    TRY(gw_optimizer_create(r->matrix_list, &options, &r->matrix_optimizer));
    for (int32_t i = 0; i < 2; i++) {
        gw_rule_options rule;
        TRY(gw_rule_options_init(&rule, sizeof rule, i ? GW_MUON : GW_ADAMW));
        rule.state_bits = i ? 32 : 8;
        TRY(gw_optimizer_add_group(r->matrix_optimizer, &rule, 1, &i, NULL));
    }
    return GW_OK;
}

static gw_status step_matrices(run *r) {
    TRY(gw_reducer_submit(r->matrix_reducer, 2, NULL, NULL, GW_STREAM_NONE));
    TRY(gw_reducer_finish(r->matrix_reducer, GW_STREAM_NONE, NULL));
    return gw_optimizer_step(r->matrix_optimizer, GW_STREAM_NONE, NULL);
}

static gw_status use_everything(run *r, gw_context *context) {
    static float memory[8];
    TRY(set_up(r, context));
    TRY(step(r));
    TRY(gw_parameters_gradient(r->parameters, 0, &r->result));
    TRY(gw_tensor_get_rows(r->rows, &r->indices, &r->values));
    TRY(gw_tensor_set_rows(r->rows, r->indices, r->values));
    TRY(gw_all_reduce(r->group, r->rows, GW_MEAN, GW_STREAM_NONE, NULL));
    EXPECT_ROWS(r->rows, INTS(3, 7), VALUES(4, 0, 0, 0, 10, 0, 0, 0));
    TRY(set_up_table(r));
    TRY(step_table(r));
    TRY(set_up_matrices(r));
    TRY(step_matrices(r));
    TRY(gw_optimizer_get_state(r->matrix_optimizer, 0, "master", &r->moment));
    TRY(gw_optimizer_set_state(r->matrix_optimizer, 0, "master", r->moment));
    TRY(gw_tensor_wrap(memory, GW_FLOAT32, INTS(8), NULL, NULL, &r->wrapped));
    TRY(gw_tensor_create(GW_FLOAT32, INTS(LARGE), &r->large));
    TRY(gw_tensor_create_shared(context, GW_FLOAT32, INTS(LARGE), &r->shared));
    TRY(gw_group_split(r->group, 0, 0, &r->part));
    TRY(gw_all_reduce(r->part, r->large, GW_SUM, GW_STREAM_NONE, &r->request));
    TRY(gw_request_wait(r->request, GW_UNTIL_DONE));
    TRY(gw_all_reduce(r->part, r->shared, GW_SUM, GW_STREAM_NONE, NULL));
    return gw_barrier(r->group, NULL);
}

static int open_files(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The library may do without what it could not get, such as a thread. */
static void expect_out_of_memory(gw_status status) {
    if (status != GW_OK || !allocations_failed())
        RETURNS(status, allocations_failed() ? GW_ERROR_MEMORY : GW_OK);
    EXPECT_THAT(status == GW_OK || strstr(gw_last_error(), "memory"), "%s", gw_last_error());
}

static gw_status create_and_use(run *r, const gw_context_options *options, gw_context **context) {
    TRY(gw_context_create(options, context));
    TRY(gw_context_world(*context, &r->group));
    TRY(use_everything(r, *context));
    return gw_group_shrink(r->group, &r->survivors);
}

RANK_TEST(a_lone_rank_survives_each_failed_allocation, .ranks = {1}, .unjoined = true,
          .shm_only = true) {
    const int files = open_files();
    long doomed = 0;
    self->options.threads = 2;
    do {
        run r = {0};
        gw_context *context = NULL;
        expect_note("allocation %ld fails", doomed);
        allocations_watch(doomed++);
        expect_out_of_memory(create_and_use(&r, &self->options, &context));
        release_run(&r);
        RELEASE(context);
        EXPECT_EQUAL(allocations_live(), 0);
        EXPECT_EQUAL(open_files(), files);
    } while (allocations_failed());
    EXPECT(doomed > 20);
}

static bool rank_1_failed(test_rank *self) {
    bool failed[MOST_RANKS];
    rank_exchange(self, &(bool){allocations_failed()}, sizeof(bool), failed);
    return failed[1];
}

RANK_TEST(a_peer_is_not_left_waiting_by_a_failed_allocation, .ranks = {2}, .unjoined = true) {
    long doomed = 0;
    allocations_watch(-1);
    rank_join(self);
    for (bool failed = true; failed; doomed++) {
        allocations_watch(-1);
        run r = {.group = rank_new_group(self)};
        expect_note("allocation %ld fails on rank 1", doomed);
        rank_meet(self);
        allocations_watch(self->rank == 1 ? doomed : -1);
        const gw_status status = use_everything(&r, self->context);
        if (self->rank == 1)
            expect_out_of_memory(status);
        else if (status != GW_OK)
            FAILS(status, status == GW_ERROR_MEMORY ? GW_ERROR_MEMORY : GW_ERROR_PEER, "rank 1");
        release_run(&r);
        failed = rank_1_failed(self);
    }
    EXPECT(doomed > 20);
    allocations_watch(-1);
    rank_leave(self);
    EXPECT_EQUAL(allocations_live(), 0);
}

/* A rank that fails before it has met its peer cannot tell it, so the deadline here is short. */
RANK_TEST(joining_a_job_survives_each_failed_allocation, .ranks = {2}, .unjoined = true,
          .timeout = 0.2) {
    long doomed = 0;
    for (bool done = false; !done;) {
        expect_note("allocation %ld fails on rank 1", doomed);
        allocations_watch(self->rank == 1 ? doomed : -1);
        const gw_status status = gw_context_create(&self->options, &self->context);
        if (allocations_failed())
            expect_out_of_memory(status);
        const bool failed = rank_1_failed(self);
        bool joined[MOST_RANKS];
        rank_exchange(self, &(bool){status == GW_OK}, sizeof(bool), joined);
        rank_leave(self);
        EXPECT_EQUAL(allocations_live(), 0);
        doomed += failed;
        done = !failed && joined[0] && joined[1];
    }
    EXPECT(doomed > 5);
}

RANK_TEST(a_steady_training_step_allocates_nothing, .ranks = {1, 2, 4}) {
    run r = {.group = rank_new_group(self)};
    OK(set_up(&r, self->context));
    OK(set_up_matrices(&r));
    for (int i = 0; i < 5; i++) {
        OK(step(&r));
        OK(step_matrices(&r));
    }
    allocations_watch(-1);
    for (int i = 0; i < 30; i++) {
        OK(step(&r));
        OK(step_matrices(&r));
    }
    EXPECT_EQUAL(allocations_made(), 0);
    release_run(&r);
}
