/* What using one GPU does to the others, to its pool, and to a wait with no context. */
#include "tests/gpu/waits/support.h"

#include <pthread.h>
#include <stdlib.h>

static void *train_and_talk(void *user) {
    const test_way *way = user;
    test_model model = way_model(way, NULL, false, 1, (int64_t[]){5000});
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 1, NULL);
    OK(gw_reducer_submit(model.reducer, 1, NULL, NULL, way->stream.handle));
    finish_in_stream(way, &model);
    OK(gw_optimizer_step(optimizer, way->stream.handle, NULL));
    gw_channel *channel = channel_to(way->group, !way->self->rank, "ours", NULL);
    gw_message *message = MESSAGE({way_constant(way, 1 << 18, 1), 0});
    OK(way->self->rank ? RECEIVE(channel, message, NULL, NULL) : SEND(channel, message, NULL));
    EXPECT_EQUAL(tensor_info(entry_of(message, 0).tensor).device_index, way->card);
    RELEASE(message, channel, optimizer);
    model_free(&model);
    int current = 0;
    OK(gpu_ops()->current(&current));
    EXPECT_EQUAL(current, -1);
    return NULL;
}

RANK_TEST(a_thread_with_no_current_card_touches_only_the_one_that_it_names, .ranks = {2},
          .shm_only = true) {
    if (!gpu_is_simulated("count contexts"))
        return;
    unsetenv("GRADWIRE_DEVICE_TRANSPORT");
    const int card = 1 + self->rank;
    test_way way = {self, rank_new_group(self), true, card, gpu_stream(card)};
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, train_and_talk, &way) == 0 &&
           pthread_join(thread, NULL) == 0);
    RELEASE(way.group);
    EXPECT(nccl_controls()->kernels >= 3);
    EXPECT_EQUAL(gpu_controls()->counts().contexts, 1 << card);
}

TEST(scratch_stays_in_the_pool_beside_a_large_state) {
    if (!gpu_is_simulated("count a pool's growth"))
        return;
    const gwi_stream stream = gpu_stream(0);
    void *state, *scratch;
    int64_t mappings = 0;
    OK(gpu_ops()->allocate(stream, 260 << 20, "state", &state));
    for (int step = 0; step < 3; step++) {
        OK(gpu_ops()->allocate(stream, 1 << 20, "scratch", &scratch));
        gpu_ops()->free(stream, scratch);
        gpu_controls()->finish(0, stream.handle);
        mappings = step ? mappings : gpu_controls()->counts().mappings;
    }
    EXPECT_EQUAL(gpu_controls()->counts().mappings, mappings);
    /* What is freed beyond the threshold does go back. */
    gpu_ops()->free(stream, state);
    gpu_controls()->finish(0, stream.handle);
    OK(gpu_ops()->allocate(stream, 260 << 20, "state", &state));
    EXPECT_EQUAL(gpu_controls()->counts().mappings, mappings + 1);
    gpu_ops()->free(stream, state);
}

RANK_TEST(a_copy_has_the_deadline_of_the_context, .ranks = {1}, .shm_only = true, .timeout = 0.25) {
    (void)self;
    if (!gpu_is_simulated("hold a stream"))
        return;
    gw_tensor *values = host_constant(GW_FLOAT32, 2, 0, 1), *held = gpu_copy_of(values, 0);
    test_gate gate;
    gate_close(&gate, gpu_stream(0), JOB_SECONDS / 4.0);
    FAILS(gw_tensor_copy(held, values, gate.stream.handle), GW_ERROR_TIMEOUT, "after 0.25 s");
    gate_open(&gate);
    RELEASE(values, held);
}
