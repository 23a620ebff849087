/* One seeded run of the fault test: a job, and what befalls one of its ranks. */
#pragma once

#include "tests/support/job.h"

#include <stdatomic.h>

typedef enum { KILL, STOP, CUT } chaos_fault;
typedef enum { START_UP, COLLECTIVE, STEP, MESSAGE, SAVE, BACKGROUND_SAVE, PHASES } chaos_phase;

#define CHAOS_FOLDER "/tmp/checkpoint"

/* In memory that all of the run's processes share. */
typedef struct {
    uint64_t seed;
    test_job job;
    char placement[MOST_RANKS + 1];
    chaos_fault fault;
    chaos_phase phase;
    int victim, microseconds; /* into the phase */
    bool wakes;               /* a stopped victim is continued once the others have gone on */
    uint32_t lost;            /* a bit for the victim, or for each rank of a host that is cut off */

    _Atomic int victim_process;
    atomic_bool struck, blamed;
    _Atomic uint32_t finished, recovered; /* bits of ranks */
} chaos_run;

extern chaos_run *chaos;

/* The job's body. */
void chaos_rank(test_rank *self);
