/*
 * Update rules, for one REAL. A rule sees lanes only: the sweep does every load and store. REALS is
 * a vector on a CPU, and on a GPU one number.
 */

/* gwi_coefficients, rounded and spread over the lanes. */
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

/* Updates the state, and returns the direction against which the weight moves. */
INLINE REALS NAME(direction)(gwi_formula formula, const NAME(constants) * c, REALS gradient,
                             REALS *state) {
    switch (formula) {
    case GWI_ADAM:
    case GWI_AMSGRAD:
        state[0] = NAME(first_moment)(c, state[0], gradient);
        state[1] = NAME(fma)(c->gain2 * gradient, gradient, c->beta2 * state[1]);
        if (formula == GWI_ADAM)
            return NAME(over_root)(c, state[0], state[1]);
        state[2] = SELECT(state[2] > state[1], state[2], state[1]);
        return NAME(over_root)(c, state[0], state[2]);
    case GWI_MOMENTUM:
        state[0] = NAME(first_moment)(c, state[0], gradient);
        return c->nesterov ? NAME(fma)(c->beta1, state[0], gradient) : state[0];
    case GWI_ADAGRAD:
        state[0] = NAME(fma)(gradient, gradient, state[0]);
        return NAME(over_root)(c, gradient, state[0]);
    case GWI_ROWWISE:
        return NAME(over_root)(c, gradient, state[0]);
    case GWI_LION: {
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
