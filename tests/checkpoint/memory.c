/* A load needs little memory, and any allocation may fail. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/numbered.h"
#include "tests/checkpoint/trainer.h"
#include "tests/support/allocations.h"
#include "tests/support/model.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MIB = 1 << 20, ELEMENTS = 4 * MIB };

/* Rank 2 saves all the state, and the other two each load half. */
RANK_TEST(a_rank_reads_and_holds_only_its_share, .ranks = {3}, .shm_only = true) {
    const test_path folder = folder_create(self);
    const bool saves = self->rank == 2;
    gw_group *group;
    OK(gw_group_split(self->world, saves, 0, &group));
    test_model model =
        model_create(group, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, ELEMENTS, 0}));
    gw_optimizer_options options;
    gw_rule_options rule;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
    gw_tensor *moment;
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.shard = !saves;
    OK(gw_optimizer_create(model.parameters, &options, &optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_LION));
    OK(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", optimizer));
    OK(gw_optimizer_state(optimizer, 0, "exp_avg", &moment));
    const int64_t share = tensor_info(moment).elements;
    float *values = tensor_data(moment);
    EXPECT_NEAR((double)share, saves ? ELEMENTS : ELEMENTS / 2, 4096);
    for (int64_t i = 0; i < share; i++)
        values[i] = saves ? (float)i : -1;

    const size_t before = peak_bytes();
    if (saves)
        OK(gw_checkpoint_save(checkpoint, folder.text));
    rank_meet(self);
    calls_watch(-1, NULL);
    if (!saves)
        OK(gw_checkpoint_load(checkpoint, folder.text));
    calls_stop();
    EXPECT_THAT(peak_bytes() - before < 6 * MIB, "it grew by %zu bytes", peak_bytes() - before);
    EXPECT(calls_bytes_read() < 2 * ((size_t)share * sizeof(float) + 2 * MIB));
    int64_t right = 0;
    for (int64_t i = 0; i < share; i++)
        right += values[i] == (float)(self->rank == 1 ? ELEMENTS - share + i : i);
    EXPECT_EQUAL(right, share);
    RELEASE(moment, checkpoint, optimizer, group);
    model_free(&model);
    folder_remove(self, &folder);
}

static gw_status describe(gw_group *group, const test_trainer *trainer, gw_checkpoint **made) {
    gw_status status = gw_checkpoint_create(group, made);
    if (status == GW_OK)
        status = gw_checkpoint_add_parameters(*made, "", trainer->parameters);
    if (status == GW_OK)
        status = gw_checkpoint_add_optimizer(*made, "", trainer->optimizer);
    return status == GW_OK ? gw_checkpoint_set_value(*made, "key", "value") : status;
}

static void *jansson_allocate(size_t size) {
    return calloc(1, size);
}

static void jansson_free(void *memory) {
    free(memory);
}

RANK_TEST(describing_survives_each_failed_allocation, .ranks = {1}, .shm_only = true) {
    json_set_alloc_funcs(jansson_allocate, jansson_free);
    test_trainer trainer = trainer_create(self->world, (test_recipe){GW_LION, .dtype = GW_FLOAT32});
    long doomed = 0;
    do {
        gw_checkpoint *checkpoint = NULL;
        expect_note("allocation %ld fails", doomed);
        allocations_watch(doomed++);
        const gw_status status = describe(self->world, &trainer, &checkpoint);
        RETURNS(status, allocations_failed() ? GW_ERROR_MEMORY : GW_OK);
        RELEASE(checkpoint);
        EXPECT_EQUAL(allocations_live(), 0);
    } while (allocations_failed());
    EXPECT(doomed > 20);
    trainer_free(&trainer);
}

/* Fails one allocation of one rank in a save or a load, and says whether it got that far. */
static bool fail_one(test_rank *self, const test_trainer *trainer, const test_path *folder,
                     bool saving, long doomed) {
    const long live = allocations_live();
    int64_t *seen = tensor_data(trainer->seen);
    *seen = saving ? 7 : -1;
    allocations_watch(doomed);
    const gw_status status =
        (saving ? gw_checkpoint_save : gw_checkpoint_load)(trainer->checkpoint, folder->text);
    bool failed[MOST_RANKS];
    rank_exchange(self, &(bool){allocations_failed()}, sizeof(bool), failed);
    allocations_watch(-1);
    if (failed[0] || failed[1]) {
        FAILS(status, GW_ERROR_MEMORY, failed[0] ? "rank 0" : "rank 1", "memory");
        EXPECT_EQUAL(*seen, saving ? 7 : -1);
        EXPECT_EQUAL(allocations_live(), live);
    } else {
        OK(status);
        EXPECT_EQUAL(*seen, 7);
    }
    return failed[0] || failed[1];
}

RANK_TEST(saving_and_loading_survive_each_failed_allocation, .ranks = {2}, .shm_only = true) {
    const test_path folder = folder_create(self);
    test_trainer trainer =
        trainer_create(self->world, (test_recipe){GW_LION, GW_FLOAT32, .shard = true});
    trainer_run(&trainer, 1);
    OK(gw_checkpoint_add_tensor(trainer.checkpoint, "tied", trainer.seen));
    fail_one(self, &trainer, &folder, true, -1);
    for (int turn = 0; turn < 4; turn++) {
        const int victim = turn % 2, saving = turn / 2;
        long doomed = -1;
        do
            expect_note("allocation %ld of rank %d fails, saving: %d", ++doomed, victim, saving);
        while (fail_one(self, &trainer, &folder, saving, self->rank == victim ? doomed : -1));
        EXPECT(doomed > 5);
    }
    trainer_free(&trainer);
    folder_remove(self, &folder);
}

static gw_status save_numbered_and_find(gw_group *group, const state *s, const test_path *parent,
                                        int number, int64_t *latest) {
    gw_request *request = NULL;
    gw_status status =
        gw_checkpoint_save_numbered(s->checkpoint, parent->text, number, 1, &request);
    EXPECT((status == GW_OK) == (request != NULL));
    if (request)
        status = gw_request_wait(request, GW_UNTIL_DONE);
    RELEASE(request);
    return status == GW_OK ? gw_checkpoint_find_latest(group, parent->text, latest) : status;
}

/* Old checkpoints that there is no memory to remove are left to the next save. */
RANK_TEST(a_numbered_background_save_survives_each_failed_allocation, .ranks = {2},
          .unjoined = true, .shm_only = true) {
    const test_path parent = folder_create(self);
    int number = 0;
    allocations_watch(-1);
    rank_join(self);
    for (int victim = 0; victim < 2; victim++) {
        bool failed[MOST_RANKS];
        long doomed = 0;
        do {
            expect_note("allocation %ld of rank %d fails", doomed, victim);
            gw_group *group = rank_new_group(self);
            state s = state_create(group);
            state_fill(&s, ++number);
            int64_t latest = -1;
            allocations_watch(self->rank == victim ? doomed : -1);
            const gw_status status = save_numbered_and_find(group, &s, &parent, number, &latest);
            rank_exchange(self, &(bool){allocations_failed()}, sizeof(bool), failed);
            allocations_watch(-1);
            if (status == GW_OK || !failed[victim])
                EXPECT_THAT(latest == number, "%s", gw_last_error());
            else
                FAILS(status, GW_ERROR_MEMORY, "memory");
            state_free(&s);
            RELEASE(group);
            doomed++;
        } while (failed[victim]);
        EXPECT(doomed > 10);
    }
    test_path last;
    EXPECT_EQUAL(folder_find(&parent, "*/" MANIFEST, NULL), 1);
    EXPECT_EQUAL(folder_find(&parent, "*", &last), 1);
    EXPECT_EQUAL(load_number(self->world, &last), number);
    rank_leave(self);
    EXPECT_EQUAL(allocations_live(), 0);
    folder_remove(self, &parent);
}
