/* Ranks that disagree all learn both sides of the disagreement. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

/* The last rank is the odd one out. */
static bool is_odd(const test_rank *self) {
    return self->rank == self->ranks - 1;
}

static const char *odd_name(const test_rank *self) {
    static char name[] = "rank 0";
    name[sizeof name - 2] = (char)('0' + self->ranks - 1);
    return name;
}

#define DISAGREES(call, ...) FAILS(call, GW_ERROR_MISMATCH, odd_name(self), __VA_ARGS__)

/* A call on a group of its own. It takes over the tensors. */
typedef struct {
    enum { REDUCE, SCATTER, GATHER, EXCHANGE, COPY, BARRIER } operation;
    gw_tensor *input, *output;
    int32_t setting; /* the reduction or the root */
    const int64_t *counts, *output_counts;
    bool with_request;
} call;

static gw_status start(gw_group *group, int32_t ranks, const call *c, gw_request **request) {
    const gw_stream none = GW_STREAM_NONE;
    switch (c->operation) {
    case REDUCE:
        return gw_all_reduce(group, c->input, c->setting, none, request);
    case SCATTER:
        return gw_reduce_scatter(group, c->input, c->output, GW_SUM, ranks, c->counts, none,
                                 request);
    case GATHER:
        return gw_all_gather(group, c->input, c->output, ranks, c->counts, none, request);
    case EXCHANGE:
        return gw_all_to_all(group, c->input, c->output, ranks, c->counts, c->output_counts, none,
                             request);
    case COPY:
        return gw_broadcast(group, c->input, c->setting, none, request);
    default:
        return gw_barrier(group, request);
    }
}

/* Makes the call, and returns what a barrier after it gives: a failed group keeps its cause. */
static gw_status attempt(test_rank *self, call c) {
    gw_group *group = rank_new_group(self);
    gw_request *request = NULL;
    gw_status status = start(group, self->ranks, &c, c.with_request ? &request : NULL);
    if (request)
        status = gw_request_wait(request, GW_UNTIL_DONE);
    RETURNS(status, GW_ERROR_MISMATCH);
    status = gw_barrier(group, NULL);
    RELEASE(request, c.input, c.output, group);
    return status;
}

static gw_tensor *floats(int64_t count) {
    return tensor_zeros(GW_FLOAT32, INTS(count));
}

static gw_status reduce(test_rank *self, gw_tensor *tensor, gw_reduction reduction) {
    return attempt(self, (call){REDUCE, tensor, .setting = reduction});
}

static void reductions_disagree(test_rank *self) {
    const bool odd = is_odd(self);
    DISAGREES(reduce(self, floats(odd ? 6 : 8), GW_MEAN), " 6", " 8");
    DISAGREES(reduce(self, floats(odd ? 0 : 700001), GW_SUM), " 0", "700001");
    DISAGREES(attempt(self, (call){REDUCE, floats(700001 + odd), .setting = GW_SUM,
                                   .with_request = true}),
              "700001", "700002");
    DISAGREES(reduce(self, tensor_zeros(odd ? GW_INT32 : GW_FLOAT32, INTS(8)), GW_SUM), "int32",
              "float32");
    DISAGREES(reduce(self, floats(8), odd ? GW_MAX : GW_SUM), "max", "sum");
    DISAGREES(reduce(self, floats(8), odd ? GW_MEAN : GW_SUM), "mean", "sum");
    DISAGREES(reduce(self, odd ? sparse_of(GW_FLOAT32, 8, NONE, NONE) : floats(8), GW_SUM),
              "sparse");
    DISAGREES(reduce(self, sparse_of(GW_FLOAT32, odd ? 77 : 99, INTS(1), VALUES(1)), GW_SUM), "77",
              "99");
    gw_tensor *table = NULL;
    OK(gw_tensor_create_sparse(GW_FLOAT32, INTS(odd ? 13 : 17, odd ? 17 : 13), &table));
    DISAGREES(reduce(self, table, GW_SUM), "13", "17");
}

static void operations_and_roots_disagree(test_rank *self) {
    const bool odd = is_odd(self);
    DISAGREES(attempt(self, (call){odd ? BARRIER : REDUCE, floats(8), .setting = GW_SUM}),
              "barrier", "reduce");
    DISAGREES(attempt(self, (call){odd ? COPY : REDUCE, floats(8), .setting = 1}), "broadcast",
              "reduce");
    DISAGREES(attempt(self, (call){COPY, floats(8), .setting = odd}), "root");
    DISAGREES(attempt(self, (call){COPY, floats(odd ? 66 : 88), .setting = 0}), "66", "88");
}

static void counts_disagree(test_rank *self) {
    /* The totals agree, and so does what each rank says of its own part. */
    int64_t counts[MOST_RANKS], even[MOST_RANKS];
    for (int i = 0; i < self->ranks; i++)
        counts[i] = even[i] = 50;
    if (is_odd(self)) {
        counts[0] = 39;
        counts[1] = 61;
    }
    const int64_t own = counts[self->rank], all = 50L * self->ranks;
    DISAGREES(attempt(self, (call){SCATTER, floats(all), floats(own), .counts = counts}),
              "counts [39, 61", "in equal parts");
    int64_t shifted[MOST_RANKS];
    for (int i = 0; i < self->ranks; i++)
        shifted[i] = counts[i] + (i == 0) - (i == 1);
    DISAGREES(
        attempt(self, (call){GATHER, floats(shifted[self->rank]), floats(all), .counts = shifted}),
        "counts [40, 60", "counts [51, 49");

    /* One pair disagrees. Other ranks may finish the exchange, but not what follows it. */
    gw_group *group = rank_new_group(self);
    counts[1] = 50;
    const call c = {EXCHANGE, floats(all - 50 + counts[0]), floats(all), 0, counts, even, false};
    const gw_status status = start(group, self->ranks, &c, NULL);
    RETURNS(status, status == GW_OK && self->rank != 0 ? GW_OK : GW_ERROR_MISMATCH);
    DISAGREES(gw_barrier(group, NULL), "rank 0", "39", "50");
    RELEASE(c.input, c.output, group);
}

static gw_status commit(test_rank *self, int count, const parameter_plan *plans) {
    gw_group *group = rank_new_group(self);
    test_model model = model_declare(group, count, plans);
    const gw_status status = gw_parameters_commit(model.parameters);
    model_free(&model);
    RELEASE(group);
    return status;
}

static void parameter_lists_disagree(test_rank *self) {
    const bool odd = is_odd(self);
    const parameter_plan bias = {"bias", GW_FLOAT32, GW_DENSE, 4, 0};
    const parameter_plan both[] = {bias, {"extra", GW_FLOAT32, GW_DENSE, 4, 0}};
    DISAGREES(commit(self, PARAMETERS(bias, {odd ? "left" : "right", GW_FLOAT32, GW_DENSE, 4, 0})),
              "left", "right");
    DISAGREES(commit(self, PARAMETERS(bias, {"table", GW_FLOAT32, GW_DENSE, odd ? 13 : 17,
                                             odd ? 17 : 13})),
              "table", "13", "17");
    DISAGREES(commit(self, PARAMETERS({"table", odd ? GW_FLOAT64 : GW_FLOAT32, GW_DENSE, 4, 2})),
              "table", "float64", "float32");
    DISAGREES(commit(self, PARAMETERS({"table", GW_FLOAT32, odd ? GW_SPARSE : GW_DENSE, 4, 2})),
              "table", "sparse", "dense");
    DISAGREES(commit(self, odd ? 2 : 1, both), "extra");

    /* The same shape, stored in another order, would be averaged crosswise. */
    gw_group *group = rank_new_group(self);
    float memory[6] = {0};
    gw_tensor *weights = NULL;
    test_model model = model_declare(group, NONE);
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(2, 3), odd ? (const int64_t[]){1, 2} : NULL, NULL,
                      &weights));
    OK(gw_parameters_add(model.parameters, "kernel", weights, GW_DENSE, NULL));
    DISAGREES(gw_parameters_commit(model.parameters), "kernel");
    model_free(&model);
    RELEASE(weights, group);
}

static gw_status make_reducer(test_rank *self, int64_t bucket_bytes, gw_divisor divisor) {
    gw_group *group = rank_new_group(self);
    test_model model = model_declare(group, PARAMETERS({"bias", GW_FLOAT32, GW_DENSE, 4, 0}));
    gw_reducer_options options = reducer_defaults();
    options.bucket_bytes = bucket_bytes;
    options.divisor = divisor;
    OK(gw_parameters_commit(model.parameters));
    const gw_status status = gw_reducer_create(model.parameters, &options, &model.reducer);
    EXPECT(model.reducer == NULL);
    model_free(&model);
    RELEASE(group);
    return status;
}

static void reducer_options_disagree(test_rank *self) {
    const bool odd = is_odd(self);
    DISAGREES(make_reducer(self, odd ? 4096 : 8192, GW_DIVIDE_BY_RANKS), "bucket", "4096", "8192");
    DISAGREES(make_reducer(self, 4096, odd ? GW_DIVIDE_BY_ONE : GW_DIVIDE_BY_RANKS), "divisor");
}

RANK_TEST(every_rank_learns_both_sides_of_a_mismatch, .ranks = {2, 3, 4, 7}, .ucx_shm_ranks = 3) {
    reductions_disagree(self);
    operations_and_roots_disagree(self);
    counts_disagree(self);
    parameter_lists_disagree(self);
    reducer_options_disagree(self);
    OK(gw_context_close(self->context));
}
