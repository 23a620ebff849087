#include "tests/rules/forecast.h"

#include <math.h>
#include <stdlib.h>

/* Row-major, with no transposition that is not spelled out. */
typedef struct {
    double *data;
    int64_t rows, columns;
} matrix;

static matrix transposed(matrix a) {
    const matrix t = {test_allocate(a.rows * a.columns, sizeof(double)), a.columns, a.rows};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++)
            t.data[j * a.rows + i] = a.data[i * a.columns + j];
    return t;
}

static matrix product(matrix a, matrix b) {
    const matrix c = {test_allocate(a.rows * b.columns, sizeof(double)), a.rows, b.columns};
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t k = 0; k < a.columns; k++)
            for (int64_t j = 0; j < b.columns; j++)
                c.data[i * b.columns + j] += a.data[i * a.columns + k] * b.data[k * b.columns + j];
    return c;
}

/* With X X^T even for a tall matrix, where the library takes the smaller Gram matrix. */
static void newton_schulz(const gw_rule_options *rule, matrix x) {
    const int64_t count = x.rows * x.columns;
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += x.data[i] * x.data[i];
    for (int64_t i = 0; i < count; i++)
        x.data[i] /= fmax(sqrt(squares), rule->epsilon);
    for (int round = 0; round < rule->ns_steps; round++) {
        const matrix t = transposed(x), gram = product(x, t), once = product(gram, x),
                     twice = product(gram, once);
        for (int64_t i = 0; i < count; i++)
            x.data[i] =
                rule->ns_a * x.data[i] + rule->ns_b * once.data[i] + rule->ns_c * twice.data[i];
        free(t.data);
        free(gram.data);
        free(once.data);
        free(twice.data);
    }
}

/* Overwrites `gradient`, and returns the largest move. */
static double muon_step(const gw_rule_options *rule, const form *own, double *gradient,
                        model_element *elements) {
    const int64_t count = form_elements(own);
    const int wanted = rule->matrix_dimensions ? rule->matrix_dimensions
                       : own->dimensions == 3  ? 2
                                               : own->dimensions,
              first = wanted < own->dimensions ? own->dimensions - wanted : 0;
    const int64_t rows = own->shape[first];
    int64_t columns = 1;
    for (int i = first + 1; i < own->dimensions; i++)
        columns *= own->shape[i];
    const double m = rule->momentum;
    for (int64_t i = 0; i < count; i++) {
        const double g = rule->maximize ? -gradient[i] : gradient[i];
        elements[i].first = m * elements[i].first + (1 - m) * g;
        gradient[i] = rule->nesterov ? (1 - m) * g + m * elements[i].first : elements[i].first;
    }
    for (int64_t at = 0; at < count; at += rows * columns)
        newton_schulz(rule, (matrix){gradient + at, rows, columns});
    const double size = rule->match_rms_adamw ? 0.2 * sqrt(fmax((double)rows, (double)columns))
                                              : sqrt(fmax(1, (double)rows / (double)columns));
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const double move = rule->learning_rate * size * gradient[i];
        elements[i].weight =
            (1 - rule->learning_rate * rule->weight_decay) * elements[i].weight - move;
        largest = fmax(largest, fabs(move));
    }
    return largest;
}

static int64_t row_width(const form *own) {
    return own->layout == GW_SPARSE ? own->shape[1] : form_elements(own);
}

/* As torch's clip_grad_norm_. */
static double clip_factor(const course *plan, int step, int ranks) {
    if (!plan->max_norm)
        return 1;
    double squares = 0;
    for (int i = 0; i < plan->count; i++) {
        const form *own = &plan->forms[i];
        for (int rank = 0; rank < (own->is_local ? ranks : 1); rank++)
            for (int64_t at = 0; at < form_elements(own); at++)
                if (course_touches(plan, i, step, at / row_width(own)))
                    squares += pow(course_gradient(plan, i, rank, step, at), 2);
    }
    return fmin(1, plan->max_norm / (sqrt(squares) + 1e-6));
}

forecast forecast_create(const course *plan, int steps, int rank, int ranks) {
    forecast self = {.count = plan->count};
    int taken[MOST_FORMS] = {0};
    for (int i = 0; i < plan->count; i++) {
        self.elements[i] = test_allocate(form_elements(&plan->forms[i]), sizeof(model_element));
        for (int64_t at = 0; at < form_elements(&plan->forms[i]); at++)
            self.elements[i][at].weight = course_weight(plan, i, at);
    }
    for (int step = 1; step <= steps; step++) {
        const double factor = clip_factor(plan, step, ranks);
        for (int i = 0; i < plan->count && step != plan->spoiled_step; i++) {
            const form *own = &plan->forms[i];
            const gw_rule_options *rule = &plan->rules[own->group];
            const int64_t count = form_elements(own), width = row_width(own);
            if (!course_has_gradient(plan, i, step))
                continue;
            taken[i]++;
            double *gradient = test_allocate(count, sizeof *gradient);
            for (int64_t at = 0; at < count; at++)
                gradient[at] = factor * course_gradient(plan, i, rank, step, at);
            if (rule->rule == GW_MUON)
                self.travels[i] += muon_step(rule, own, gradient, self.elements[i]);
            for (int64_t at = 0; rule->rule != GW_MUON && at < count; at += width)
                if (course_touches(plan, i, step, at / width))
                    formula_step(rule, taken[i], width, gradient + at, self.elements[i] + at);
            free(gradient);
        }
    }
    return self;
}

void forecast_free(forecast *self) {
    for (int i = 0; i < self->count; i++)
        free(self->elements[i]);
}
