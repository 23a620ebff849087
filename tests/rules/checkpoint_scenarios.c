/* Checkpoints of a model that trains on, or that has changed its types or grown since. */
#include "tests/rules/scenarios.h"

enum { SAVED_STEPS = 2 };

void save_while_training(test_rank *self, setting where) {
    const course plan = {TENSORS({GW_BFLOAT16, SHAPE(70, 65)},
                                 {GW_FLOAT32, SHAPE(23, 6), .layout = GW_SPARSE},
                                 {GW_FLOAT32, SHAPE(50, 61), .strides = {1, 50}}),
                         .rules = {rule_of(GW_ADAMW, 0.01)}};
    const test_path folder = folder_create(self);
    gw_group *alone = group_of_one(self->world);
    pupil model = pupil_create(where, plan), whole = pupil_create((setting){.group = alone}, plan);
    gw_checkpoint *checkpoint = pupil_checkpoint(&model);
    for (int step = 1; step <= 2; step++) {
        gw_request *request;
        pupil_train(&whole, step, step);
        pupil_train(&model, step, step);
        OK(gw_checkpoint_save_in_background(checkpoint, folder.text, &request));
        pupil_train(&model, 5, 6);
        OK(gw_checkpoint_load(checkpoint, folder.text));
        OK(gw_request_wait(request, 0));
        pupil_expect_same(&model, &whole);
        RELEASE(request);
    }
    pupil_free(&model);
    pupil_free(&whole);
    RELEASE(checkpoint, alone);
    folder_remove(self, &folder);
}

/* Where the element with this row-major number lies. */
static int64_t place_of(const gw_tensor_info *info, int64_t at) {
    int64_t place = 0;
    for (int axis = info->dimensions - 1; axis >= 0; at /= info->shape[axis--])
        place += at % info->shape[axis] * info->strides[axis];
    return place;
}

/* Rounds all of `given` into the first rows of `target`, and releases it. Accepts null. */
static void carry(gw_tensor *given, gw_tensor *target) {
    if (given && target) {
        const gw_tensor_info from = tensor_info(given), to = tensor_info(target);
        for (int64_t at = 0; at < from.elements; at++)
            element_set(to.dtype, to.data, place_of(&to, at),
                        element_get(from.dtype, from.data, place_of(&from, at)));
    }
    RELEASE(given);
}

/* What a load of `saved` must make of `model`, which has not loaded yet. */
static pupil foresee(gw_group *alone, pupil *saved, pupil *model) {
    static const char *const names[] = {"master", "exp_avg", "exp_avg_sq", "sum"};
    pupil wanted = pupil_create((setting){.group = alone}, model->course);
    for (int i = 0; i < model->course.count; i++) {
        gw_tensor *weights = pupil_weights(model, i);
        carry(pupil_weights(saved, i), weights);
        pupil_write(&wanted, i, weights);
        for (int name = 0; name < COUNT(names); name++) {
            gw_tensor *state = pupil_state(&wanted, i, names[name]);
            carry(pupil_state(saved, i, names[name]), state);
            if (state)
                OK(gw_optimizer_set_state(wanted.optimizer, i, names[name], state));
            RELEASE(state);
        }
        OK(gw_optimizer_set_steps(wanted.optimizer, i, SAVED_STEPS));
    }
    return wanted;
}

static void load_changed(gw_group *alone, pupil *model, course before, const test_path *folder) {
    pupil saved = pupil_create((setting){.group = alone}, before);
    pupil_train(&saved, 1, SAVED_STEPS);
    pupil_train(model, 7, 7); /* so that all its state must be replaced */
    gw_checkpoint *checkpoint = pupil_checkpoint(model);
    pupil wanted = foresee(alone, &saved, model);
    if (before.forms[0].shape[0] != model->course.forms[0].shape[0]) {
        FAILS(gw_checkpoint_load(checkpoint, folder->text), GW_ERROR_MISMATCH, "\"tensor 0\"");
        OK(gw_checkpoint_allow_new_rows(checkpoint));
    }
    OK(gw_checkpoint_load(checkpoint, folder->text));
    pupil_expect_same(model, &wanted);
    pupil_train(model, SAVED_STEPS + 1, SAVED_STEPS + 2);
    pupil_train(&wanted, SAVED_STEPS + 1, SAVED_STEPS + 2);
    pupil_expect_same(model, &wanted);
    RELEASE(checkpoint);
    pupil_free(&saved);
    pupil_free(&wanted);
}

static void move(test_rank *self, leg from, course before, leg to, course after) {
    const test_path folder = folder_create(self);
    gw_group *alone = group_of_one(self->world);
    from.setting.group = first_ranks(self, from.ranks);
    if (from.setting.group) {
        pupil model = pupil_create(from.setting, before);
        pupil_train(&model, 1, SAVED_STEPS);
        OK(pupil_transfer(&model, &folder, true));
        pupil_free(&model);
    }
    to.setting.group = first_ranks(self, to.ranks);
    if (to.setting.group) {
        pupil model = pupil_create(to.setting, after);
        load_changed(alone, &model, before, &folder);
        pupil_free(&model);
    }
    RELEASE(alone, from.setting.group, to.setting.group);
    folder_remove(self, &folder);
}

static gw_rule_options adam_of(leg own) {
    return (own.has_32_bits ? rule_of : packed_rule)(GW_ADAMW, 0.01);
}

/* One tensor for each pair of types. 8-bit state must be on the side that loads. */
void load_other_types(test_rank *self, leg from, leg to) {
    course before = {.rules = {adam_of(from)}}, after = {.rules = {adam_of(to)}};
    for (gw_dtype old = GW_FLOAT64; old <= GW_BFLOAT16; old++)
        for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BFLOAT16; dtype++) {
            if (old == dtype)
                continue;
            form own = {old, SHAPE(41, 27), .layout = before.count % 2 ? GW_SPARSE : GW_DENSE};
            before.forms[before.count++] = own;
            own.dtype = dtype;
            after.forms[after.count++] = own;
        }
    expect_note("types, from division %d to %d", from.setting.division, to.setting.division);
    move(self, from, before, to, after);
}

static course grown(course plan) {
    for (form *own = plan.forms; own < plan.forms + plan.count; own++) {
        own->shape[0] += own->shape[0] / 2 + 5;
        if (own->strides[0])
            own->strides[1] = own->shape[0];
    }
    return plan;
}

void load_into_new_rows(test_rank *self, leg from, leg to) {
    /* Blocks of 8-bit state follow the memory format, so it cannot grow by columns. */
    course before = {TENSORS({GW_FLOAT32, SHAPE(23, 6), .layout = GW_SPARSE, .group = 1},
                             {GW_BFLOAT16, SHAPE(61, 70), .layout = GW_SPARSE, .group = 1},
                             {GW_FLOAT32, SHAPE(1, 3), .layout = GW_SPARSE, .group = 1},
                             {GW_FLOAT32, SHAPE(67, 45)}, {GW_FLOAT16, SHAPE(64, 64)},
                             {GW_FLOAT32, SHAPE(10)},
                             {GW_FLOAT32, SHAPE(50, 61), .strides = {1, 50}}),
                     .rules = {adam_of(from), adam_of(from)}};
    before.count -= !from.has_32_bits;
    course after = grown(before);
    after.rules[0] = after.rules[1] = adam_of(to);
    expect_note("rows, from division %d on %d ranks to %d on %d", from.setting.division, from.ranks,
                to.setting.division, to.ranks);
    move(self, from, before, to, after);
    if (!from.has_32_bits || !to.has_32_bits)
        return;
    for (int i = 0; i < 2; i++) {
        before.rules[i] = rule_of(i ? GW_ROWWISE_ADAGRAD : GW_ADAGRAD, 0.01);
        before.rules[i].initial_accumulator = 0.25;
    }
    move(self, from, before, to, grown(before));
}
