/* Work of one kind on the job's ranks that goes on until it fails. Every success is checked. */
#pragma once

#include "tests/faults/descent.h"
#include "tests/support/job.h"

typedef enum { COLLECTIVES, STEPS, MESSAGES, SAVES, BACKGROUND_SAVES } workload_kind;

typedef struct {
    test_rank *rank;
    workload_kind kind;
    uint64_t seed;
    const char *folder;
    test_descent descent;
    int64_t last_saved; /* steps */
    gw_channel *to_next, *from_previous;
} test_workload;

/* Collective. Only saves need `folder`, and have saved there once on return. */
test_workload workload_create(test_rank *rank, workload_kind kind, uint64_t seed,
                              const char *folder);
/* Returns the first error. */
gw_status workload_run(test_workload *work);
void workload_free(test_workload *work);

/* Of the layers that steps and saves train. */
int64_t workload_length(uint64_t seed);
