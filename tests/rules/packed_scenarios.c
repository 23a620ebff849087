/* Scenarios in which 8-bit state has the same bits wherever it lies. */
#include "tests/rules/scenarios.h"

#include <math.h>

gw_rule_options packed_rule_number(int number) {
    static const gw_rule rules[PACKED_RULES] = {GW_ADAMW, GW_ADAM, GW_ADAMW, GW_SPARSE_ADAM,
                                                GW_SGD,   GW_SGD,  GW_LION};
    gw_rule_options rule = packed_rule(rules[number], 0.003);
    rule.maximize = number == 2;
    rule.momentum = number == 4 ? 0.9 : 0; /* with none, only masters are left to pack */
    rule.nesterov = number == 4;
    rule.weight_decay = rule.rule == GW_SPARSE_ADAM ? 0 : 0.05;
    return rule;
}

course packed_course(gw_rule_options rule) {
    return (course){TENSORS({GW_BFLOAT16, SHAPE(4999)}, {GW_FLOAT32, SHAPE(4096), .rests = true},
                            {GW_FLOAT16, SHAPE(67, 63), .strides = {1, 67}},
                            {GW_BFLOAT16, SHAPE(33)},
                            {GW_BFLOAT16, SHAPE(513, 8), .layout = GW_SPARSE},
                            {GW_FLOAT16, SHAPE(217, 19), .layout = GW_SPARSE},
                            {GW_FLOAT32, SHAPE(65, 64), .layout = GW_SPARSE},
                            {GW_BFLOAT16, SHAPE(43, 100), .layout = GW_SPARSE}),
                    .rules = {rule}};
}

double wild_slope(uint64_t seed, int step, int64_t at) {
    static const double wild[] = {NAN,      -NAN,     INFINITY, -INFINITY, 0x1p-130, -0x1p-149,
                                  0x1p-24,  0x1p-63,  0x1p15,   -0x1p63,   0x1p70,   0x1p127,
                                  -0x1p127, 0x1p-120, 0,        -0.0};
    /* Some blocks are all wild, some have one kind only, and some have a few such values. */
    const uint64_t block = mix(seed, (uint64_t)at / 64), own = mix(block + step, (uint64_t)at);
    if (block % 4 == 0)
        return wild[block / 4 % COUNT(wild)];
    return block % 4 == 1 || own % 97 == 0 ? wild[(own >> 32) % COUNT(wild)]
                                           : noisy_slope(seed, step, at);
}

static void study(pupil *self, bool round_trips) {
    pupil_train(self, 1, 2);
    /* The first write drops residuals, and later ones keep them. A round trip must not forget. */
    for (int step = 3; step <= 5; step++) {
        if (round_trips && step != 4)
            pupil_take_state(self, self);
        pupil_mask(self);
        if (round_trips && step == 4)
            pupil_take_state(self, self);
        pupil_train(self, step, step);
    }
}

void packed_agrees(course plan, int count, const setting *settings) {
    gw_group *alone = group_of_one(settings[0].group);
    pupil whole = pupil_create((setting){.group = alone}, plan);
    study(&whole, false);
    for (int i = 0; i < count; i++) {
        expect_note("rule %d, setting %d", plan.rules[0].rule, i);
        pupil other = pupil_create(settings[i], plan);
        study(&other, true);
        pupil_expect_same(&other, &whole);
        pupil_free(&other);
    }
    pupil_free(&whole);
    RELEASE(alone);
}

static gw_tensor *packed_bytes(pupil *self, int index) {
    gw_tensor *view = optimizer_state(self->optimizer, index, "packed");
    const gw_tensor_info info = tensor_info(view);
    gw_tensor *copy = tensor_zeros(info.dtype, info.dimensions, info.shape);
    OK(gw_tensor_copy(view, copy, self->setting.stream));
    RELEASE(view);
    return copy;
}

/* The mask marks the headers, which a skipped step must not touch either. */
void packed_skips(setting where) {
    course plan = {TENSORS({GW_BFLOAT16, SHAPE(4999)}, {GW_FLOAT32, SHAPE(4100)},
                           {GW_FLOAT16, SHAPE(217, 19), .layout = GW_SPARSE}),
                   .rules = {packed_rule(GW_ADAMW, 0.01)}, .spoiled_step = 3};
    pupil self = pupil_create(where, plan);
    pupil_train(&self, 1, 1);
    pupil_mask(&self);
    pupil_train(&self, 2, 2);
    gw_tensor *before[6];
    for (int i = 0; i < COUNT(before); i++)
        before[i] = (i % 2 ? pupil_weights : packed_bytes)(&self, i / 2);
    pupil_train(&self, 3, 3);
    for (int i = 0; i < COUNT(before); i++) {
        gw_tensor *after = (i % 2 ? pupil_weights : packed_bytes)(&self, i / 2);
        const gw_tensor_info info = tensor_info(before[i]);
        EXPECT_BITS(info.dtype, tensor_data(after), info.data, info.elements);
        RELEASE(after, before[i]);
    }
    pupil_free(&self);
}

/* The nearest of at least four codes to an octave; for a master, of 2^15. */
static void expect_close_state(pupil *got, pupil *wanted) {
    for (int i = 0; i < got->course.count; i++)
        for (int name = 0; name < STATE_NAMES; name++) {
            gw_tensor *mine = pupil_state(got, i, state_names[name]),
                      *theirs = pupil_state(wanted, i, state_names[name]);
            for (int64_t at = 0; mine && at < form_elements(&got->course.forms[i]); at++) {
                const double value = tensor_get(theirs, at);
                EXPECT_NEAR(tensor_get(mine, at), value,
                            fabs(value) * (name ? 0.125 : 0x1p-15) + 0x1p-32);
            }
            RELEASE(mine, theirs);
        }
}

static void convert(pupil *self, course plan) {
    pupil converted = pupil_create(self->setting, plan);
    for (int i = 0; i < plan.count; i++)
        pupil_write(&converted, i, pupil_weights(self, i));
    pupil_take_state(&converted, self);
    if (plan.rules[0].state_bits == 8)
        expect_close_state(&converted, self);
    else
        pupil_expect_same(&converted, self);
    pupil_free(self);
    *self = converted;
}

static void expect_file_size(const test_path *folder, const course *plan) {
    double elements = 0;
    for (int i = 0; i < plan->count; i++)
        elements += (double)form_elements(&plan->forms[i]);
    /* With the weights: about 6.3 bytes each, or 13.5. */
    const double each = (double)folder_bytes(folder, "*.safetensors") / elements;
    EXPECT_THAT(plan->rules[0].state_bits == 8 ? each > 5 && each < 7 : each > 12, "%g bytes",
                each);
}

void packed_relay(test_rank *self, int count, const leg *legs) {
    const test_path folder = folder_create(self);
    gw_group *alone = group_of_one(self->world);
    course plan = packed_course(packed_rule(GW_ADAMW, 0.003));
    pupil unbroken = pupil_create((setting){.group = alone}, plan);
    for (int i = 0; i < count; i++) {
        expect_note("leg %d", i);
        plan.rules[0].state_bits = legs[i].has_32_bits ? 32 : 8;
        if (plan.rules[0].state_bits != unbroken.course.rules[0].state_bits)
            convert(&unbroken, plan);
        setting where = legs[i].setting;
        where.group = first_ranks(self, legs[i].ranks);
        if (!where.group) {
            pupil_mask(&unbroken);
            pupil_train(&unbroken, i + 1, i + 1);
            continue;
        }
        pupil resumed = pupil_create(where, plan);
        if (i) {
            /* The load must replace all of this, even the memory of a write. */
            pupil_train(&resumed, 98, 98);
            pupil_mask(&resumed);
            pupil_train(&resumed, 99, 99);
            OK(pupil_transfer(&resumed, &folder, false));
        }
        pupil_expect_same(&resumed, &unbroken);
        pupil_mask(&resumed);
        pupil_mask(&unbroken);
        pupil_train(&resumed, i + 1, i + 1);
        pupil_train(&unbroken, i + 1, i + 1);
        pupil_expect_same(&resumed, &unbroken);
        OK(pupil_transfer(&resumed, &folder, true));
        if (self->rank == 0)
            expect_file_size(&folder, &plan);
        pupil_free(&resumed);
        RELEASE(where.group);
    }
    pupil_free(&unbroken);
    RELEASE(alone);
    folder_remove(self, &folder);
}
