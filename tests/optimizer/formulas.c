#include "tests/optimizer/formulas.h"

#include <math.h>

static double decayed_gradient(const gw_rule_options *r, double gradient, double weight) {
    const double decay = r->rule == GW_ADAMW || r->rule == GW_LION ? 0 : r->weight_decay;
    return (r->maximize ? -gradient : gradient) + decay * weight;
}

static double adam(const gw_rule_options *r, int step, double g, model_element *e) {
    e->first += (g - e->first) * (1 - r->beta1);
    e->second += (g * g - e->second) * (1 - r->beta2);
    e->largest = fmax(e->largest, e->second);
    const double mean = e->first / (1 - pow(r->beta1, step)), bias = 1 - pow(r->beta2, step);
    if (r->rule == GW_SPARSE_ADAM)
        return mean * sqrt(bias) / (sqrt(e->second) + r->epsilon);
    return mean / (sqrt((r->amsgrad ? e->largest : e->second) / bias) + r->epsilon);
}

static double sgd(const gw_rule_options *r, int step, double g, model_element *e) {
    if (r->momentum == 0)
        return g;
    e->first = step == 1 ? g : r->momentum * e->first + (1 - r->dampening) * g;
    return r->nesterov ? g + r->momentum * e->first : e->first;
}

static double adagrad(const gw_rule_options *r, int step, double g, double square,
                      model_element *e) {
    e->second += square;
    return g / (sqrt(r->initial_accumulator + e->second) + r->epsilon) /
           (1 + (step - 1) * r->learning_rate_decay);
}

/* Where rounding could decide the sign, the weight becomes NaN: it can no longer be predicted. */
static double lion(const gw_rule_options *r, double g, model_element *e) {
    const double blend = r->beta1 * e->first + (1 - r->beta1) * g;
    e->largest = fmax(e->largest, fabs(g));
    e->first += (g - e->first) * (1 - r->beta2);
    return fabs(blend) < 1e-6 * e->largest ? NAN : (double)((blend > 0) - (blend < 0));
}

void formula_step(const gw_rule_options *rule, int step, int64_t width, const double *gradient,
                  model_element *row) {
    double mean_square = 0;
    for (int64_t i = 0; i < width; i++)
        mean_square += pow(decayed_gradient(rule, gradient[i], row[i].weight), 2) / (double)width;
    for (model_element *e = row; e < row + width; e++) {
        const double g = decayed_gradient(rule, gradient[e - row], e->weight);
        double direction;
        if (rule->rule == GW_SGD)
            direction = sgd(rule, step, g, e);
        else if (rule->rule == GW_ADAGRAD || rule->rule == GW_ROWWISE_ADAGRAD)
            direction = adagrad(rule, step, g, rule->rule == GW_ADAGRAD ? g * g : mean_square, e);
        else
            direction = rule->rule == GW_LION ? lion(rule, g, e) : adam(rule, step, g, e);
        if (rule->rule == GW_ADAMW || rule->rule == GW_LION)
            direction += rule->weight_decay * e->weight;
        e->weight -= rule->learning_rate * direction;
    }
}
