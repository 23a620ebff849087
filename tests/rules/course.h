/* What is trained: tensors, rules, and gradients that any rank can work out. */
#pragma once

#include "tests/optimizer/trainer.h"

enum { MOST_FORMS = 20 };

typedef struct {
    gw_dtype dtype;
    int dimensions;
    int64_t shape[4];
    int64_t strides[4]; /* zeros for row-major */
    gw_layout layout;   /* of its gradient. A sparse one touches about half of the rows. */
    int group;
    bool is_local;
    bool rests; /* it has no gradient in even steps */
} form;

#define SHAPE(...) .dimensions = COUNT(((int64_t[]){__VA_ARGS__})), .shape = {__VA_ARGS__}
/* Stands for two initializers: a count and an array. */
#define TENSORS(...) .count = COUNT(((form[]){__VA_ARGS__})), .forms = {__VA_ARGS__}

/* Element `at`, in row-major order, of the tensor that `seed` names. Steps count from 1. */
typedef double (*source)(uint64_t seed, int step, int64_t at);

typedef struct {
    int count;
    form forms[MOST_FORMS];      /* number i is "tensor i" */
    gw_rule_options rules[2];    /* the second may be left out */
    source weights, gradients;   /* by default small_weight() and noisy_slope() */
    double max_norm, loss_scale; /* 0 for none */
    bool is_unchecked;
    int spoiled_step; /* whose first tensor's gradient has infinities */
} course;

double small_weight(uint64_t seed, int step, int64_t at);
/* Has 6 bits, so that 16-bit types hold its small multiples and sums are exact in any order. */
double noisy_slope(uint64_t seed, int step, int64_t at);

gw_rule_options packed_rule(gw_rule rule, double learning_rate);

int64_t form_elements(const form *self);
/* Where an element lies in memory. */
int64_t form_offset(const form *self, int64_t at);

double course_weight(const course *self, int index, int64_t at);
bool course_has_gradient(const course *self, int index, int step);
bool course_touches(const course *self, int index, int step, int64_t row);
/* Without the loss scale. `rank` matters if the tensor is local. */
double course_gradient(const course *self, int index, int rank, int step, int64_t at);
