/*
 * A lane carries frames between two ranks, in order, both ways. Each direction has a few slots, so
 * memory is bounded and a slow reader holds the writer back. Frames are written and read in place.
 *
 * Nothing here blocks. One thread may write while another reads; hang_up and notice are thread
 * safe.
 */
#pragma once

#include "core/base/error.h"
#include "core/base/eventcount.h"

#include <stdbool.h>
#include <stddef.h>

/* Slots each way. A lane over a network adds more, until they cover its bandwidth times its delay.
 */
enum { GWI_LANE_SLOTS = 4, GWI_LARGEST_FRAME = 512 << 10 };

typedef struct gwi_lane gwi_lane;

typedef struct {
    /* Gives it its slots, before the next five are used. It may be null, and be called again. */
    gw_status (*prepare)(gwi_lane *lane);
    /* Room for the next frame, aligned to a cache line, or null if there is none yet. */
    void *(*reserve)(gwi_lane *lane);
    void (*commit)(gwi_lane *lane, size_t bytes);
    /* The oldest unread frame, or null. It stays valid until consume. */
    const void *(*peek)(gwi_lane *lane, size_t *bytes);
    void (*consume)(gwi_lane *lane);
    /* Whether every committed frame would still arrive if this process exited now. */
    bool (*is_settled)(gwi_lane *lane);
    /* Tells the peer, once and past any queued frames, why nothing more will come. */
    void (*hang_up)(gwi_lane *lane, const gwi_error *cause);
    /* Why the peer hung up, or null. The status is GW_OK if it simply left. */
    const gwi_error *(*notice)(gwi_lane *lane);
    /* Whether the peer or its connection is gone. Waiters must poll this, a system call each. */
    bool (*is_lost)(gwi_lane *lane);
    void (*close)(gwi_lane *lane);
    /* How long frames may still trickle in after the peer is known to be gone. */
    double drain_seconds;
} gwi_lane_ops;

struct gwi_lane {
    const gwi_lane_ops *ops;
    /* Notified when a frame, room or a notice comes. So is the link's, for all its lanes. */
    gwi_eventcount *eventcount;
};
