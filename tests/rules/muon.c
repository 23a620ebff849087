/* Muon on the host. */
#include "tests/rules/scenarios.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

RANK_TEST(every_shape_and_option_matches_the_reference, .ranks = {1, 3}, .shm_only = true) {
    muon_takes_every_shape((setting){.group = self->world});
    muon_takes_every_shape((setting){.group = self->world, .division = SCATTERED});
}

RANK_TEST(a_gram_matrix_may_span_several_panels, .ranks = {1}, .shm_only = true) {
    course plan = {TENSORS({GW_FLOAT32, SHAPE(259, 270)}, {GW_FLOAT64, SHAPE(280, 275)}),
                   .rules = {rule_of(GW_MUON, 0.5)}};
    plan.rules[0].ns_steps = 2;
    muon_follows((setting){.group = self->world}, plan, 1);
}

static double nothing(uint64_t seed, int step, int64_t at) {
    (void)seed, (void)step, (void)at;
    return 0;
}

RANK_TEST(a_gradient_of_zeros_leaves_only_the_decay, .ranks = {1}, .shm_only = true) {
    muon_follows((setting){.group = self->world},
                 (course){TENSORS({GW_FLOAT32, SHAPE(9, 5)}), .rules = {rule_of(GW_MUON, 0.5)},
                          .gradients = nothing},
                 2);
}

static int settings_of(test_rank *self, setting *settings) {
    int count = 0;
    for (division each = GIVEN; each <= SCATTERED; each++)
        settings[count++] = (setting){.group = self->world, .division = each};
    if (self->ranks % 2 == 0)
        settings[count++] =
            (setting){.group = self->world, .division = SCATTERED, .copy_ranks = self->ranks / 2};
    return count;
}

RANK_TEST(a_model_matches_the_reference_however_it_is_divided, .ranks = {2, 3, 4}) {
    setting settings[5];
    for (int i = 0, count = settings_of(self, settings); i < count; i++) {
        expect_note("setting %d", i);
        muon_trains_a_model(settings[i]);
    }
}

RANK_TEST(a_checkpoint_resumes_on_other_ranks, .ranks = {3}) {
    muon_relay(self, LEGS({3, .setting.division = SLICED}, {2, .setting.division = SCATTERED},
                          {1, .setting.division = GIVEN}, {3, .setting.division = SCATTERED},
                          {2, .setting.division = REDUCED}));
}

static double cost_of(double side, double length) {
    return 5 * side * side * (2 * length + side);
}

RANK_TEST(each_matrix_is_computed_once_a_step_and_ranks_share_the_work, .ranks = {3, 4}) {
    setenv("GRADWIRE_BLAS_LIBRARY", BLAS_DOUBLE_PATH, 1);
    double *counted = dlsym(dlopen(BLAS_DOUBLE_PATH, RTLD_NOW), "multiplications");
    EXPECT(counted);
    /* Dealt out in this order, the large ones would all fall to one or two ranks. */
    course plan = {.count = 13, .rules = {rule_of(GW_MUON, 0.5)}};
    for (int i = 0; i < 12; i++)
        plan.forms[i] =
            i % self->ranks ? (form){GW_FLOAT32, SHAPE(8, 20)} : (form){GW_FLOAT32, SHAPE(100, 40)};
    plan.forms[12] = (form){GW_FLOAT32, SHAPE(12, 30, 50)};
    const int large = 12 / self->ranks;
    const double total =
        large * cost_of(40, 100) + (12 - large) * cost_of(8, 20) + 12 * cost_of(30, 50);
    setting settings[5];
    for (int i = 0, count = settings_of(self, settings); i < count; i++) {
        expect_note("setting %d", i);
        pupil model = pupil_create(settings[i], plan);
        *counted = 0;
        pupil_train(&model, 1, 1);
        double all[MOST_RANKS], sum = 0, least = INFINITY;
        rank_exchange(self, counted, sizeof *counted, all);
        for (int rank = 0; rank < self->ranks; rank++) {
            sum += all[rank];
            least = fmin(least, all[rank]);
        }
        EXPECT_EQUAL(sum, total);
        EXPECT(*counted - least <= cost_of(40, 100));
        pupil_free(&model);
    }
}
