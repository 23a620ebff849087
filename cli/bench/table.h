/* Times a workload over a range of sizes, and prints its table on rank 0. */
#ifndef GRADWIRE_CLI_TABLE_H
#define GRADWIRE_CLI_TABLE_H

#include "cli/bench/workload.h"

typedef struct {
    int64_t first_bytes, last_bytes, factor;
} size_range;

/* Adds the elements that came out wrong, on any rank, to `wrong`. Collective. */
gw_status print_table(gw_context *context, gw_group *world, const workload *work, size_range sizes,
                      int64_t *wrong);

#endif
