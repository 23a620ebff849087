/* Handles may be released in any order, deleters run on the caller's thread, and fork is safe. */
#include "tests/support/model.h"
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    pthread_t caller;
    atomic_int deletions;
    float memory[100000];
} foreign_memory;

static void delete_foreign(void *user) {
    foreign_memory *foreign = user;
    EXPECT(pthread_equal(pthread_self(), foreign->caller));
    foreign->deletions++;
}

static gw_tensor *wrap_foreign(foreign_memory *foreign) {
    gw_wrap_options options;
    gw_tensor *tensor = NULL;
    foreign->caller = pthread_self();
    foreign->deletions = 0;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.deleter = delete_foreign;
    options.deleter_user = foreign;
    OK(gw_tensor_wrap(foreign->memory, GW_FLOAT32, INTS(COUNT(foreign->memory)), NULL, &options,
                      &tensor));
    return tensor;
}

static foreign_memory foreign;

RANK_TEST(a_deleter_runs_once_and_on_the_callers_thread, .ranks = {2}) {
    gw_tensor *tensor = wrap_foreign(&foreign);
    gw_request *request = NULL, *barrier = NULL;
    if (self->rank == 1)
        rank_meet(self);
    /* On rank 0 the work holds the last reference, and ends while the caller is elsewhere. */
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    OK(gw_barrier(self->world, &barrier));
    RELEASE(tensor, request);
    if (self->rank == 0) {
        EXPECT_EQUAL(foreign.deletions, 0);
        rank_meet(self);
    } else {
        OK(gw_request_wait(barrier, GW_UNTIL_DONE));
    }
    rank_meet(self);
    OK(gw_request_wait(barrier, GW_UNTIL_DONE));
    RELEASE(barrier);
    OK(gw_barrier(self->world, NULL));
    EXPECT_EQUAL(foreign.deletions, 1);
}

static void release_in_order(test_rank *self, uint64_t seed) {
    expect_note("seed %d", (int)seed);
    gw_group *part = rank_new_group(self);
    gw_tensor *gradient = wrap_foreign(&foreign), *shared, *buffer;
    test_model model = model_create(
        part, NULL, PARAMETERS({"layer", GW_FLOAT32, GW_DENSE, COUNT(foreign.memory), 0}));
    gw_request *request = NULL;
    OK(gw_tensor_create_shared(self->context, GW_FLOAT32, INTS(5000), &shared));
    OK(gw_reducer_buffer(model.reducer, 0, &buffer));
    OK(model_submit(&model, 0, gradient));
    OK(gw_reducer_finish(model.reducer, GW_STREAM_NONE, &request));
    OK(gw_request_wait(request, GW_UNTIL_DONE));

    void *handles[] = {self->context,    self->world,     part,    gradient,
                       shared,           buffer,          request, model.reducer,
                       model.parameters, model.weights[0]};
    self->context = NULL;
    self->world = NULL;
    uint64_t state = mix(seed, (uint64_t)self->rank);
    for (int left = COUNT(handles); left > 0; left--) {
        /* What is still held still works, whatever has gone. */
        for (int i = 0; i < left; i++) {
            if (handles[i] == shared || handles[i] == buffer)
                ((float *)tensor_data(handles[i]))[4999] = 1;
            if (handles[i] == request)
                OK(gw_request_wait(request, 0));
        }
        const int64_t chosen = random_below(&state, left);
        RELEASE(handles[chosen]);
        handles[chosen] = handles[left - 1];
    }
    EXPECT_EQUAL(foreign.deletions, 1);
}

RANK_TEST(handles_are_released_in_any_order, .ranks = {1, 2}, .unjoined = true) {
    for (uint64_t seed = 0; seed < (self->wire == WIRE_SHM ? 25 : 3); seed++) {
        rank_join(self);
        release_in_order(self, seed);
    }
}

RANK_TEST(a_group_outlives_the_handle_of_its_context, .ranks = {3}) {
    gw_group *part = rank_new_group(self);
    rank_leave(self);
    trial_run(NULL, part, (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, .count = 100000});
    RELEASE(part);
}

static void be_forked_child(test_rank *self, gw_tensor *tensor, gw_request *request) {
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_STATE, "fork");
    FAILS(gw_context_abort(self->context, "from the child"), GW_ERROR_STATE, "fork");
    FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_STATE, "fork");
    FAILS(gw_tensor_describe(tensor, &(gw_tensor_info){.size = sizeof(gw_tensor_info)}),
          GW_ERROR_STATE, "fork");
    RELEASE(tensor, request, self->world, self->context);
    EXPECT_EQUAL(foreign.deletions, 0);

    gw_tensor *own = vector_of(GW_FLOAT32, VALUES(1, 2));
    EXPECT_DENSE(own, VALUES(1, 2));
    RELEASE(own);
    _exit(0);
}

RANK_TEST(a_forked_child_cannot_disturb_its_parent, .ranks = {1, 2}, .ucx_shm_ranks = 2) {
    gw_tensor *tensor = wrap_foreign(&foreign);
    gw_request *request = NULL;
    tensor_fill(tensor, 1);
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    const pid_t child = fork();
    if (child == 0)
        be_forked_child(self, tensor, request);
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    EXPECT_EQUAL(foreign.memory[COUNT(foreign.memory) - 1], self->ranks);
    RELEASE(tensor, request);
    for (uint64_t seed = 0; seed < 5; seed++)
        trial_run(self->context, self->world, trial_random(seed, 100000));
}
