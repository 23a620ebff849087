/* A parameter list with a reducer, made from a table. */
#pragma once

#include "tests/support/tensors.h"

enum { MOST_PARAMETERS = 16 };

typedef struct {
    const char *name;
    gw_dtype dtype;
    gw_layout layout;
    int64_t height, width; /* a width of 0 makes a vector */
} parameter_plan;

/* Stands for two arguments: a count and an array. */
#define PARAMETERS(...)                                                                            \
    COUNT(((parameter_plan[]){__VA_ARGS__})), ((const parameter_plan[]){__VA_ARGS__})

typedef struct {
    int count;
    gw_tensor *weights[MOST_PARAMETERS]; /* zeros */
    gw_parameters *parameters;
    gw_reducer *reducer;
} test_model;

gw_reducer_options reducer_defaults(void);

/* Adds the parameters and stops before committing them. */
test_model model_declare(gw_group *group, int count, const parameter_plan *plans);
/* Also commits them and makes the reducer. `options` may be null. */
test_model model_create(gw_group *group, const gw_reducer_options *options, int count,
                        const parameter_plan *plans);
void model_free(test_model *model);

gw_status model_accumulate(test_model *model, int32_t index, gw_tensor *gradient);
gw_status model_submit(test_model *model, int32_t index, gw_tensor *gradient);
gw_status model_finish(test_model *model);
/* The list's gradient, for the caller to release, or null. */
gw_tensor *model_gradient(test_model *model, int32_t index);
