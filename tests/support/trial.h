/* One dense collective on patterned data, checked to the bit against the reference. */
#pragma once

#include "tests/support/job.h"

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, BROADCAST } trial_operation;
enum { OPERATIONS = BROADCAST + 1 };

typedef enum {
    MEMORY_OWNED,
    MEMORY_WRAPPED, /* one element off a cache line, between guard bytes */
    MEMORY_SHARED,
    MEMORY_MIXED /* another of those on each rank */
} trial_memory;
enum { MEMORIES = MEMORY_MIXED + 1 };

typedef struct {
    trial_operation operation;
    gw_dtype dtype;
    gw_reduction reduction;
    int64_t count; /* elements in the tensor, or in a rank's part of it */
    bool uneven;   /* parts have up to `count` elements, and some have none */
    bool in_place;
    trial_memory memory;
    uint64_t seed;
} trial_plan;

typedef struct {
    gw_tensor *tensor;
    char *data;
    int64_t count;
    char *guarded; /* the allocation around wrapped memory */
} trial_buffer;

typedef struct {
    trial_plan plan;
    gw_group *group;
    int32_t rank, ranks;
    int64_t input_counts[MOST_RANKS], output_counts[MOST_RANKS];
    trial_buffer input, output;
} trial;

/* Any plan with at most `most` elements in a part. The same seed gives the same plan. */
trial_plan trial_random(uint64_t seed, int64_t most);

void trial_prepare(trial *self, gw_context *context, gw_group *group, trial_plan plan);
gw_status trial_start(trial *self, gw_request **request);
/* Checks the output, that the input is as it was, and the guard bytes. Then frees the trial. */
void trial_check(trial *self);
void trial_free(trial *self);

/* All of those, blocking. */
void trial_run(gw_context *context, gw_group *group, trial_plan plan);
