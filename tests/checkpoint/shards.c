/* Fully sharded weights, which are saved and loaded without being gathered. */
#include "tests/checkpoint/files.h"
#include "tests/rules/scenarios.h"
#include "tests/support/sharded.h"

#include <string.h>

static gw_checkpoint *checkpoint_of(const sharded_model *model) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(model->group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", model->list));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", model->optimizer));
    return checkpoint;
}

RANK_TEST(fully_sharded_weights_move_between_ranks_and_grids, .ranks = {4},
          .placements = {"0011"}) {
    static const struct {
        int ranks, in_a_copy;
    } layouts[] = {{4, 0}, {3, 0}, {4, 2}, {1, 0}, {2, 0}};
    const test_path folder = folder_create(self);
    double weights[SHARDED_TENSORS] = {0};
    for (int i = 0; i < COUNT(layouts); i++) {
        gw_group *group = first_ranks(self, layouts[i].ranks);
        if (group) {
            gw_sharding_options options = sharding_defaults();
            options.ranks = layouts[i].in_a_copy;
            sharded_model model = sharded_create(group, options, false, GW_STREAM_NONE);
            gw_checkpoint *checkpoint = checkpoint_of(&model);
            sharded_expect_unit(&model, 0); /* which the load must not leave in a buffer */
            if (i)
                OK(gw_checkpoint_load(checkpoint, folder.text));
            memcpy(model.weights, weights, sizeof weights);
            sharded_train(&model, (uint64_t)i, 1);
            memcpy(weights, model.weights, sizeof weights);
            OK(gw_checkpoint_save(checkpoint, folder.text));
            RELEASE(checkpoint, group);
            sharded_free(&model);
        }
        gw_tensor *shared = vector_of(GW_FLOAT64, SHARDED_TENSORS, weights);
        OK(gw_broadcast(self->world, shared, 0, GW_STREAM_NONE, NULL));
        memcpy(weights, tensor_data(shared), sizeof weights);
        RELEASE(shared);
    }
    folder_remove(self, &folder);
}

RANK_TEST(a_rank_cannot_load_fully_sharded_weights_alone, .ranks = {2}, .one_host = true) {
    const test_path folder = folder_create(self);
    sharded_model model = sharded_create(self->world, sharding_defaults(), false, GW_STREAM_NONE);
    gw_checkpoint *together = checkpoint_of(&model), *alone;
    OK(gw_checkpoint_save(together, folder.text));
    sharded_train(&model, 1, 1);
    gw_group *own;
    OK(gw_group_split(self->world, self->rank, 0, &own));
    OK(gw_checkpoint_create(own, &alone));
    OK(gw_checkpoint_add_parameters(alone, "", model.list));
    FAILS(gw_checkpoint_load(alone, folder.text), GW_ERROR_ARGUMENT, "over 2 ranks, but only 1");
    sharded_expect_unit(&model, 0);
    RELEASE(together, alone, own);
    sharded_free(&model);
    folder_remove(self, &folder);
}

RANK_TEST(a_background_save_holds_the_shards_of_its_call, .ranks = {3}) {
    for (division how = REDUCED; how <= SCATTERED; how++)
        save_while_training(self, (setting){.group = self->world, .division = how});
}
