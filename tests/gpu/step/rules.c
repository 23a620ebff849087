/* The scenarios of tests/rules, on GPUs. */
#include "tests/gpu/transport/ways.h"
#include "tests/rules/scenarios.h"

static setting on_card(const test_way *way, division how, bool offloads_state) {
    return (setting){.group = way->group,
                     .division = how,
                     .on_gpu = true,
                     .offloads_state = offloads_state,
                     .has_tf32 = !gpu_controls(),
                     .card = way->card,
                     .stream = way->stream.handle};
}

static setting in_copies(const test_way *way) {
    setting where = on_card(way, SCATTERED, false);
    where.copy_ranks = way->self->ranks == 4 ? 2 : 1;
    return where;
}

static setting with_shards_on_host(const test_way *way) {
    setting where = on_card(way, SCATTERED, false);
    where.offloads_shards = true;
    return where;
}

RANK_TEST(packed_state_has_the_bits_of_the_host, .ranks = {1}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    for (int i = 0; i < 2 * PACKED_RULES; i++) {
        course plan = packed_course(packed_rule_number(i / 2));
        plan.is_unchecked = i % 2;
        plan.gradients = i % 2 ? wild_slope : NULL;
        const setting settings[] = {on_card(&way, GIVEN, false), on_card(&way, GIVEN, true)};
        packed_agrees(plan, i < 2 ? 2 : 1, settings); /* offloading is the same for all rules */
    }
    RELEASE(way.group);
}

static void divide_packed_state(const test_way *way) {
    course plan = packed_course(packed_rule_number(way->nccl ? 0 : 2));
    plan.max_norm = 50;
    plan.loss_scale = 8;
    packed_agrees(plan, SETTINGS(on_card(way, SLICED, false),
                                 on_card(way, way->nccl ? SLICED : SCATTERED, true),
                                 on_card(way, SCATTERED, false), in_copies(way),
                                 with_shards_on_host(way)));
}

RANK_TEST(packed_state_has_those_bits_however_it_is_divided, .ranks = {3}, .shm_only = true) {
    each_way(self, divide_packed_state);
}

RANK_TEST(a_skipped_step_changes_no_packed_byte, .ranks = {2}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    for (int offload = 0; offload < 2; offload++) {
        packed_skips(on_card(&way, GIVEN, offload));
        packed_skips(on_card(&way, SCATTERED, offload));
    }
    RELEASE(way.group);
}

RANK_TEST(packed_state_moves_between_gpus_and_hosts_and_to_other_bits, .ranks = {3},
          .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    packed_relay(self, LEGS({3, .setting = on_card(&way, SLICED, false)},
                            {2, .setting.division = SCATTERED},
                            {3, .setting = on_card(&way, SCATTERED, false)},
                            {2, .setting = on_card(&way, SCATTERED, false), .has_32_bits = true},
                            {3, .setting = on_card(&way, SCATTERED, true)},
                            {2, .setting = on_card(&way, SLICED, true), .has_32_bits = true},
                            {2, .setting = on_card(&way, SCATTERED, false)},
                            {1, .setting = on_card(&way, GIVEN, false), .has_32_bits = true},
                            {1, .setting = on_card(&way, GIVEN, false)}));
    RELEASE(way.group);
}

RANK_TEST(muon_matches_the_reference_for_every_shape_and_option, .ranks = {1}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    muon_takes_every_shape(on_card(&way, GIVEN, false));
    RELEASE(way.group);
}

static void divide_muon(const test_way *way) {
    const setting settings[] = {on_card(way, REDUCED, !way->nccl),
                                on_card(way, SLICED, false),
                                on_card(way, way->nccl ? SLICED : SCATTERED, true),
                                on_card(way, SCATTERED, false),
                                in_copies(way),
                                with_shards_on_host(way)};
    /* Three ranks split matrices unevenly, and four make two copies of two shards. */
    for (int i = 0; i < COUNT(settings); i++) {
        expect_note("setting %d, NCCL %d", i, way->nccl);
        if ((way->self->ranks == 4) == (settings[i].copy_ranks != 0) &&
            (!settings[i].offloads_shards || gpu_is_simulated("count on a BLAS on the host")))
            muon_trains_a_model(settings[i]);
    }
}

RANK_TEST(muon_matches_the_reference_however_a_model_is_divided, .ranks = {3, 4},
          .shm_only = true) {
    each_way(self, divide_muon);
}

RANK_TEST(muon_resumes_on_other_ranks, .ranks = {3}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    muon_relay(self, LEGS({3, .setting = on_card(&way, SLICED, false)},
                          {2, .setting = on_card(&way, SCATTERED, true)},
                          {1, .setting = on_card(&way, GIVEN, false)},
                          {3, .setting = on_card(&way, SCATTERED, false)}));
    RELEASE(way.group);
}

RANK_TEST(a_background_save_holds_what_the_gpu_had_at_the_call, .ranks = {2}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    save_while_training(self, on_card(&way, REDUCED, false));
    save_while_training(self, on_card(&way, SCATTERED, false));
    save_while_training(self, on_card(&way, SLICED, true));
    RELEASE(way.group);
}

RANK_TEST(a_gpu_loads_other_types_and_new_rows, .ranks = {2}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    const leg sliced = {2, on_card(&way, SLICED, false), true},
              scattered = {2, on_card(&way, SCATTERED, false), true},
              packed = {2, on_card(&way, SCATTERED, false), false};
    load_other_types(self, sliced, scattered);
    load_into_new_rows(self, scattered, scattered);
    load_into_new_rows(self, packed, packed);
    RELEASE(way.group);
}
