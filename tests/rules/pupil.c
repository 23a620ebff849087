#include "tests/rules/pupil.h"

#include "tests/support/sharded.h"

#include <stdio.h>

const char *const state_names[STATE_NAMES] = {"master", "exp_avg", "exp_avg_sq", "max_exp_avg_sq",
                                              "momentum_buffer"};

gw_group *group_of_one(gw_group *group) {
    int32_t rank;
    gw_group *alone;
    OK(gw_group_rank(group, &rank));
    OK(gw_group_split(group, rank, 0, &alone));
    return alone;
}

/* ---- Tensors ---- */

static void release_memory(void *memory) {
    RELEASE(memory);
}

static gw_tensor *tensor_on(gw_device device, int card, gw_dtype dtype, int dimensions,
                            const int64_t *shape, const int64_t *strides) {
    int64_t elements = 1;
    for (int i = 0; i < dimensions; i++)
        elements *= shape[i];
    gw_tensor *memory, *view;
    OK(gw_tensor_create_on(device, card, GW_DENSE, dtype, 1, &elements, &memory));
    const gw_wrap_options options = {sizeof options, device, card, 0, release_memory, memory};
    OK(gw_tensor_wrap(tensor_data(memory), dtype, dimensions, shape, strides, &options, &view));
    return view;
}

static const int64_t *strides_of(const form *self) {
    return self->strides[0] ? self->strides : NULL;
}

gw_tensor *form_tensor(const form *self) {
    return tensor_on(GW_DEVICE_CPU, 0, self->dtype, self->dimensions, self->shape,
                     strides_of(self));
}

static gw_tensor *copy_to(const pupil *self, gw_device device, gw_tensor *tensor) {
    const gw_tensor_info info = tensor_info(tensor);
    gw_tensor *copy = tensor_on(device, device == GW_DEVICE_CPU ? 0 : self->setting.card,
                                info.dtype, info.dimensions, info.shape, info.strides);
    OK(gw_tensor_copy(tensor, copy, self->setting.stream));
    return copy;
}

/* An offloaded sharding takes no tables, so they stay on the host. */
static gw_device device_of(const pupil *self, gw_layout layout) {
    return self->setting.on_gpu && !(layout == GW_SPARSE && self->setting.offloads_shards)
               ? GW_DEVICE_CUDA
               : GW_DEVICE_CPU;
}

/* Takes over a host tensor. */
static gw_tensor *placed(const pupil *self, gw_layout layout, gw_tensor *tensor) {
    if (device_of(self, layout) == GW_DEVICE_CPU)
        return tensor;
    gw_tensor *copy = copy_to(self, GW_DEVICE_CUDA, tensor);
    RELEASE(tensor);
    return copy;
}

/* ---- Making one ---- */

static bool is_sharded(const pupil *self, int index) {
    return self->setting.division == SCATTERED && !self->course.forms[index].is_local;
}

static void add_unit(pupil *self, int index) {
    const form *own = &self->course.forms[index];
    const bool is_table = own->layout == GW_SPARSE;
    gw_sharding **sharding = &self->shardings[is_table];
    if (!*sharding) {
        gw_sharding_options options = sharding_defaults();
        options.device = device_of(self, own->layout);
        options.device_index = options.device == GW_DEVICE_CPU ? 0 : self->setting.card;
        options.ranks = is_table ? 0 : self->setting.copy_ranks;
        options.offload = !is_table && self->setting.offloads_shards;
        OK(gw_sharding_create(self->setting.group, &options, sharding));
    }
    if (is_table) {
        OK(gw_sharding_add_table(*sharding, "table", own->dtype, own->shape[0], own->shape[1],
                                 &self->units[index], NULL));
        return;
    }
    OK(gw_sharding_add_unit(*sharding, "unit", &self->units[index]));
    OK(gw_sharding_add_tensor(*sharding, own->dtype, own->dimensions, own->shape, strides_of(own),
                              NULL));
}

static gw_sharding *sharding_of(const pupil *self, int index) {
    return self->shardings[self->course.forms[index].layout == GW_SPARSE];
}

static void add_parameter(pupil *self, int index) {
    const form *own = &self->course.forms[index];
    char name[32];
    (void)snprintf(name, sizeof name, "tensor %d", index);
    gw_tensor *weights = form_tensor(own);
    void *data = tensor_data(weights);
    for (int64_t at = 0; at < form_elements(own); at++)
        element_set(own->dtype, data, form_offset(own, at),
                    course_weight(&self->course, index, at));
    if (is_sharded(self, index)) {
        pupil_write(self, index, weights);
        OK(gw_parameters_add_sharded(self->list, name, sharding_of(self, index), self->units[index],
                                     own->layout, NULL));
        return;
    }
    self->plain[index] = placed(self, own->layout, weights);
    OK((own->is_local ? gw_parameters_add_local : gw_parameters_add)(
        self->list, name, self->plain[index], own->layout, NULL));
}

static void add_accumulator(pupil *self, bool of_tables) {
    int32_t indices[MOST_FORMS], count = 0;
    for (int i = 0; i < self->course.count; i++)
        if (is_sharded(self, i) && sharding_of(self, i) == self->shardings[of_tables])
            indices[count++] = i;
    if (count)
        OK(gw_accumulator_create(self->list, count, indices, &self->accumulators[of_tables]));
}

static void add_optimizer(pupil *self) {
    const course *plan = &self->course;
    gw_optimizer_options options = optimizer_defaults();
    options.shard = self->setting.division >= SLICED;
    options.offload = self->setting.offloads_state;
    options.max_gradient_norm = plan->max_norm;
    options.loss_scale = plan->loss_scale ? plan->loss_scale : 1;
    options.finite_check = plan->is_unchecked ? GW_CHECK_NEVER : GW_CHECK_ALWAYS;
    OK(gw_optimizer_create(self->list, &options, &self->optimizer));
    for (int group = 0; group < COUNT(plan->rules) && plan->rules[group].size; group++) {
        int32_t indices[MOST_FORMS], count = 0;
        for (int i = 0; i < plan->count; i++)
            if (plan->forms[i].group == group)
                indices[count++] = i;
        OK(gw_optimizer_add_group(self->optimizer, &plan->rules[group], count, indices, NULL));
    }
}

pupil pupil_create(setting where, course plan) {
    pupil self = {.course = plan, .setting = where};
    if (!where.on_gpu)
        self.setting.stream = GW_STREAM_NONE;
    OK(gw_group_rank(where.group, &self.rank));
    OK(gw_group_size(where.group, &self.ranks));
    for (int i = 0; i < plan.count; i++)
        if (is_sharded(&self, i))
            add_unit(&self, i);
    for (int i = 0; i < 2; i++)
        if (self.shardings[i])
            OK(gw_sharding_commit(self.shardings[i]));
    OK(gw_parameters_create(where.group, &self.list));
    for (int i = 0; i < plan.count; i++)
        add_parameter(&self, i);
    OK(gw_parameters_commit(self.list));
    if (where.division == REDUCED || where.division == SLICED)
        OK(gw_reducer_create(self.list, NULL, &self.reducer));
    for (int i = 0; i < 2; i++)
        add_accumulator(&self, i);
    add_optimizer(&self);
    return self;
}

void pupil_free(pupil *self) {
    RELEASE(self->optimizer, self->reducer, self->accumulators[0], self->accumulators[1],
            self->list, self->shardings[0], self->shardings[1]);
    release_all(self->course.count, (void *const *)self->plain);
}

/* ---- Steps ---- */

static gw_tensor *sparse_gradient(const pupil *self, int index, int step, double factor) {
    const form *own = &self->course.forms[index];
    const int64_t width = own->shape[1];
    int64_t rows = 0;
    for (int64_t row = 0; row < own->shape[0]; row++)
        rows += course_touches(&self->course, index, step, row);
    gw_tensor *ids = tensor_zeros(GW_INT64, INTS(rows)),
              *values = tensor_zeros(own->dtype, INTS(rows, width)), *gradient;
    int64_t *id = tensor_data(ids), done = 0;
    void *data = tensor_data(values);
    for (int64_t row = 0; row < own->shape[0]; row++) {
        if (!course_touches(&self->course, index, step, row))
            continue;
        *id++ = row;
        for (int64_t at = row * width; at < (row + 1) * width; at++)
            element_set(own->dtype, data, done++,
                        factor * course_gradient(&self->course, index, self->rank, step, at));
    }
    ids = placed(self, GW_SPARSE, ids);
    values = placed(self, GW_SPARSE, values);
    const gw_tensor_info info = tensor_info(values);
    OK(gw_tensor_create_on(info.device, info.device_index, GW_SPARSE, own->dtype, 2, own->shape,
                           &gradient));
    OK(gw_tensor_set_rows(gradient, ids, values));
    RELEASE(ids, values);
    return gradient;
}

static gw_tensor *gradient_of(const pupil *self, int index, int step, double factor) {
    const form *own = &self->course.forms[index];
    if (!course_has_gradient(&self->course, index, step))
        return NULL;
    factor *= self->course.loss_scale ? self->course.loss_scale : 1;
    if (own->layout == GW_SPARSE)
        return sparse_gradient(self, index, step, factor);
    gw_tensor *gradient = form_tensor(own);
    void *data = tensor_data(gradient);
    for (int64_t at = 0, elements = form_elements(own); at < elements; at++)
        element_set(own->dtype, data, form_offset(own, at),
                    factor * course_gradient(&self->course, index, self->rank, step, at));
    return placed(self, GW_DENSE, gradient);
}

/* The passes give 2 and -1 times the gradient, as multiples of the ranks: averages are exact. */
static void make_pass(pupil *self, int step, int pass, gw_tensor **held) {
    const gw_stream stream = self->setting.stream;
    for (int32_t i = 0; i < self->course.count; i++) {
        const form *own = &self->course.forms[i];
        if (self->setting.division == GIVEN || own->is_local) {
            if (!pass)
                continue;
            held[i] = gradient_of(self, i, step, 1);
            OK(gw_parameters_set_gradients(self->list, 1, &i, &held[i]));
        } else if ((step + i + pass) % self->ranks == self->rank &&
                   (held[i] = gradient_of(self, i, step, (pass ? -1 : 2) * self->ranks))) {
            OK(self->reducer
                   ? (pass ? gw_reducer_submit : gw_reducer_accumulate)(self->reducer, 1, &i,
                                                                        &held[i], stream)
                   : gw_accumulator_add(self->accumulators[own->layout == GW_SPARSE], i, held[i]));
        }
    }
    for (int i = 0; i < 2; i++)
        if (self->accumulators[i])
            OK(gw_accumulator_end_pass(self->accumulators[i], stream));
}

static void take_step(pupil *self, int step) {
    const gw_stream stream = self->setting.stream;
    gw_tensor *held[2][MOST_FORMS] = {0};
    for (int pass = 0; pass < 2; pass++)
        make_pass(self, step, pass, held[pass]);
    if (self->reducer)
        OK(gw_reducer_finish(self->reducer, stream, NULL));
    for (int i = 0; i < 2; i++)
        if (self->accumulators[i])
            OK(gw_accumulator_finish(self->accumulators[i], stream));
    OK(gw_optimizer_step(self->optimizer, stream, NULL));
    EXPECT_EQUAL(optimizer_report(self->optimizer).skipped, step == self->course.spoiled_step);
    for (int32_t i = 0; i < self->course.count; i++) {
        if (is_sharded(self, i))
            OK(gw_accumulator_clear(self->accumulators[self->course.forms[i].layout == GW_SPARSE],
                                    1, &i));
        RELEASE(held[0][i], held[1][i]);
    }
}

void pupil_train(pupil *self, int first, int last) {
    for (int step = first; step <= last; step++)
        take_step(self, step);
}

/* ---- Reading and writing ---- */

static gw_tensor *gather(pupil *self, int index) {
    gw_tensor *weights = self->plain[index];
    if (weights) {
        OK(gw_retain(weights));
        return weights;
    }
    OK(gw_sharding_gather(sharding_of(self, index), self->units[index], self->setting.stream));
    OK(gw_sharding_weights(sharding_of(self, index), self->units[index], &weights));
    return weights;
}

static void drop(pupil *self, int index, gw_tensor *weights) {
    RELEASE(weights);
    if (!self->plain[index])
        OK(gw_sharding_drop(sharding_of(self, index), self->units[index], self->setting.stream));
}

gw_tensor *pupil_weights(pupil *self, int index) {
    gw_tensor *weights = gather(self, index), *copy = copy_to(self, GW_DEVICE_CPU, weights);
    drop(self, index, weights);
    return copy;
}

void pupil_write(pupil *self, int index, gw_tensor *values) {
    gw_tensor *weights = gather(self, index);
    OK(gw_tensor_copy(values, weights, self->setting.stream));
    if (!self->plain[index])
        OK(gw_sharding_commit_writes(sharding_of(self, index), 1, &self->units[index], 0,
                                     self->setting.stream));
    drop(self, index, weights);
    RELEASE(values);
}

void pupil_mask(pupil *self) {
    for (int i = 0; i < self->course.count; i++) {
        gw_tensor *weights = pupil_weights(self, i);
        const gw_tensor_info info = tensor_info(weights);
        for (int64_t at = 0; at < info.elements; at += 8)
            element_set(info.dtype, info.data, at, 0);
        pupil_write(self, i, weights);
    }
}

gw_tensor *pupil_state(pupil *self, int index, const char *name) {
    gw_tensor *state;
    const gw_status status = gw_optimizer_get_state(self->optimizer, index, name, &state);
    if (status == GW_OK)
        return state;
    FAILS(status, GW_ERROR_ARGUMENT, "has no state");
    return NULL;
}

static int64_t steps_of(const pupil *self, int index) {
    int64_t steps;
    OK(gw_optimizer_get_steps(self->optimizer, index, &steps));
    return steps;
}

void pupil_take_state(pupil *self, pupil *from) {
    for (int i = 0; i < self->course.count; i++) {
        for (int name = 0; name < STATE_NAMES; name++) {
            gw_tensor *state = pupil_state(from, i, state_names[name]);
            if (state)
                OK(gw_optimizer_set_state(self->optimizer, i, state_names[name], state));
            RELEASE(state);
        }
        OK(gw_optimizer_set_steps(self->optimizer, i, steps_of(from, i)));
    }
}

gw_checkpoint *pupil_checkpoint(const pupil *self) {
    gw_checkpoint *checkpoint;
    OK(gw_checkpoint_create(self->setting.group, &checkpoint));
    OK(gw_checkpoint_add_parameters(checkpoint, "", self->list));
    OK(gw_checkpoint_add_optimizer(checkpoint, "", self->optimizer));
    return checkpoint;
}

gw_status pupil_transfer(pupil *self, const test_path *folder, bool saving) {
    gw_checkpoint *checkpoint = pupil_checkpoint(self);
    const gw_status status =
        (saving ? gw_checkpoint_save : gw_checkpoint_load)(checkpoint, folder->text);
    RELEASE(checkpoint);
    return status;
}

/* ---- Comparing ---- */

static void expect_same_run(const char *name, int index, gw_tensor *got, int64_t at,
                            gw_tensor *wanted, int64_t wanted_at, int64_t count) {
    const gw_dtype dtype = tensor_info(wanted).dtype;
    const int64_t size = (int64_t)dtype_bytes(dtype);
    char text[80];
    (void)snprintf(text, sizeof text, "%s of tensor %d from %ld", name, index, (long)wanted_at);
    if (count)
        EXPECT_AT(expect_bits, text, dtype, (char *)tensor_data(got) + at * size,
                  (char *)tensor_data(wanted) + wanted_at * size, count);
}

static void expect_same_slice(pupil *self, int index, const char *name, gw_tensor *got,
                              gw_tensor *whole) {
    const form *own = &self->course.forms[index];
    int64_t begin, end;
    OK(gw_optimizer_slice(self->optimizer, index, &begin, &end));
    EXPECT_EQUAL(tensor_info(got).elements, end - begin);
    if (self->plain[index] || own->layout == GW_DENSE) {
        expect_same_run(name, index, got, 0, whole, begin, end - begin);
        return;
    }
    gw_tensor *rows;
    OK(gw_sharding_own_rows(sharding_of(self, index), self->units[index], &rows));
    const int64_t width = own->shape[1];
    for (int64_t i = 0; i * width < end - begin; i++)
        expect_same_run(name, index, got, i * width, whole, (int64_t)tensor_get(rows, i) * width,
                        width);
    RELEASE(rows);
}

void pupil_expect_same(pupil *self, pupil *whole) {
    for (int i = 0; i < self->course.count; i++) {
        EXPECT_EQUAL(steps_of(self, i), steps_of(whole, i));
        gw_tensor *got = pupil_weights(self, i), *wanted = pupil_weights(whole, i);
        expect_same_run("the weights", i, got, 0, wanted, 0, tensor_info(wanted).elements);
        RELEASE(got, wanted);
        for (int name = 0; name < STATE_NAMES; name++) {
            got = pupil_state(self, i, state_names[name]);
            wanted = pupil_state(whole, i, state_names[name]);
            EXPECT_EQUAL(got != NULL, wanted != NULL);
            if (got)
                expect_same_slice(self, i, state_names[name], got, wanted);
            RELEASE(got, wanted);
        }
    }
}
