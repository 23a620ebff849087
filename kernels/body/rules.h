/*
 * The update rules, compiled for each instruction set and for CUDA. REAL is float or double. REALS
 * is a vector of them on a CPU, and on a GPU one number. The caller does every load and store.
 * A body may use + - * /, comparisons inside SELECT(condition, a, b), and NAME(fma), NAME(sqrt),
 * NAME(magnitude) and NAME(spread), which all round alike everywhere.
 */

/*
 * gwi_coefficients, rounded and repeated in each element of a vector. A body needs only the betas,
 * their gains (1 - beta) and `epsilon`. The loop around it applies weight decay and the step size.
 */
typedef struct {
    REALS decay, shrink, beta1, gain1, beta2, gain2, root_scale, epsilon, step;
    bool decays, nesterov;
} NAME(constants);

INLINE REALS NAME(spread)(double value) {
    return (REAL)value - (REALS){0};
}

INLINE NAME(constants) NAME(prepare)(const gwi_coefficients *given) {
    return (NAME(constants)){
        .decay = NAME(spread)(given->decay),
        .shrink = NAME(spread)(given->shrink),
        .beta1 = NAME(spread)(given->beta1),
        .gain1 = NAME(spread)(given->gain1),
        .beta2 = NAME(spread)(given->beta2),
        .gain2 = NAME(spread)(1 - given->beta2),
        .root_scale = NAME(spread)(given->root_scale),
        .epsilon = NAME(spread)(given->epsilon),
        .step = NAME(spread)(-given->step_size),
        .decays = given->decay != 0,
        .nesterov = given->nesterov,
    };
}

INLINE REALS NAME(first_moment)(const NAME(constants) * c, REALS moment, REALS gradient) {
    return NAME(fma)(c->beta1, moment, c->gain1 * gradient);
}

INLINE REALS NAME(over_root)(const NAME(constants) * c, REALS value, REALS squares) {
    return value / NAME(fma)(NAME(sqrt)(squares), c->root_scale, c->epsilon);
}

/*
 * Each rule's body: updates its state arrays, in the order of its row in core/optimizer/rule.c, and
 * returns the direction against which the weight moves.
 */
INLINE REALS NAME(direction)(gwi_formula formula, const NAME(constants) * c, REALS gradient,
                             REALS *state) {
    switch (formula.body) {
    case GW_ADAM:
        state[0] = NAME(first_moment)(c, state[0], gradient);
        state[1] = NAME(fma)(c->gain2 * gradient, gradient, c->beta2 * state[1]);
        if (formula.arrays == 2)
            return NAME(over_root)(c, state[0], state[1]);
        state[2] = SELECT(state[2] > state[1], state[2], state[1]); /* AMSGrad */
        return NAME(over_root)(c, state[0], state[2]);
    case GW_SGD:
        if (formula.arrays == 0)
            return gradient;
        state[0] = NAME(first_moment)(c, state[0], gradient);
        return c->nesterov ? NAME(fma)(c->beta1, state[0], gradient) : state[0];
    case GW_ADAGRAD:
        state[0] = NAME(fma)(gradient, gradient, state[0]);
        return NAME(over_root)(c, gradient, state[0]);
    case GW_ROWWISE_ADAGRAD: /* the loop has added the row's mean square to its one sum */
        return NAME(over_root)(c, gradient, state[0]);
    case GW_LION: {
        const REALS blend = NAME(first_moment)(c, state[0], gradient), one = NAME(spread)(1);
        state[0] = NAME(fma)(c->beta2, state[0], c->gain2 * gradient);
        return SELECT(blend > 0, one, SELECT(blend < 0, -one, blend));
    }
    default:
        return gradient;
    }
}

/* The gradient as a rule takes it: scaled, and with coupled decay. */
INLINE REALS NAME(effective)(const NAME(constants) * c, REAL factor, REALS weight, REALS given) {
    const REALS gradient = given * factor;
    return c->decays ? NAME(fma)(c->decay, weight, gradient) : gradient;
}

/* Updates the state, and returns the new weight. */
INLINE REALS NAME(advance)(gwi_formula formula, const NAME(constants) * c, REALS weight,
                           REALS gradient, REALS *state) {
    return NAME(fma)(c->step, NAME(direction)(formula, c, gradient, state), c->shrink * weight);
}

/* A moment that only decays would end as a denormal for good, and those are slow to multiply. */
INLINE REALS NAME(flush)(REALS value) {
    return SELECT(NAME(magnitude)(value) < REAL_MIN, (REALS){0}, value);
}
