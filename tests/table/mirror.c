#include "tests/table/mirror.h"

#include "tests/optimizer/trials.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

mirror mirror_create(table_form form, uint64_t seed) {
    const int64_t count = form.rows * form.width;
    mirror self = {form, .elements = test_allocate(count, sizeof *self.elements),
                   .stored = test_allocate(count, sizeof *self.stored),
                   .gradient = test_allocate(count, sizeof *self.gradient),
                   .touched = test_allocate(form.rows, sizeof *self.touched)};
    for (int64_t i = 0; i < count; i++)
        self.stored[i] = self.elements[i].weight = draw_value(&seed);
    return self;
}

void mirror_free(mirror *self) {
    free(self->elements);
    free(self->stored);
    free(self->gradient);
    free(self->touched);
}

void mirror_clear(mirror *self) {
    memset(self->gradient, 0, (size_t)(self->form.rows * self->form.width) * sizeof(estimate));
    memset(self->touched, 0, (size_t)self->form.rows);
    self->has_gradient = false;
}

static void add(estimate *sum, double term) {
    sum->value += term;
    sum->size += fabs(term);
}

static double stored_at(const mirror *self, int64_t id, int64_t column) {
    return self->stored[id * self->form.width + column];
}

static bool is_padding(const batch *ids, int64_t at) {
    return ids->ids[at] == ids->options.padding_index;
}

/* What the id at `at` is multiplied by in this column of its bag. */
static double factor_of(const mirror *self, const batch *ids, int64_t bag, int64_t at,
                        int64_t column) {
    if (ids->options.pooling == GW_POOL_NONE || ids->options.pooling == GW_POOL_SUM)
        return ids->weights ? ids->weights[at] : 1;
    int64_t count = 0, best = -1;
    for (int64_t i = ids->starts[bag]; i < ids->starts[bag + 1]; i++) {
        if (is_padding(ids, i))
            continue;
        if (!count++ ||
            stored_at(self, ids->ids[i], column) > stored_at(self, ids->ids[best], column))
            best = i;
    }
    return ids->options.pooling == GW_POOL_MEAN ? 1 / (double)count : best == at;
}

estimate *mirror_output(const mirror *self, const batch *ids) {
    const int64_t width = self->form.width;
    estimate *output = test_allocate(ids->bags * width, sizeof *output);
    for (int64_t bag = 0; bag < ids->bags; bag++)
        for (int64_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (is_padding(ids, at) && ids->options.pooling != GW_POOL_NONE)
                continue;
            for (int64_t column = 0; column < width; column++)
                add(&output[bag * width + column],
                    stored_at(self, ids->ids[at], column) * factor_of(self, ids, bag, at, column));
        }
    return output;
}

estimate *mirror_weight_gradient(const mirror *self, const batch *ids) {
    const int64_t width = self->form.width;
    estimate *result = test_allocate(ids->length, sizeof *result);
    for (int64_t bag = 0; bag < ids->bags; bag++)
        for (int64_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++)
            for (int64_t column = 0; column < width && !is_padding(ids, at); column++)
                add(&result[at],
                    stored_at(self, ids->ids[at], column) * ids->gradient[bag * width + column]);
    return result;
}

estimate *mirror_row_gradients(const mirror *self, const batch *ids, int64_t *count) {
    const int64_t width = self->form.width;
    estimate *rows = test_allocate(ids->length * width, sizeof *rows);
    *count = 0;
    for (int64_t bag = 0; bag < ids->bags; bag++)
        for (int64_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (is_padding(ids, at))
                continue;
            for (int64_t column = 0; column < width; column++)
                add(&rows[*count * width + column],
                    ids->gradient[bag * width + column] * factor_of(self, ids, bag, at, column));
            ++*count;
        }
    return rows;
}

void mirror_add_gradient(mirror *self, const batch *ids) {
    const int64_t width = self->form.width;
    int64_t count;
    estimate *rows = mirror_row_gradients(self, ids, &count), *next = rows;
    for (int64_t at = 0; at < ids->starts[ids->bags]; at++) {
        if (is_padding(ids, at))
            continue;
        self->touched[ids->ids[at]] = true;
        for (int64_t column = 0; column < width; column++, next++)
            add(&self->gradient[ids->ids[at] * width + column],
                ids->gives_rows ? rounded(self->form.dtype, next->value) : next->value);
    }
    self->has_gradient = true;
    free(rows);
}

void mirror_rescale(mirror *self, const batch *ids) {
    const double p = ids->options.norm_type, most = ids->options.max_norm;
    const int64_t width = self->form.width;
    for (int64_t at = 0; at < ids->starts[ids->bags]; at++) {
        const int64_t id = ids->ids[at];
        double powers = 0, largest = 0;
        for (int64_t column = 0; column < width; column++) {
            powers += pow(fabs(stored_at(self, id, column)), p);
            largest = fmax(largest, fabs(stored_at(self, id, column)));
        }
        const double norm = isinf(p) ? largest : pow(powers, 1 / p);
        for (int64_t column = 0; column < width && norm > most; column++)
            self->elements[id * width + column].weight =
                stored_at(self, id, column) * most / (norm + 1e-7);
    }
}

double mirror_squares(const mirror *self) {
    double squares = 0;
    for (int64_t i = 0; i < self->form.rows * self->form.width; i++)
        squares += self->gradient[i].value * self->gradient[i].value;
    return squares;
}

void mirror_step(mirror *self, const gw_rule_options *rule, double factor) {
    const int64_t width = self->form.width;
    double *gradient = test_allocate(width, sizeof *gradient);
    self->steps += self->has_gradient;
    for (int64_t row = 0; row < self->form.rows; row++) {
        if (!self->touched[row])
            continue;
        model_element *elements = self->elements + row * width;
        for (int64_t column = 0; column < width; column++) {
            const estimate sum = self->gradient[row * width + column];
            gradient[column] = sum.value * factor;
            if (rule->rule == GW_LION) /* where terms cancel, rounding decides the sign */
                elements[column].largest = fmax(elements[column].largest, sum.size * factor);
        }
        formula_step(rule, self->steps, width, gradient, elements);
    }
    free(gradient);
}

double tolerance(gw_dtype dtype, estimate wanted) {
    const double summing = wanted.size * (dtype == GW_FLOAT64 ? 4e-15 : 1e-6);
    if (dtype_bytes(dtype) > 2 || wanted.size == 0)
        return summing;
    const int exponent = ilogb(fabs(wanted.value) + summing);
    return summing + (dtype == GW_BFLOAT16 ? ldexp(1, exponent - 8)
                                           : ldexp(1, (exponent < -14 ? -14 : exponent) - 11));
}
