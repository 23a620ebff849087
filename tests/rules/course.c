#include "tests/rules/course.h"

#include <math.h>

double small_weight(uint64_t seed, int step, int64_t at) {
    (void)step;
    return ((double)(mix(seed + 1000, (uint64_t)at) % 129) - 64) / 1024;
}

double noisy_slope(uint64_t seed, int step, int64_t at) {
    const uint64_t own = mix(seed, (uint64_t)at);
    const double slope = (double)(own % 33) - 16, noise = (double)(mix(own, step) % 33) - 16;
    return ldexp(slope + noise, -4 - (int)(own >> 63));
}

gw_rule_options packed_rule(gw_rule rule, double learning_rate) {
    gw_rule_options options = rule_of(rule, learning_rate);
    options.state_bits = 8;
    return options;
}

int64_t form_elements(const form *self) {
    int64_t elements = 1;
    for (int i = 0; i < self->dimensions; i++)
        elements *= self->shape[i];
    return elements;
}

int64_t form_offset(const form *self, int64_t at) {
    if (!self->strides[0])
        return at;
    int64_t offset = 0;
    for (int i = self->dimensions - 1; i >= 0; at /= self->shape[i--])
        offset += at % self->shape[i] * self->strides[i];
    return offset;
}

double course_weight(const course *self, int index, int64_t at) {
    return (self->weights ? self->weights : small_weight)((uint64_t)index, 0, at);
}

bool course_has_gradient(const course *self, int index, int step) {
    return !self->forms[index].rests || step % 2;
}

bool course_touches(const course *self, int index, int step, int64_t row) {
    return course_has_gradient(self, index, step) &&
           (self->forms[index].layout == GW_DENSE || mix((uint64_t)step, (uint64_t)row) % 2);
}

double course_gradient(const course *self, int index, int rank, int step, int64_t at) {
    if (step == self->spoiled_step && index == 0 && at % 1000 == 5)
        return INFINITY;
    const int seed = index + (self->forms[index].is_local ? MOST_FORMS * rank : 0);
    return (self->gradients ? self->gradients : noisy_slope)((uint64_t)seed, step, at);
}
