/*
 * The side of an optimizer that lies on its list's device. The device keeps the step state, which
 * is the loss scale, the last decision and the step counts, so that it can decide a step without
 * the host. The optimizer's own fields are the host's copy, current after gwi_device_state_fetch().
 *
 * The device's default stream is held behind each step. So whatever has no stream of its own, such
 * as freeing memory or saving a checkpoint, comes after the step by using that one.
 */
#pragma once

#include "core/device/pinned.h"
#include "core/optimizer/optimizer.h"

typedef struct {
    gwi_step_outcome outcome;
    int64_t steps[]; /* by index in the list */
} gwi_step_state;

typedef struct gwi_device_state {
    const gwi_device *device;
    gwi_event *done; /* behind the last step */
    gwi_device_block step_state, tally;
    gwi_block step_state_copy;
    bool ahead;   /* the device has taken steps that the host does not know of */
    bool written; /* the host has made no changes that the device does not know of */
    bool tallied; /* the tally is not empty */

    /* The rules and parts of a step. Only what differs from the last is sent. */
    gwi_device_block table, terms;
    gwi_block table_wanted, table_sent;
    size_t table_sent_bytes;
    gwi_device_step step;
    gwi_launch_mark last_launch; /* on the list's group, when that step had been queued */

    /* A bound on the skips in a row, which a probe of a recent outcome lowers without waiting. */
    int64_t most_skips, steps_since_probe;
    gwi_pinned *probe; /* a gwi_step_outcome */
    bool probing;

    gwi_device_block merges; /* a gwi_merge_outcome for each part */
    gwi_block merges_copy;
} gwi_device_state;

/* Gives the optimizer its `on_device`, if its list has a device by now. */
gw_status gwi_device_state_open(gw_optimizer *optimizer);
void gwi_device_state_close(gw_optimizer *optimizer);

/* These three do nothing without an `on_device`. The first waits for the last step. */
gw_status gwi_device_state_await(const gw_optimizer *optimizer);
/* Brings the host's copy up to date, waiting for the device only if it is not. */
gw_status gwi_device_state_fetch(gw_optimizer *optimizer);
/* Call before changing the host's copy. */
gw_status gwi_device_state_edit(gw_optimizer *optimizer);

/* Brackets a step's work in `stream`. Once the first has been called, the second must be. */
gw_status gwi_device_state_enter(gw_optimizer *optimizer, gwi_stream stream);
gw_status gwi_device_state_leave(gw_optimizer *optimizer, gwi_stream stream);

/* After a step that the device decides: whether it may have reached `max_skips`. Never waits. */
gw_status gwi_device_state_watch_skips(gw_optimizer *optimizer, gwi_stream stream,
                                       bool *may_have_diverged);
