/*
 * The side of an optimizer that lies on its list's device. The device keeps a ledger of the loss
 * scale, the decision and the step counts, so that it can decide a step without the host. The
 * optimizer's own fields mirror the ledger, and are current after gwi_resident_settle().
 *
 * The device's default stream is held behind each step. So whatever has no stream of its own, such
 * as freeing memory or saving a checkpoint, comes after the step by using that one.
 */
#ifndef GWI_OPTIMIZER_DEVICE_STATE_H
#define GWI_OPTIMIZER_DEVICE_STATE_H

#include "core/collective/device/coalesced.h"
#include "core/optimizer/optimizer.h"
#include "kernels/device_step.h"

typedef struct {
    gwi_device_tally tally;
    gwi_device_outcome outcome;
    int64_t steps[]; /* by index in the list */
} gwi_ledger;

/* In pinned memory. */
typedef struct gwi_look {
    gwi_device_outcome outcome;
    struct gwi_look *next_spare;
} gwi_look;

typedef struct gwi_resident {
    const gwi_device *device;
    gwi_event *done; /* behind the last step */
    gwi_device_block ledger;
    gwi_block ledger_copy;
    bool ahead;   /* the ledger has steps that the mirror lacks */
    bool written; /* the mirror has no changes that the ledger lacks */
    bool tallied; /* the tally is not empty */

    /* The rules and parts of a step. Only what differs from the last is sent. */
    gwi_device_block table, terms;
    gwi_block table_wanted, table_sent;
    size_t table_sent_bytes;
    gwi_device_step step;

    /* A bound on the skips in a row, which a look at a recent outcome lowers without waiting. */
    int64_t most_skips, steps_since_look;
    gwi_look *look;
    gwi_event *looked;
    bool looking;

    gwi_device_block merges; /* a gwi_merge_outcome for each sparse gradient */
    gwi_block merges_copy;
    gwi_run_scratch publishing;
} gwi_resident;

/* Gives the optimizer its `resident`, if its list has a device by now. */
gw_status gwi_resident_open(gw_optimizer *optimizer);
void gwi_resident_close(gw_optimizer *optimizer);

/* Waits for one of its events, until the context's deadline. */
gw_status gwi_resident_await(const gw_optimizer *optimizer, gwi_event *event);

/* Both do nothing without a `resident`. The first waits for the device if the mirror is behind. */
gw_status gwi_resident_settle(gw_optimizer *optimizer);
/* Call before changing the mirror. */
gw_status gwi_resident_edit(gw_optimizer *optimizer);

/* Brackets a step's work in `stream`. Once the first has been called, the second must be. */
gw_status gwi_resident_enter(gw_optimizer *optimizer, gwi_stream stream);
gw_status gwi_resident_leave(gw_optimizer *optimizer, gwi_stream stream);

/* After a step that the device decides: whether it may have reached `max_skips`. Never waits. */
gw_status gwi_resident_watch_skips(gw_optimizer *optimizer, gwi_stream stream,
                                   bool *may_have_diverged);

#endif
