/* An ordered set of ranks, with a lane to each, that succeeds or fails as one. */
#pragma once

#include "core/base/nontemporal.h"
#include "core/runtime/context.h"
#include "core/runtime/queue.h"
#include "core/runtime/topology.h"

extern const gwi_kind gwi_group_kind;

enum { GWI_SMALLEST_FRAME = 16 << 10 };

typedef struct {
    int job_rank, node;
    gwi_lane *lane;    /* null for this rank */
    gwi_lane *results; /* a second, so that a reduction's results do not queue behind its terms */
    /* Only these are connected and watched. */
    atomic_bool is_contact;
    bool was_told; /* why this rank has left; under the context's lock while the group is listed */
    _Atomic double gone_at; /* when it was seen to have left or died, or 0 */
    _Atomic double checked_at;
    gwi_frame_copier copier; /* for the frames that go to it; only the running work touches it */
} gwi_member;

struct gw_group {
    gwi_object object;
    gw_context *context;
    gw_group *next;    /* in the context's list */
    gw_group *parent;  /* if that group fails, so does this one */
    bool fails_parent; /* and the other way round */
    uint64_t id, splits, shrinks, shardings;
    int rank, size;
    bool shares_memory; /* all its ranks can map each other's heaps */
    gwi_topology topology;
    size_t frame_bytes;
    gwi_member *members;
    gwi_queue queue;

    struct gwi_channel_name *channel_names; /* an object of channel/, under the context's lock */

    atomic_bool failed, closed;
    gwi_error failure; /* the first cause */

    struct gwi_team
        *team; /* an object with the state of its collectives, or null before the first */
};

/*
 * Opens this rank's side of a group of `size` ranks of the job, without waiting for the others. The
 * group keeps `context` alive. Null `job_ranks` opens the world, which belongs to the context.
 */
gw_status gwi_group_open(gw_context *context, uint64_t id, int size, const int *job_ranks,
                         gw_group **group);
/* The same for a channel's two ranks. Its frames are larger, since they buffer its messages. */
gw_status gwi_group_open_pair(gw_context *context, uint64_t id, const int *job_ranks,
                              gw_group **group);
/* Call before a member's `lane` carries frames. Those that the topology names are contacts already.
 */
gw_status gwi_member_contact(gw_group *group, int rank);
/* The same for all members. */
gw_status gwi_group_contact_all(gw_group *group);
/* The same for a member's `results`. */
gw_status gwi_member_open_results(gw_group *group, int rank);

/* For the world. Any other group ends by gwi_release(). */
void gwi_group_destroy(gw_group *group);

/* `group` fails when `parent` does, or at once if that has failed, and keeps it alive. */
void gwi_group_set_parent(gw_group *group, gw_group *parent);
/* The same, and each fails with the other. */
void gwi_group_make_part_of(gw_group *group, gw_group *whole);
/* The same for a parent that has failed: only aborting it again fails `group`. */
void gwi_group_set_failed_parent(gw_group *group, gw_group *parent);

/* GW_OK, or why the group takes no more work. */
gw_status gwi_group_status(gw_group *group);
/* GW_ERROR_PEER if one of its channels or parts has failed so, and else GW_OK. */
gw_status gwi_group_loss_below(gw_group *group);
/* Fails the group on every rank with this thread's message. Returns the group's first cause. */
gw_status gwi_group_fail(gw_group *group, gw_status status);
/* Of a group that has failed: tells the members that have not been told yet. */
void gwi_group_tell_all(gw_group *group);
/* Aborts one group, or all of the context's if `group` is null. */
void gwi_group_abort(gw_context *context, gw_group *group, const char *reason);
