/* What a manifest says of an optimizer: its hyperparameters, step counts and loss scale. */
#pragma once

#include "core/checkpoint/contents.h"

/* A record that fits a live optimizer. Start from zeros, and free it even on failure. */
typedef struct {
    gw_rule_options *rules; /* by group */
    int64_t *steps;         /* by index in the list */
    bool *lacks_master;     /* the same: it was saved with wider weights */
    gwi_scaler scaler;
} gwi_record;

/* Adds the rows of a source's optimizer and of its members. */
gw_status gwi_record_make(const gwi_source *source, gwi_dict *catalog);
/*
 * Changes nothing, but checks all that gwi_record_apply() could refuse. Sets the byte of `claimed`
 * for each row that it uses.
 */
gw_status gwi_record_read(const gwi_source *source, const gwi_dict *catalog, uint8_t *claimed,
                          gwi_record *record);
gw_status gwi_record_apply(const gwi_record *record, const gwi_source *source);
void gwi_record_free(gwi_record *record, const gwi_source *source);
