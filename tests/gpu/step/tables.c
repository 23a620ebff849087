/* The scenarios of tests/table, with the tables on GPUs. */
#include "tests/gpu/transport/ways.h"
#include "tests/support/sharded.h"
#include "tests/table/scenarios.h"

/* The stream has yet to fill it, so work that does not wait for the stream reads zeros. */
static gw_tensor *place(const table_site *site, gw_tensor *tensor) {
    const gw_tensor_info info = tensor_info(tensor);
    if (site->stream == GW_STREAM_NONE || !info.elements)
        return gpu_take(tensor, site->card);
    const gwi_stream stream = {.device = site->card, .handle = site->stream};
    gw_tensor *late;
    OK(gw_tensor_create_on(GW_DEVICE_CUDA, site->card, GW_DENSE, info.dtype, info.dimensions,
                           info.shape, &late));
    gpu_write_after(stream, 0.0002, late, tensor);
    RELEASE(tensor);
    return late;
}

static void (*scenario)(const table_site *site);

static void run_in_way(const test_way *way) {
    /* Jobs of odd and even sizes between them give each way both kinds of stream. */
    const bool has_stream = (way->self->ranks + way->nccl) % 2;
    scenario(&(table_site){way->self, way->group, GW_DEVICE_CUDA, way->card,
                           has_stream ? way->stream.handle : GW_STREAM_NONE, way->stream.handle,
                           place});
}

#define ON_GPUS(name, ...)                                                                         \
    static void name##_at(const table_site *site);                                                 \
    RANK_TEST(name, .shm_only = true, __VA_ARGS__) {                                               \
        scenario = name##_at;                                                                      \
        each_way(self, run_in_way);                                                                \
    }                                                                                              \
    static void name##_at(const table_site *site)

ON_GPUS(look_ups_and_their_gradients_match_the_reference, .ranks = {1, 2, 3}) {
    look_up_at_random(site, 4);
}

ON_GPUS(max_norm_rescales_each_row_once, .ranks = {2}) {
    rescale_rows(site, false);
}

ON_GPUS(a_look_up_keeps_its_rows_while_later_ones_run, .ranks = {2}) {
    overlap_look_ups(site);
}

ON_GPUS(many_tables_cost_the_collectives_of_one, .ranks = {2}) {
    count_collectives(site);
}

ON_GPUS(every_rule_steps_the_rows_that_were_touched, .ranks = {3}) {
    train_under_every_rule(site, false);
}

ON_GPUS(the_state_of_a_table_can_be_offloaded, .ranks = {2}) {
    train_under_every_rule(site, true);
    skip_steps(site, true);
    clip_with_a_layer(site, false, true);
}

ON_GPUS(an_offloaded_optimizer_notices_rows_that_have_changed, .ranks = {2}) {
    rescale_rows(site, true);
    write_rows(site, true);
}

ON_GPUS(passes_add_up_across_finishes_until_they_are_cleared, .ranks = {3}) {
    finish_and_clear(site);
}

ON_GPUS(tables_and_dense_weights_share_one_norm, .ranks = {2}) {
    clip_with_a_layer(site, false, false);
}

ON_GPUS(a_table_on_the_host_trains_beside_dense_weights_on_a_gpu, .ranks = {2},
        .placements = {"001"}) {
    clip_with_a_layer(site, true, false);
}

ON_GPUS(one_infinite_row_makes_all_ranks_skip, .ranks = {2}) {
    skip_steps(site, false);
}

ON_GPUS(rows_are_written_by_slice_or_whole, .ranks = {3}) {
    write_rows(site, false);
}

ON_GPUS(a_bad_id_or_offset_is_named_and_changes_nothing, .ranks = {2}) {
    survive_bad_ids(site);
}

RANK_TEST(a_checkpoint_moves_between_gpus_and_hosts_and_to_other_ranks, .ranks = {3},
          .shm_only = true) {
    test_way way;
    if (!way_open(self, false, &way))
        return;
    move_checkpoints(&(table_site){self, way.group, GW_DEVICE_CUDA, way.card, way.stream.handle,
                                   way.stream.handle, place},
                     STAGES({.ranks = 3}, {.ranks = 2, .offload = true},
                            {.ranks = 3, .on_host = true}, {.ranks = 2},
                            {.ranks = 1, .is_plain = true}, {.ranks = 3}));
    RELEASE(way.group);
}

RANK_TEST(an_offloaded_sharding_takes_no_table, .ranks = {1}, .shm_only = true) {
    gw_sharding_options options = sharding_defaults();
    options.device = GW_DEVICE_CUDA;
    options.offload = 1;
    gw_sharding *sharding;
    OK(gw_sharding_create(self->world, &options, &sharding));
    FAILS(gw_sharding_add_table(sharding, "t", GW_FLOAT32, 4, 4, NULL, NULL), GW_ERROR_UNSUPPORTED,
          "\"t\"", "not offloaded");
    RELEASE(sharding);
}
