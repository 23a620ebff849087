/* Where in a saved checkpoint each array of a load lies. */
#pragma once

#include "core/checkpoint/reader.h"
#include "core/checkpoint/record.h"

/* Start from zeros, and free it even on failure. */
typedef struct {
    bool allows_new_rows; /* may be set first */
    const gw_checkpoint_reader *reader;
    const gwi_contents *contents;
    struct gwi_match *items; /* one for each array */
    gwi_buffer pieces;
} gwi_matches;

/* Finds each array's key, with a type and shape that fit. `records` has one for each source. */
gw_status gwi_matches_find(const gw_checkpoint_reader *reader, const gwi_contents *contents,
                           const gwi_record *records, gwi_matches *matches);
void gwi_matches_free(gwi_matches *matches);

/* `entry` is null for state that was not saved because it had its initial value. */
gwi_stored gwi_matches_get(const gwi_matches *matches, uint32_t number);
/* Whether the checkpoint has all of the array. */
bool gwi_matches_fill(const gwi_matches *matches, uint32_t number);

/* Refuses arrays that share memory, unless the checkpoint has the same bytes for each. */
gw_status gwi_matches_check_overlaps(const gwi_matches *matches);
