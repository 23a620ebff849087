/*
 * One exchange for any number of plans, in two collectives. First each owner is told which rows its
 * slots stand for, on the host. Then the slots' rows travel, in the widened type: from the owners
 * in a forward pass, and to them for gradients.
 */
#pragma once

#include "core/table/plan.h"

/* The slots of one plan of some rank's that this rank owns. */
typedef struct {
    const gwi_sharded_tensor *table;
    double max_norm, norm_type;
    size_t count, length;   /* slots, and the positions in them */
    const uint32_t *starts; /* less the first, they index the next two */
    const int64_t *positions;
    const double *weights; /* or null */
    char *rows;            /* of the slots, end to end */
    size_t number;         /* by rank, and then in the order of that rank's plans */
} gwi_owned_slots;

typedef struct {
    /* Set these, and start the rest from zeros. */
    const gwi_table_call *call;
    gwi_table_plan *plans;
    size_t plan_count;

    gwi_owned_slots *owned; /* by table, and then by number */
    size_t owned_count;
    gwi_storage *plan_rows, *owned_rows;
    size_t *plan_bounds, *owned_bounds; /* of each rank's bytes in those */
    char *received;
} gwi_table_exchange;

/*
 * Makes the plans, tells their owners, and gives all slots memory. If `status` is a failure on any
 * rank, all return that, and the group stays usable. Collective.
 */
gw_status gwi_table_exchange_begin(gwi_table_exchange *self, const char *name, gw_status status);
/* Takes the status of filling the rows. A failure fails the group. Collective. */
gw_status gwi_table_exchange_rows(gwi_table_exchange *self, const char *name, bool to_owners,
                                  gw_status status);
void gwi_table_exchange_free(gwi_table_exchange *self);

/* Where the run of `owned` ends that has the table of `first`. */
const gwi_owned_slots *gwi_table_exchange_next(const gwi_table_exchange *self,
                                               const gwi_owned_slots *first);
