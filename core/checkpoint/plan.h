/*
 * Before a save, each rank offers what it holds, with checksums. Rank 0 merges the offers into the
 * manifest, and picks one writer for each piece that several ranks hold.
 */
#ifndef GWI_CHECKPOINT_PLAN_H
#define GWI_CHECKPOINT_PLAN_H

#include "core/checkpoint/manifest.h"

/* `buffer` holds one block. */
gw_status gwi_offer_make(const gw_checkpoint *checkpoint, const gwi_arrays *arrays, char *buffer,
                         gwi_bytes *text);

typedef struct gwi_held_piece gwi_held_piece;

/* Start from zeros, and free it even on failure. */
typedef struct {
    gwi_manifest manifest; /* complete but for its files, once the plan is finished */
    json_t *loaded_values;
    json_t *known; /* the index in `pieces` of each key and range */
    gwi_held_piece *pieces;
    size_t piece_count;
    gwi_block piece_memory;
} gwi_plan;

gw_status gwi_plan_start(gwi_plan *plan);
/* A gwi_receiver of offers. */
gw_status gwi_plan_merge(void *plan, int rank, gwi_bytes offer);
/* Fills `orders` with a list for each rank: the keys that it writes, in order. */
gw_status gwi_plan_finish(gwi_plan *plan, int ranks, json_t *orders);
void gwi_plan_free(gwi_plan *plan);

#endif
