#include "tests/faults/workload.h"

#include "tests/support/trial.h"

#include <stdio.h>
#include <stdlib.h>

/* From a few elements to several frames. */
static int64_t random_length(uint64_t seed) {
    return 1 + (int64_t)(mix(seed, 1) % (UINT64_C(75) << 3 * (mix(seed, 2) % 5)));
}

int64_t workload_length(uint64_t seed) {
    return random_length(seed);
}

static gw_status run_collective(test_workload *work, uint64_t seed) {
    trial attempt;
    gw_request *request = NULL;
    trial_prepare(&attempt, work->rank->context, work->rank->world,
                  trial_random(seed, random_length(seed)));
    gw_status status = STATUS_OF(trial_start(&attempt, seed % 2 ? &request : NULL));
    /* With a timeout, the wait leaves the work to the queue's thread. */
    while (request && (status = STATUS_OF(gw_request_wait(request, 1))) == GW_PENDING) {
    }
    RELEASE(request);
    (status == GW_OK ? trial_check : trial_free)(&attempt);
    return status;
}

static gw_status run_step(test_workload *work) {
    const gw_status status = STATUS_OF(descent_step(&work->descent));
    if (status == GW_OK)
        descent_check(&work->descent);
    return status;
}

static gw_status run_save(test_workload *work) {
    gw_status status = run_step(work);
    if (status == GW_OK)
        status = STATUS_OF(gw_checkpoint_save(work->descent.checkpoint, work->folder));
    if (status == GW_OK)
        work->last_saved = descent_steps(&work->descent);
    return status;
}

/* A step runs beside the save, whose outcome is collected even if that fails. */
static gw_status run_background_save(test_workload *work) {
    gw_request *request = NULL;
    const int64_t steps = descent_steps(&work->descent);
    const gw_status started = STATUS_OF(
        gw_checkpoint_save_in_background(work->descent.checkpoint, work->folder, &request));
    if (started != GW_OK)
        return started;
    const gw_status stepped = run_step(work),
                    saved = STATUS_OF(gw_request_wait(request, GW_UNTIL_DONE));
    RELEASE(request);
    if (saved == GW_OK)
        work->last_saved = steps;
    return saved == GW_OK ? stepped : saved;
}

static gw_tensor *letter_of(int sender, uint64_t seed) {
    const int64_t length = random_length(mix(seed, (uint64_t)sender));
    gw_tensor *tensor = tensor_zeros(GW_INT32, INTS(length));
    pattern_fill(GW_INT32, seed, sender, 0, length, tensor_data(tensor));
    return tensor;
}

static void check_letter(gw_message *message, int sender, uint64_t seed) {
    gw_tensor *wanted = letter_of(sender, seed), *got = NULL;
    OK(gw_message_get(message, 0, &got, &(gw_entry_flags){0}));
    EXPECT_EQUAL(tensor_info(got).elements, tensor_info(wanted).elements);
    EXPECT_BITS(GW_INT32, tensor_data(got), tensor_data(wanted), tensor_info(got).elements);
    RELEASE(wanted, got);
}

/* The ranks form a ring. A send that is left behind keeps its own memory alive. */
static gw_status run_message(test_workload *work, uint64_t seed) {
    const test_rank *self = work->rank;
    gw_tensor *letter = letter_of(self->rank, seed);
    gw_message *out = NULL, *in = NULL;
    gw_request *sent = NULL;
    OK(gw_message_create(&out));
    OK(gw_message_create(&in));
    OK(gw_message_add(out, letter, 0));
    gw_status status = STATUS_OF(gw_channel_send(work->to_next, out, GW_STREAM_NONE, &sent));
    if (status == GW_OK)
        status = STATUS_OF(gw_channel_receive(work->from_previous, in, NULL, GW_STREAM_NONE, NULL));
    if (status == GW_OK) {
        check_letter(in, (self->rank + self->ranks - 1) % self->ranks, seed);
        status = STATUS_OF(gw_request_wait(sent, GW_UNTIL_DONE));
    }
    RELEASE(letter, out, in, sent);
    return status;
}

static gw_channel *open_channel(const test_rank *self, int sender, int peer) {
    char name[32];
    gw_channel *channel = NULL;
    (void)snprintf(name, sizeof name, "link %d", sender);
    OK(gw_channel_create(self->world, peer, name, NULL, &channel));
    return channel;
}

test_workload workload_create(test_rank *rank, workload_kind kind, uint64_t seed,
                              const char *folder) {
    test_workload work = {.rank = rank, .kind = kind, .seed = seed, .folder = folder};
    const bool saves = kind == SAVES || kind == BACKGROUND_SAVES;
    if (kind == STEPS || saves)
        work.descent =
            descent_create(rank->context, rank->world, workload_length(seed), mix(seed, 3) % 3);
    if (saves)
        OK(run_save(&work));
    if (kind == MESSAGES) {
        const int previous = (rank->rank + rank->ranks - 1) % rank->ranks;
        work.to_next = open_channel(rank, rank->rank, (rank->rank + 1) % rank->ranks);
        work.from_previous = open_channel(rank, previous, previous);
    }
    return work;
}

gw_status workload_run(test_workload *work) {
    gw_status status = GW_OK;
    for (uint64_t round = 0; status == GW_OK; round++) {
        const uint64_t seed = mix(work->seed, round);
        status = work->kind == COLLECTIVES ? run_collective(work, seed)
                 : work->kind == MESSAGES  ? run_message(work, seed)
                 : work->kind == STEPS     ? run_step(work)
                 : work->kind == SAVES     ? run_save(work)
                                           : run_background_save(work);
    }
    return status;
}

void workload_free(test_workload *work) {
    descent_free(&work->descent);
    RELEASE(work->to_next, work->from_previous);
}
