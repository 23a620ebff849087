/* What a manifest says of an optimizer: its hyperparameters, step counts and loss scale. */
#ifndef GWI_CHECKPOINT_RECORD_H
#define GWI_CHECKPOINT_RECORD_H

#include "core/checkpoint/checkpoint.h"

/* A record that fits a live optimizer. Start from zeros, and free it even on failure. */
typedef struct {
    gw_rule_options *rules; /* by group */
    int64_t *steps;         /* by index in the list */
    gwi_scaler scaler;
} gwi_record;

/* Adds a source's record to a manifest's `optimizers`. */
gw_status gwi_record_make(const gwi_source *source, json_t *optimizers);
/* Changes nothing, but checks all that gwi_record_apply() could refuse. */
gw_status gwi_record_read(const gwi_source *source, const json_t *optimizers, gwi_record *record);
gw_status gwi_record_apply(const gwi_record *record, const gwi_source *source);
void gwi_record_free(gwi_record *record);

#endif
