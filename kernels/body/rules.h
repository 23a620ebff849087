/* Update rules, for one REAL. A rule sees vectors only: the sweep does every load and store. */

/* gwi_coefficients, rounded and spread over the lanes. */
typedef struct {
    REALS decay, shrink, beta1, gain1, beta2, gain2, root_scale, epsilon, step;
    bool decays;
} NAME(constants);

INLINE REALS NAME(spread)(double value) {
    return (REAL)value - (REALS){0};
}

INLINE NAME(constants) NAME(prepare)(const gwi_coefficients *given) {
    return (NAME(constants)){
        .decay = NAME(spread)(given->decay),
        .shrink = NAME(spread)(given->shrink),
        .beta1 = NAME(spread)(given->beta1),
        .gain1 = NAME(spread)(1 - given->beta1),
        .beta2 = NAME(spread)(given->beta2),
        .gain2 = NAME(spread)(1 - given->beta2),
        .root_scale = NAME(spread)(given->root_scale),
        .epsilon = NAME(spread)(given->epsilon),
        .step = NAME(spread)(-given->step_size),
        .decays = given->decay != 0,
    };
}

/* Returns the new weight. The state is the mean of the gradient and that of its square. */
INLINE REALS NAME(adam)(const NAME(constants) * c, REALS weight, REALS gradient, REALS *state) {
    if (c->decays)
        gradient = NAME(fma)(c->decay, weight, gradient);
    state[0] = NAME(fma)(c->beta1, state[0], c->gain1 * gradient);
    state[1] = NAME(fma)(c->gain2 * gradient, gradient, c->beta2 * state[1]);
    const REALS divisor = NAME(fma)(NAME(sqrt)(state[1]), c->root_scale, c->epsilon);
    return NAME(fma)(c->step, state[0] / divisor, c->shrink * weight);
}
