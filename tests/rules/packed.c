/* 8-bit state on the host: its size, and that its bits do not depend on who computes them. */
#include "tests/rules/scenarios.h"

#include <stdlib.h>

RANK_TEST(only_what_is_worth_it_is_packed, .ranks = {1}, .shm_only = true) {
    const course plan = {
        TENSORS({GW_BFLOAT16, SHAPE(4096)}, {GW_FLOAT16, SHAPE(512, 8), .layout = GW_SPARSE},
                {GW_FLOAT32, SHAPE(600, 7)}, {GW_BFLOAT16, SHAPE(4095)},
                {GW_FLOAT32, SHAPE(600, 7), .layout = GW_SPARSE}, {GW_FLOAT64, SHAPE(5000)}),
        .rules = {packed_rule(GW_ADAMW, 0.01)}};
    static const int32_t wanted[] = {8, 8, 8, 32, 32, 64};
    course full = plan;
    full.rules[0].state_bits = 0;
    pupil small = pupil_create((setting){.group = self->world}, plan),
          large = pupil_create((setting){.group = self->world}, full);
    pupil_train(&small, 1, 3);
    pupil_train(&large, 1, 3);
    for (int i = 0; i < plan.count; i++) {
        int32_t bits;
        OK(gw_optimizer_state_bits(small.optimizer, i, &bits));
        EXPECT_EQUAL(bits, wanted[i]);
        OK(gw_optimizer_state_bits(large.optimizer, i, &bits));
        EXPECT_EQUAL(bits, wanted[i] == 64 ? 64 : 32);
        if (wanted[i] != 8)
            EXPECT_BITS(plan.forms[i].dtype, tensor_data(small.plain[i]),
                        tensor_data(large.plain[i]), form_elements(&plan.forms[i]));
    }
    gw_tensor *packed = optimizer_state(small.optimizer, 0, "packed");
    const gw_tensor_info info = tensor_info(packed);
    EXPECT((double)info.elements * (double)dtype_bytes(info.dtype) <= 3.25 * 4096);
    RELEASE(packed);
    pupil_free(&small);
    pupil_free(&large);
}

/* False if this CPU lacks the instruction set. */
static bool open_context(test_rank *self, const char *isa, int threads, gw_context **context,
                         gw_group **group) {
    setenv("GRADWIRE_ISA", isa, 1);
    self->options.threads = threads;
    const gw_status status = gw_context_create(&self->options, context);
    if (status != GW_OK) {
        FAILS(status, GW_ERROR_ARGUMENT, "this CPU cannot run");
        return false;
    }
    OK(gw_context_world(*context, group));
    return true;
}

static void compare_contexts(test_rank *self, course plan, int threads) {
    static const char *const sets[] = {"scalar", "avx2", "avx512", "neon"};
    gw_context *plain, *context;
    gw_group *world, *group;
    EXPECT(open_context(self, "scalar", 1, &plain, &world));
    pupil wanted = pupil_create((setting){.group = world}, plan);
    pupil_train(&wanted, 1, 3);
    for (int i = threads == 1; i < COUNT(sets); i++) {
        expect_note("rule %d on %s", plan.rules[0].rule, sets[i]);
        if (!open_context(self, sets[i], threads, &context, &group))
            continue;
        pupil got = pupil_create((setting){.group = group}, plan);
        pupil_train(&got, 1, 3);
        pupil_expect_same(&got, &wanted);
        pupil_free(&got);
        RELEASE(group, context);
    }
    pupil_free(&wanted);
    RELEASE(world, plain);
}

RANK_TEST(every_instruction_set_gives_the_same_bits, .ranks = {1}, .shm_only = true,
          .unjoined = true) {
    for (int i = 0; i < 2 * PACKED_RULES; i++) {
        course plan = packed_course(packed_rule_number(i / 2));
        plan.is_unchecked = i % 2;
        plan.gradients = i % 2 ? wild_slope : NULL;
        compare_contexts(self, plan, 1);
    }
}

RANK_TEST(threads_do_not_change_the_bits, .ranks = {1}, .shm_only = true, .unjoined = true) {
    compare_contexts(self,
                     (course){TENSORS({GW_FLOAT32, SHAPE(4099)}, {GW_BFLOAT16, SHAPE(300007)},
                                      {GW_FLOAT32, SHAPE(15001, 19), .layout = GW_SPARSE}),
                              .rules = {packed_rule(GW_ADAMW, 0.01)}},
                     3);
}

RANK_TEST(ranks_and_shards_do_not_change_the_bits, .ranks = {2, 3, 4}) {
    /* The jobs share the rules between them. */
    for (int i = (self->ranks - 2) * 2 + (self->wire != WIRE_SHM); i < PACKED_RULES; i += 6) {
        course plan = packed_course(packed_rule_number(i));
        plan.max_norm = 50;
        plan.loss_scale = 8;
        packed_agrees(plan, SETTINGS({.group = self->world, .division = REDUCED},
                                     {.group = self->world, .division = SLICED},
                                     {.group = self->world, .division = SCATTERED},
                                     {.group = self->world,
                                      .division = SCATTERED,
                                      .copy_ranks = self->ranks == 4 ? 2 : 1}));
    }
}

RANK_TEST(a_skipped_step_changes_no_byte, .ranks = {2}) {
    for (division each = GIVEN; each <= SCATTERED; each++)
        packed_skips((setting){.group = self->world, .division = each});
}

RANK_TEST(a_checkpoint_resumes_on_other_ranks_and_with_other_bits, .ranks = {3}) {
    packed_relay(self, LEGS({3, .setting.division = SLICED}, {2, .setting.division = SCATTERED},
                            {3, .setting.division = SCATTERED}, {1, .setting.division = GIVEN},
                            {3, .setting.division = SCATTERED, .has_32_bits = true},
                            {2, .setting.division = SLICED},
                            {2, .setting.division = REDUCED, .has_32_bits = true},
                            {3, .setting.division = SCATTERED},
                            {2, .setting.division = SLICED, .has_32_bits = true},
                            {1, .setting.division = GIVEN}));
}
