/* The scenarios on CPUs: in a single copy over shared memory, and scattered on any other wire. */
#include "tests/table/scenarios.h"

RANK_TEST(look_ups_and_their_gradients_match_the_reference, EVERY_SIZE, .placements = {"0011"}) {
    const table_site site = site_on_host(self);
    look_up_at_random(&site, 20);
}

RANK_TEST(max_norm_rescales_each_row_once, .ranks = {1, 3}, .placements = {"0101"}) {
    const table_site site = site_on_host(self);
    rescale_rows(&site, false);
}

RANK_TEST(a_look_up_keeps_its_rows_while_later_ones_run, .ranks = {2}) {
    const table_site site = site_on_host(self);
    overlap_look_ups(&site);
}

RANK_TEST(many_tables_cost_the_collectives_of_one, .ranks = {3}) {
    const table_site site = site_on_host(self);
    count_collectives(&site);
}

RANK_TEST(every_rule_steps_the_rows_that_were_touched, .ranks = {1, 3}, .placements = {"0012"}) {
    const table_site site = site_on_host(self);
    train_under_every_rule(&site, false);
}

RANK_TEST(passes_add_up_across_finishes_until_they_are_cleared, .ranks = {1, 3}) {
    const table_site site = site_on_host(self);
    finish_and_clear(&site);
}

RANK_TEST(tables_and_dense_weights_share_one_norm, .ranks = {1, 3}, .placements = {"001"}) {
    const table_site site = site_on_host(self);
    clip_with_a_layer(&site, false, false);
}

RANK_TEST(one_infinite_row_makes_all_ranks_skip, .ranks = {3}) {
    const table_site site = site_on_host(self);
    skip_steps(&site, false);
}

RANK_TEST(rows_are_written_by_slice_or_whole, .ranks = {1, 4}, .placements = {"011"}) {
    const table_site site = site_on_host(self);
    write_rows(&site, false);
}

RANK_TEST(a_bad_id_or_offset_is_named_and_changes_nothing, .ranks = {1, 3}, .placements = {"001"}) {
    const table_site site = site_on_host(self);
    survive_bad_ids(&site);
}

/* On two hosts, the first two ranks have a single copy, and more are scattered. */
RANK_TEST(a_checkpoint_moves_between_ranks_and_to_plain_parameters, .ranks = {4}, .shm_only = true,
          .placements = {"0011"}) {
    const table_site site = site_on_host(self);
    move_checkpoints(&site, STAGES({.ranks = 4}, {.ranks = 4}, {.ranks = 2}, {.ranks = 3},
                                   {.ranks = 2, .is_plain = true}, {.ranks = 3}, {.ranks = 1}));
}

RANK_TEST(a_step_takes_the_gradient_as_the_caller_has_changed_it, .ranks = {2}) {
    const table_site site = site_on_host(self);
    table_model model = tables_create(&site, (table_recipe){FORMS({GW_BFLOAT16, 40, 3})});
    uint64_t state = 1;
    batch ids = batch_even(&state, model.recipe.forms[0], GW_POOL_MEAN, 8, 3);
    tables_pass(&model, 1, &ids);
    tables_finish(&model);
    gw_tensor *shard;
    OK(gw_accumulator_shard(model.accumulator, 0, &shard));
    for (int64_t i = 0; i < tensor_info(shard).elements; i++)
        ((float *)tensor_data(shard))[i] /= 4;
    OK(optimizer_step(model.optimizer));
    mirror_step(&model.mirrors[0], &model.recipe.rule, 0.25 / model.ranks);
    tables_expect_weights(&model);
    RELEASE(shard);
    batches_free(1, &ids);
    tables_free(&model);
}
