/* What 8-bit state and Muon refuse, and how they say so. */
#include "tests/rules/scenarios.h"

#include <stdlib.h>

#define ALONE .ranks = {1}, .shm_only = true

/* What adding a group of one parameter, "odd", comes to. */
static gw_status adding(test_rank *self, form own, gw_rule_options rule) {
    gw_tensor *weights = form_tensor(&own);
    gw_parameters *list;
    gw_optimizer *optimizer;
    OK(gw_parameters_create(self->world, &list));
    OK(gw_parameters_add(list, "odd", weights, own.layout, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_optimizer_create(list, NULL, &optimizer));
    const gw_status status = gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL);
    RELEASE(optimizer, list, weights);
    return status;
}

static const form MATRIX = {GW_BFLOAT16, SHAPE(80, 64)};

RANK_TEST(state_has_8_or_32_bits_and_only_under_some_rules, ALONE) {
    static const int32_t bad[] = {-8, 1, 4, 16, 64};
    gw_rule_options rule = rule_of(GW_ADAMW, 0.1);
    for (int i = 0; i < COUNT(bad); i++) {
        rule.state_bits = bad[i];
        FAILS(adding(self, MATRIX, rule), GW_ERROR_ARGUMENT, "state_bits", "8 or 32");
    }
    FAILS(adding(self, MATRIX, packed_rule(GW_ADAGRAD, 0.1)), GW_ERROR_ARGUMENT, "state_bits",
          "GW_ADAGRAD");
    FAILS(adding(self, MATRIX, packed_rule(GW_ROWWISE_ADAGRAD, 0.1)), GW_ERROR_ARGUMENT,
          "state_bits", "GW_ROWWISE_ADAGRAD");
    FAILS(adding(self, MATRIX, packed_rule(GW_MUON, 0.1)), GW_ERROR_ARGUMENT, "state_bits",
          "GW_MUON");
    rule = packed_rule(GW_ADAM, 0.1);
    rule.amsgrad = 1;
    FAILS(adding(self, MATRIX, rule), GW_ERROR_UNSUPPORTED, "amsgrad", "state_bits");
}

static pupil pupil_of(test_rank *self, form own, int bits) {
    course plan = {.count = 1, .forms = {own}, .rules = {rule_of(GW_ADAMW, 0.1)}};
    plan.rules[0].state_bits = bits;
    return pupil_create((setting){.group = self->world}, plan);
}

RANK_TEST(the_bits_cannot_change_later, ALONE) {
    for (int bits = 8; bits <= 32; bits += 24) {
        pupil model = pupil_of(self, MATRIX, bits);
        gw_rule_options rule = model.course.rules[0];
        OK(gw_optimizer_set_rule(model.optimizer, 0, &rule));
        rule.state_bits = 40 - bits;
        FAILS(gw_optimizer_set_rule(model.optimizer, 0, &rule), GW_ERROR_ARGUMENT, "state_bits",
              "group 0");
        pupil_free(&model);
    }
}

RANK_TEST(packed_state_is_copied_whole_and_never_viewed_by_name, ALONE) {
    pupil model = pupil_of(self, MATRIX, 8);
    gw_tensor *state,
        *wrong[] = {form_tensor(&MATRIX), form_tensor(&(form){GW_FLOAT32, SHAPE(80, 63)}),
                    form_tensor(&(form){GW_FLOAT32, SHAPE(80, 64), .strides = {1, 80}})};
    FAILS(gw_optimizer_state(model.optimizer, 0, "exp_avg", &state), GW_ERROR_ARGUMENT,
          "\"tensor 0\"", "get_state");
    for (int i = 0; i < COUNT(wrong); i++) {
        FAILS(gw_optimizer_set_state(model.optimizer, 0, "exp_avg", wrong[i]), GW_ERROR_ARGUMENT,
              "\"tensor 0\"", "exp_avg");
        RELEASE(wrong[i]);
    }
    pupil_free(&model);
}

RANK_TEST(packed_state_does_not_load_into_another_memory_layout, ALONE) {
    static const form others[] = {{GW_BFLOAT16, SHAPE(80, 64), .strides = {1, 80}},
                                  {GW_BFLOAT16, SHAPE(80, 64), .layout = GW_SPARSE}};
    const test_path folder = folder_create(self);
    pupil saved = pupil_of(self, MATRIX, 8);
    pupil_train(&saved, 1, 1);
    OK(pupil_transfer(&saved, &folder, true));
    for (int i = 0; i < 2 * COUNT(others); i++) {
        pupil model = pupil_of(self, others[i / 2], i % 2 ? 8 : 32),
              untouched = pupil_of(self, others[i / 2], i % 2 ? 8 : 32);
        FAILS(pupil_transfer(&model, &folder, false), GW_ERROR_MISMATCH, "\"tensor 0\"", "8-bit");
        pupil_expect_same(&model, &untouched);
        pupil_free(&model);
        pupil_free(&untouched);
    }
    pupil_free(&saved);
    folder_remove(self, &folder);
}

RANK_TEST(muon_takes_only_dense_matrices_that_are_in_one_piece, ALONE) {
    const gw_rule_options muon = rule_of(GW_MUON, 0.1);
    FAILS(adding(self, (form){GW_FLOAT32, SHAPE(9)}, muon), GW_ERROR_ARGUMENT, "\"odd\"",
          "matrices");
    FAILS(adding(self, (form){.dtype = GW_FLOAT32}, muon), GW_ERROR_ARGUMENT, "\"odd\"",
          "matrices");
    FAILS(adding(self, (form){GW_FLOAT32, SHAPE(9, 4), .layout = GW_SPARSE}, muon),
          GW_ERROR_UNSUPPORTED, "\"odd\"", "sparse");
    static const form interleaved[] = {{GW_FLOAT32, SHAPE(2, 3, 4), .strides = {1, 8, 2}},
                                       {GW_FLOAT32, SHAPE(2, 3, 4), .strides = {4, 8, 1}},
                                       {GW_FLOAT32, SHAPE(2, 3, 4, 5), .strides = {20, 40, 5, 1}}};
    for (int i = 0; i < COUNT(interleaved); i++)
        FAILS(adding(self, interleaved[i], muon), GW_ERROR_UNSUPPORTED, "\"odd\"", "one piece");
}

RANK_TEST(options_of_muon_are_checked, ALONE) {
    gw_rule_options rule = rule_of(GW_MUON, 0.1);
    rule.matrix_dimensions = 1;
    FAILS(adding(self, MATRIX, rule), GW_ERROR_ARGUMENT, "matrix_dimensions");
    rule = rule_of(GW_MUON, 0.1);
    rule.ns_steps = -1;
    FAILS(adding(self, MATRIX, rule), GW_ERROR_ARGUMENT, "ns_steps");
    rule = rule_of(GW_ADAMW, 0.1);
    rule.ns_steps = 5;
    FAILS(adding(self, MATRIX, rule), GW_ERROR_ARGUMENT, "ns_steps", "GW_ADAMW");
}

RANK_TEST(a_missing_blas_is_named, ALONE) {
    setenv("GRADWIRE_BLAS_LIBRARY", "/nonexistent/libblas.so", 1);
    FAILS(adding(self, MATRIX, rule_of(GW_MUON, 0.1)), GW_ERROR_UNAVAILABLE, "BLAS",
          "/nonexistent/libblas.so", "libopenblas0");
    OK(adding(self, MATRIX, rule_of(GW_ADAMW, 0.1)));
}

RANK_TEST(a_library_that_is_no_blas_is_named, ALONE) {
    setenv("GRADWIRE_BLAS_LIBRARY", "libm.so.6", 1);
    FAILS(adding(self, MATRIX, rule_of(GW_MUON, 0.1)), GW_ERROR_UNAVAILABLE, "BLAS", "sgemm_");
}
