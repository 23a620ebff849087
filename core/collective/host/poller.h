/*
 * For an algorithm that tries all its lanes in turn, and never waits for one alone. So no lane
 * stands still for a round trip on another, and each can keep as much in flight as it has room for.
 */
#pragma once

#include "core/collective/team.h"

/* Set `group`, and start the rest from zeros. */
typedef struct {
    gw_group *group;
    gwi_wait wait;
    bool has_moved;   /* in this pass */
    gw_status status; /* after a failure nothing moves */
} gwi_poller;

/* Which of a member's lanes. */
typedef enum { GWI_MAIN, GWI_RESULTS } gwi_way;

/* These two give null if the lane is not ready, and may be repeated. */
void *gwi_poller_reserve(gwi_poller *self, int rank, gwi_way way);
const void *gwi_poller_peek(gwi_poller *self, int rank, gwi_way way, size_t bytes);
void gwi_poller_commit(gwi_poller *self, int rank, gwi_way way, size_t bytes);
void gwi_poller_consume(gwi_poller *self, int rank, gwi_way way, size_t bytes);

/* Each moves an iovec's next `bytes` as one frame, or returns false. Zero bytes need no lane. */
bool gwi_poller_send(gwi_poller *self, int rank, gwi_way way, gwi_iovec *iovec, size_t bytes);
bool gwi_poller_receive(gwi_poller *self, int rank, gwi_way way, gwi_iovec *iovec, size_t bytes);

/* Ends a pass that has left work. If nothing moved, it checks on the awaited ranks, and pauses. */
gw_status gwi_poller_pause(gwi_poller *self);
