/* A refused call names its cause and changes nothing. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#define REFUSED(call, ...)     FAILS(call, GW_ERROR_ARGUMENT, __VA_ARGS__)
#define UNSUPPORTED(call, ...) FAILS(call, GW_ERROR_UNSUPPORTED, __VA_ARGS__)

static const gw_stream none = GW_STREAM_NONE;

/* Passes `bad` in the place of each kind of handle. */
static void refuse_handle(test_rank *self, void *bad, const char *word) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(1)), *tensor_out = NULL;
    gw_group *group = NULL;
    gw_parameters *parameters = NULL;
    gw_reducer *reducer = NULL;
    int32_t number = -7;
    REFUSED(gw_context_describe(bad, &(gw_context_info){.size = sizeof(gw_context_info)}), word);
    REFUSED(gw_context_counters(bad, &(gw_counters){.size = sizeof(gw_counters)}), word);
    REFUSED(gw_context_world(bad, &group), word, "context");
    REFUSED(gw_context_close(bad), word);
    REFUSED(gw_context_abort(bad, NULL), word);
    REFUSED(gw_group_rank(bad, &number), word, "group");
    REFUSED(gw_group_size(bad, &number), word);
    REFUSED(gw_group_split(bad, 0, 0, &group), word);
    REFUSED(gw_group_close(bad), word);
    REFUSED(gw_group_abort(bad, NULL), word);
    REFUSED(gw_tensor_create_shared(bad, GW_FLOAT32, INTS(1), &tensor_out), word);
    REFUSED(gw_tensor_describe(bad, &(gw_tensor_info){.size = sizeof(gw_tensor_info)}), word);
    REFUSED(gw_tensor_wrap_rows(bad, NONE, NULL), word, "tensor");
    REFUSED(gw_tensor_get_rows(bad, &tensor_out, &tensor_out), word);
    REFUSED(gw_request_wait(bad, 0), word, "request");
    REFUSED(gw_barrier(bad, NULL), word);
    REFUSED(gw_all_reduce(bad, tensor, GW_SUM, none, NULL), word, "group");
    REFUSED(gw_all_reduce(self->world, bad, GW_SUM, none, NULL), word, "tensor");
    REFUSED(gw_broadcast(self->world, bad, 0, none, NULL), word);
    REFUSED(gw_reduce_scatter(self->world, bad, tensor, GW_SUM, NONE, none, NULL), word, "input");
    REFUSED(gw_all_gather(self->world, tensor, bad, NONE, none, NULL), word, "output");
    REFUSED(gw_all_to_all(self->world, tensor, bad, NONE, NULL, none, NULL), word, "output");
    REFUSED(gw_parameters_create(bad, &parameters), word);
    REFUSED(gw_reducer_finish(bad, none, NULL), word, "reducer");
    REFUSED(gw_reducer_submit(bad, NONE, NULL, none), word);
    REFUSED(gw_reducer_active(bad, &number), word);
    if (!bad) {
        REFUSED(gw_retain(bad), word);
        REFUSED(gw_parameters_commit(bad), word, "parameters");
        REFUSED(gw_reducer_create(bad, NULL, &reducer), word);
    }
    EXPECT(!group && !tensor_out && !parameters && !reducer && number == -7);
    RELEASE(tensor);
}

static void refuse_handles(test_rank *self) {
    test_model model = model_declare(self->world, NONE);
    int64_t stranger[32] = {0};
    refuse_handle(self, NULL, "null");
    refuse_handle(self, model.parameters, "parameter");
    refuse_handle(self, stranger, "handle");
    REFUSED(gw_release(stranger), "handle");
    REFUSED(gw_group_rank(self->world, NULL), "null");
    model_free(&model);
}

static void refuse_tensors(test_rank *self) {
    gw_group *world = self->world;
    float memory[6] = {0};
    gw_wrap_options options;
    gw_tensor *integers = vector_of(GW_INT32, VALUES(1, 2)), *strided, *fixed;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.read_only = 1;
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(3), (int64_t[]){2}, NULL, &strided));
    OK(gw_tensor_wrap(memory, GW_FLOAT32, INTS(6), NULL, &options, &fixed));
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 9, INTS(1), VALUES(1));
    REFUSED(gw_all_reduce(world, integers, 77, none, NULL), "77");
    UNSUPPORTED(gw_all_reduce(world, integers, GW_MEAN, none, NULL), "int32");
    UNSUPPORTED(gw_all_reduce(world, strided, GW_SUM, none, NULL), "contiguous");
    REFUSED(gw_all_reduce(world, fixed, GW_SUM, none, NULL), "read-only");
    UNSUPPORTED(gw_all_reduce(world, sparse, GW_MAX, none, NULL), "sparse");
    UNSUPPORTED(gw_broadcast(world, sparse, 0, none, NULL), "sparse");
    REFUSED(gw_broadcast(world, fixed, 1 - self->rank, none, NULL), "read-only");
    REFUSED(gw_broadcast(world, integers, 2, none, NULL), "root", "2");
    REFUSED(gw_broadcast(world, integers, -1, none, NULL), "root", "-1");
    EXPECT_DENSE(integers, VALUES(1, 2));
    RELEASE(integers, strided, fixed, sparse);
}

static void refuse_counts(test_rank *self) {
    gw_group *world = self->world;
    gw_tensor *whole = tensor_zeros(GW_FLOAT32, INTS(14)), *askew;
    gw_tensor *half = tensor_zeros(GW_FLOAT32, INTS(7)), *other = tensor_zeros(GW_INT32, INTS(7));
    OK(gw_tensor_wrap((float *)tensor_data(whole) + 3, GW_FLOAT32, INTS(7), NULL, NULL, &askew));
    gw_request *request = NULL;
    REFUSED(gw_all_gather(world, half, half, NONE, none, &request), "7");
    REFUSED(gw_all_gather(world, other, whole, NONE, none, &request), "int32", "float32");
    REFUSED(gw_all_gather(world, half, whole, INTS(7, 7, 0), none, &request), "3", "2");
    REFUSED(gw_all_gather(world, half, whole, 2, NULL, none, &request), "counts");
    REFUSED(gw_all_gather(world, half, whole, INTS(5, 9), none, &request), "7");
    REFUSED(gw_all_gather(world, askew, whole, NONE, none, &request), "overlap");
    REFUSED(gw_reduce_scatter(world, whole, askew, GW_SUM, NONE, none, &request), "overlap");
    REFUSED(gw_reduce_scatter(world, whole, half, GW_SUM, INTS(-1, 15), none, &request), "-1");
    REFUSED(gw_reduce_scatter(world, whole, half, GW_SUM, INTS(INT64_MAX, INT64_MAX), none, NULL),
            "counts");
    REFUSED(gw_all_to_all(world, whole, whole, NONE, NULL, none, &request), "overlap");
    EXPECT(request == NULL);
    OK(gw_barrier(world, &request));
    REFUSED(gw_request_wait(request, NAN), "timeout");
    RELEASE(whole, askew, half, other, request);
}

/* Each rank makes these calls alone: had one reached the wire, the ranks would be out of step. */
RANK_TEST(refused_calls_leave_the_group_usable, .ranks = {2}) {
    if (self->rank == 0)
        refuse_handles(self);
    else
        refuse_tensors(self);
    refuse_counts(self);
    gw_tensor *tensor = vector_of(GW_FLOAT32, VALUES(1 + self->rank));
    OK(gw_all_reduce(self->world, tensor, GW_SUM, none, NULL));
    EXPECT_DENSE(tensor, VALUES(3));
    RELEASE(tensor);
}

/* Wrapped indices may change until the work starts, so that is when they count. */
RANK_TEST(a_row_index_out_of_range_is_refused, .ranks = {1, 3}) {
    static const struct {
        int64_t index;
        const char *text;
    } bad[] = {{40, "40"}, {-1, "-1"}, {(1LL << 32) + 5, "4294967301"}};
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 40, 1}));
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 40, NONE, NONE);
    int64_t indices[] = {39, 0};
    const float values[] = {1, 2};
    OK(gw_tensor_wrap_rows(sparse, 2, indices, values));
    for (int i = 0; i < COUNT(bad) && self->rank == 0; i++) {
        indices[1] = bad[i].index;
        REFUSED(gw_all_reduce(self->world, sparse, GW_SUM, none, NULL), bad[i].text, "40");
        REFUSED(model_accumulate(&model, 0, sparse), "table", bad[i].text);
        REFUSED(model_submit(&model, 0, sparse), "table", bad[i].text);
        EXPECT_ROWS(sparse, 2, indices, VALUES(1, 2));
    }
    indices[1] = 0;
    OK(model_submit(&model, 0, sparse));
    OK(model_finish(&model));
    OK(gw_all_reduce(self->world, sparse, GW_SUM, none, NULL));
    EXPECT_ROWS(sparse, INTS(0, 39), VALUES(2 * self->ranks, self->ranks));
    RELEASE(sparse);
    model_free(&model);
}

TEST(option_structs_are_read_by_their_size) {
    struct {
        gw_context_options known;
        uint64_t newer[2];
    } options;
    gw_context *context = NULL;
    memset(&options, 0xff, sizeof options);
    REFUSED(gw_context_options_init(&options.known, 4), "size", "4");
    REFUSED(gw_context_options_init(NULL, sizeof options), "null");
    OK(gw_context_options_init(&options.known, sizeof options));
    EXPECT(options.known.size == sizeof options && options.known.rank == -1 && !options.newer[1]);
    options.newer[1] = 1;
    FAILS(gw_context_create(&options.known, &context), GW_ERROR_UNSUPPORTED, "options", "byte");
    options.newer[1] = 0;
    options.known.size = 12;
    REFUSED(gw_context_create(&options.known, &context), "size", "12");
    EXPECT(context == NULL);
    options.known.size = sizeof options;
    OK(gw_context_create(&options.known, &context));
    REFUSED(gw_context_describe(context, &(gw_context_info){.size = 0}), "size");
    RELEASE(context);
}

static void *fail_elsewhere(void *unused) {
    REFUSED(gw_barrier(NULL, NULL), "group");
    return unused;
}

TEST(each_thread_has_its_own_message) {
    pthread_t thread;
    const gw_status status = gw_request_wait(NULL, 0);
    EXPECT(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0);
    pthread_join(thread, NULL);
    REFUSED(status, "request");
    EXPECT(strcmp(gw_status_name(GW_ERROR_TIMEOUT), "GW_ERROR_TIMEOUT") == 0);
    EXPECT(strstr(gw_status_name(-1), "unknown") && strstr(gw_status_name(1000), "unknown"));
}
