/* Runs every rank's instructions against a clock, with transfers that take no time. */
#pragma once

#include "tests/support/expect.h"

enum { MOST_STAGES = 16, MOST_MICROBATCHES = 64 };

/* A forward pass takes one tick, and so does each half of a backward pass. */
typedef struct {
    gw_schedule_kind kind;
    int ranks, stages, microbatches;
    int ticks;             /* until the last rank is done */
    int peak[MOST_STAGES]; /* by rank: micro-batches whose activations it held at once */
    char chart[MOST_STAGES][3 * MOST_STAGES * MOST_MICROBATCHES + 1]; /* by rank and tick */
} simulation;

/* Fails the test on a deadlock, or on an instruction that is missing, repeated or out of order. */
void simulate(simulation *run, gw_schedule_kind kind, int ranks, int stages, int microbatches);
