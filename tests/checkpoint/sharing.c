/* Keys that share memory, and optimizers whose ranks do not share all their members. */
#include "tests/checkpoint/files.h"
#include "tests/support/model.h"

#include <stdio.h>

enum { SIDE = 100, ELEMENTS = SIDE * SIDE };

static gw_status visit(gw_status (*call)(gw_checkpoint *, const char *), gw_group *group,
                       const test_path *folder, gw_tensor *table, gw_tensor *head, bool listed) {
    gw_checkpoint *checkpoint;
    gw_parameters *list;
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_parameters_create(group, &list));
    OK(gw_parameters_add(list, "table", table, GW_DENSE, NULL));
    OK(listed ? gw_parameters_add(list, "head", head, GW_DENSE, NULL) : GW_OK);
    OK(gw_checkpoint_add_parameters(checkpoint, "", list));
    OK(listed ? GW_OK : gw_checkpoint_add_tensor(checkpoint, "head", head));
    const gw_status status = call(checkpoint, folder->text);
    RELEASE(checkpoint, list);
    return status;
}

static void expect_all(gw_tensor *tensor, double value) {
    for (int i = 0; i < ELEMENTS; i++)
        EXPECT_EQUAL(tensor_get(tensor, i), value);
}

RANK_TEST(tied_weights_are_written_once_and_load_only_equal_values, .ranks = {1, 2},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_tensor *tied = tensor_zeros(GW_FLOAT32, INTS(SIDE, SIDE)),
              *other = tensor_zeros(GW_FLOAT32, INTS(SIDE, SIDE));
    for (int listed = 0; listed < 2; listed++) {
        tensor_fill(tied, 1);
        OK(visit(gw_checkpoint_save, self->world, &folder, tied, tied, listed));
        EXPECT(folder_bytes(&folder, "*") < 5 * ELEMENTS);
        tensor_fill(tied, 0);
        OK(visit(gw_checkpoint_load, self->world, &folder, tied, tied, listed));
        expect_all(tied, 1);
        OK(visit(gw_checkpoint_load, self->world, &folder, tied, other, listed));
        expect_all(other, 1);

        /* Equal values in memory of their own are both written, and can be tied afterwards. */
        OK(visit(gw_checkpoint_save, self->world, &folder, tied, other, listed));
        EXPECT(folder_bytes(&folder, "*") > 8 * ELEMENTS);
        tensor_fill(tied, 0);
        OK(visit(gw_checkpoint_load, self->world, &folder, tied, tied, listed));
        expect_all(tied, 1);

        element_set(GW_FLOAT32, tensor_data(other), ELEMENTS - 1, 2);
        OK(visit(gw_checkpoint_save, self->world, &folder, tied, other, listed));
        tensor_fill(tied, 7);
        FAILS(visit(gw_checkpoint_load, self->world, &folder, tied, tied, listed),
              GW_ERROR_MISMATCH, "\"table\" and \"head\" share memory");
        expect_all(tied, 7);
    }
    RELEASE(tied, other);
    folder_remove(self, &folder);
}

RANK_TEST(a_transposed_or_partial_view_must_agree_with_its_tensor, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_tensor *table = tensor_zeros(GW_FLOAT32, INTS(SIDE, SIDE)),
              *other = tensor_zeros(GW_FLOAT32, INTS(SIDE, SIDE));
    float *values = tensor_data(table);
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = (float)i;
    for (int partial = 0; partial < 2; partial++) {
        gw_tensor *views[2];
        for (int i = 0; i < 2; i++) {
            char *data = tensor_data(i ? other : table);
            OK(partial ? gw_tensor_wrap(data + 4001, GW_UINT8, INTS(6), NULL, NULL, &views[i])
                       : gw_tensor_wrap(data, GW_FLOAT32, INTS(SIDE, SIDE), (int64_t[]){1, SIDE},
                                        NULL, &views[i]));
        }
        OK(visit(gw_checkpoint_save, self->world, &folder, table, views[0], false));
        tensor_fill(table, 0);
        OK(visit(gw_checkpoint_load, self->world, &folder, table, views[0], false));
        for (int i = 0; i < ELEMENTS; i++)
            EXPECT_EQUAL(values[i], i);
        OK(visit(gw_checkpoint_save, self->world, &folder, table, views[1], false));
        FAILS(visit(gw_checkpoint_load, self->world, &folder, table, views[0], false),
              GW_ERROR_MISMATCH, "share memory");
        RELEASE(views[0], views[1]);
    }
    RELEASE(table, other);
    folder_remove(self, &folder);
}

/* Two parameters under Lion, which count as having stepped. */
typedef struct {
    test_model model;
    gw_optimizer *optimizer;
    gw_tensor *moments[2];
} pair;

static pair pair_of(test_model model, bool shard) {
    pair made = {.model = model};
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.shard = shard;
    OK(gw_optimizer_create(made.model.parameters, &options, &made.optimizer));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_LION));
    OK(gw_optimizer_add_group(made.optimizer, &rule, 2, NULL, NULL));
    for (int i = 0; i < 2; i++) {
        OK(gw_optimizer_state(made.optimizer, i, "exp_avg", &made.moments[i]));
        OK(gw_optimizer_set_steps(made.optimizer, i, 1));
    }
    return made;
}

static pair pair_create(gw_group *group, bool shard) {
    return pair_of(model_create(group, NULL,
                                PARAMETERS({"common", GW_FLOAT32, GW_DENSE, ELEMENTS, 0},
                                           {"expert", GW_FLOAT32, GW_DENSE, 3, 0})),
                   shard);
}

static void pair_free(pair *self) {
    RELEASE(self->moments[0], self->moments[1], self->optimizer);
    model_free(&self->model);
}

static gw_status visit_as(gw_status (*call)(gw_checkpoint *, const char *), gw_group *group,
                          const test_path *folder, const pair *own, const char *expert) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_optimizer_as(checkpoint, "", own->optimizer, 2,
                                      (const char *[]){"common", expert}));
    const gw_status status = call(checkpoint, folder->text);
    RELEASE(checkpoint);
    return status;
}

RANK_TEST(ranks_may_each_have_members_of_their_own_but_none_is_dropped, .ranks = {3}) {
    const test_path folder = folder_create(self);
    pair own = pair_create(self->world, false);
    char name[32], next[32];
    snprintf(name, sizeof name, "expert@%d", self->rank);
    snprintf(next, sizeof next, "expert@%d", (self->rank + 1) % 3);
    tensor_fill(own.moments[1], self->rank);
    OK(gw_optimizer_set_steps(own.optimizer, 1, 10 + self->rank));
    FAILS(visit_as(gw_checkpoint_save, self->world, &folder, &own, "expert"), GW_ERROR_MISMATCH,
          "expert", "rank 1");
    OK(visit_as(gw_checkpoint_save, self->world, &folder, &own, name));
    FAILS(visit_as(gw_checkpoint_load, self->world, &folder, &own, self->rank == 2 ? NULL : next),
          GW_ERROR_MISMATCH, "\"expert@0\", which no rank has");
    EXPECT_EQUAL(tensor_get(own.moments[1], 2), self->rank);
    OK(visit_as(gw_checkpoint_load, self->world, &folder, &own, next));
    int64_t steps;
    OK(gw_optimizer_get_steps(own.optimizer, 1, &steps));
    EXPECT_EQUAL(steps, 10 + (self->rank + 1) % 3);
    EXPECT_EQUAL(tensor_get(own.moments[1], 2), (self->rank + 1) % 3);
    pair_free(&own);
    folder_remove(self, &folder);
}

/* A common parameter, and a local one that has one name on all ranks, but not one shape. */
static pair pair_with_local(gw_group *group, int rank, bool shard) {
    test_model model =
        model_declare(group, PARAMETERS({"common", GW_FLOAT32, GW_DENSE, ELEMENTS, 0}));
    gw_tensor *expert = model.weights[model.count++] = tensor_zeros(GW_FLOAT32, INTS(3000 + rank));
    OK(gw_parameters_add_local(model.parameters, "expert", expert, GW_DENSE, NULL));
    OK(gw_parameters_commit(model.parameters));
    OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
    return pair_of(model, shard);
}

static gw_status visit_pair(gw_status (*call)(gw_checkpoint *, const char *), gw_group *group,
                            const test_path *folder, const pair *own) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", own->model.parameters));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", own->optimizer));
    const gw_status status = call(checkpoint, folder->text);
    RELEASE(checkpoint);
    return status;
}

RANK_TEST(a_local_parameter_is_saved_for_each_rank, .ranks = {3}) {
    const test_path folder = folder_create(self);
    gw_group *two = first_ranks(self, 2);
    const int last = 2999 + self->rank;
    for (int shard = 0; shard < 2; shard++) {
        pair saved = pair_with_local(self->world, self->rank, shard),
             loaded = pair_with_local(self->world, self->rank, !shard);
        tensor_fill(saved.model.weights[1], 10 + self->rank);
        tensor_fill(saved.moments[1], 20 + self->rank);
        tensor_fill(saved.moments[0], 5);
        OK(gw_optimizer_set_steps(saved.optimizer, 1, 30 + self->rank));
        OK(visit_pair(gw_checkpoint_save, self->world, &folder, &saved));
        OK(visit_pair(gw_checkpoint_load, self->world, &folder, &loaded));
        int64_t steps;
        OK(gw_optimizer_get_steps(loaded.optimizer, 1, &steps));
        EXPECT_EQUAL(tensor_get(loaded.model.weights[1], last), 10 + self->rank);
        EXPECT_EQUAL(tensor_get(loaded.moments[1], last), 20 + self->rank);
        EXPECT_EQUAL(tensor_get(loaded.moments[0], 0), 5);
        EXPECT_EQUAL(steps, 30 + self->rank);
        if (two) {
            pair fewer = pair_with_local(two, self->rank, shard);
            FAILS(visit_pair(gw_checkpoint_load, two, &folder, &fewer), GW_ERROR_MISMATCH,
                  "\"expert@rank2\", which no rank has");
            OK(visit_pair(gw_checkpoint_save, two, &folder, &fewer));
            pair_free(&fewer);
        }
        FAILS(visit_pair(gw_checkpoint_load, self->world, &folder, &loaded), GW_ERROR_MISMATCH,
              "without parameter \"expert@rank2\"");
        pair_free(&saved);
        pair_free(&loaded);
    }
    RELEASE(two);
    folder_remove(self, &folder);
}

RANK_TEST(copies_of_a_sharded_optimizer_are_compared_and_must_be_complete, .ranks = {4},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    gw_group *half, *three = first_ranks(self, 3);
    OK(gw_group_split(self->world, self->rank % 2, 0, &half));
    pair own = pair_create(half, true);
    tensor_fill(own.moments[0], self->rank < 2 ? 1 : 2);
    OK(visit_as(gw_checkpoint_save, self->world, &folder, &own, "expert"));
    EXPECT(folder_bytes(&folder, "*") < 5 * ELEMENTS);
    tensor_fill(own.moments[0], self->rank == 3 ? 9 : self->rank < 2 ? 1 : 2);
    FAILS(visit_as(gw_checkpoint_save, self->world, &folder, &own, "expert"), GW_ERROR_MISMATCH,
          "\"common:exp_avg\" has other contents");
    if (three)
        FAILS(visit_as(gw_checkpoint_save, three, &folder, &own, "expert"), GW_ERROR_MISMATCH,
              "\"common:exp_avg\" is on no rank");
    OK(visit_as(gw_checkpoint_load, self->world, &folder, &own, "expert"));
    EXPECT_EQUAL(tensor_get(own.moments[0], 0), self->rank < 2 ? 1 : 2);
    pair_free(&own);
    RELEASE(half, three);
    folder_remove(self, &folder);
}
