/*
 * Before a save, each rank makes a local plan: a catalog of what it holds, with digests of the
 * contents. They are merged in pairs, up a tree, into the global plan, so that no rank reads more
 * than a few. Merging compares the copies that several ranks hold, and picks one to write each.
 */
#pragma once

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/checkpoint.h"

/* Rows that only a plan has. Those about a group that holds slices are keyed by its id. */
enum {
    GWI_SLICES_ROW = GWI_CATALOG_KINDS, /* by group and tensor: a gwi_slices */
    GWI_SHARD_OWNER_ROW,                /* by group and rank in it: nothing but the holder */
    GWI_LOADED_VALUE_ROW,               /* it yields to a value that any rank has set */
};

/* The slices of one tensor that have been merged so far. */
typedef struct {
    uint64_t group, digest; /* the sum of the slices' digests */
    size_t elements;
} gwi_slices;

gwi_key gwi_shard_owner_key(uint64_t group, int rank);

gw_status gwi_save_plan_make_local(const gw_checkpoint *checkpoint, gwi_contents *contents,
                                   gwi_dict *plan);
/* `theirs` is of higher ranks than `plan`, among `ranks` in all. */
gw_status gwi_save_plan_merge(gwi_dict *plan, const gwi_dict *theirs, int ranks);
/* Turns the global plan into the catalog of the checkpoint. */
gw_status gwi_save_plan_finish(gwi_dict *plan);

/* Appends the uint32_t number in `contents` of each array that `rank` writes, in file order. */
gw_status gwi_save_plan_share_of(const gwi_dict *plan, const gwi_contents *contents, int rank,
                                 gwi_buffer *numbers);
