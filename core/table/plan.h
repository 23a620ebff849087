/*
 * What travels between a rank and the owners of its ids: one row for each "slot", in either pass.
 *
 * A slot is the ids of one bag that one rank owns. Their sum comes back in the forward pass, and
 * the bag's gradient goes to them in the backward pass. But an id that is frequent enough gets a
 * slot to itself: its row comes back once, and its gradient is summed before it leaves. That is
 * fewer bytes, and spares the owner of a popular id the work of all ranks.
 */
#pragma once

#include "core/table/ids.h"

/* An entry of `slot_of` is a slot, shifted, with a flag if that is one id's alone. */
enum { GWI_OWN_SLOT = 1, GWI_SLOT_SHIFT = 1 };
#define GWI_NO_SLOT UINT32_MAX

typedef struct {
    /* Set these, and start the rest from zeros. */
    const gwi_sharded_tensor *table;
    const gwi_ids *ids;
    int64_t skipped;            /* an id that is left out, or -1 */
    bool needs_rows;            /* so every id gets a slot to itself */
    double max_norm, norm_type; /* for the owners to apply, unless the first is 0 */

    uint32_t *slot_of; /* for each id; of those that share a bag's slot, only the first has it */
    size_t slot_count;
    uint32_t *first_slots; /* by the owner's place, and one more */
    uint32_t *starts;      /* slot s stands for the rows from starts[s] up to starts[s + 1] of: */
    int64_t *positions;
    double *weights;  /* null if the ids have none */
    char **addresses; /* of each slot's row, which an exchange sets */
} gwi_table_plan;

gw_status gwi_table_plan_make(const gwi_table_call *call, gwi_table_plan *plan);

/* The sample weight between id `at` and its slot. The owner applies those within a bag's slot. */
static inline double gwi_slot_weight(const gwi_table_plan *plan, size_t at) {
    return plan->weights && plan->slot_of[at] & GWI_OWN_SLOT ? plan->ids->weights[at] : 1;
}
