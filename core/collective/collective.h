/*
 * Every collective starts with the header check: each rank sends each other one a header that says
 * what it is about to do, and no data is touched until all agree. A small collective carries its
 * data behind the header and is then done, in one hop. A larger one goes on to run operations.
 * Unless the group is flat, headers and that data go through relay.h.
 */
#pragma once

#include "core/base/call_name.h"
#include "core/collective/team.h"
#include "core/runtime/request.h"

/* After the name, it must be equal on all ranks. It has no padding, so bytes can be compared. */
typedef struct {
    char name[GWI_CALL_NAME_BYTES]; /* in a frame, the user's call if there is one */
    uint32_t kind;                  /* a hash of the collective's own name */
    uint32_t sequence;
    uint64_t count;   /* elements */
    uint64_t digest;  /* of whatever else must agree */
    int32_t root;     /* or -1 */
    int16_t dtype;    /* or 0 */
    int8_t reduction; /* or 0 */
    bool has_label;   /* at the end of the frame */
} gwi_header;

typedef struct gwi_collective gwi_collective;

/* Any of these may be null. With no `run`, `unpack` finishes the collective. */
typedef struct {
    /* Writes what goes behind the header to one rank, and returns its size. */
    size_t (*pack)(gwi_collective *collective, int rank, void *payload);
    /* Reads each peer's `payload`. Must not block. */
    gw_status (*unpack)(gwi_collective *collective);
    gw_status (*run)(gwi_collective *collective);
} gwi_phases;

enum { GWI_MOST_DIGESTED = 32 };

/* The first of the numbers that a header's digest stands for. They explain a mismatch. */
typedef struct {
    int64_t count, first[GWI_MOST_DIGESTED];
} gwi_digested;

/* The first member of each collective's own struct. */
struct gwi_collective {
    gwi_work work;
    gw_group *group;
    const gwi_phases *phases;
    gwi_header header;
    /* Lists the numbers behind the header's digest, to name a mismatch. 0 means equal shards. */
    void (*list_digested)(const gwi_collective *collective, gwi_digested *numbers);
    const char *digested_are;       /* such as "with counts" */
    const gwi_text *label;          /* if set, a longer name for messages; it is not compared */
    bool payloads_differ;           /* `pack` writes each rank another */
    char call[GWI_CALL_NAME_BYTES]; /* the user's, if that has another name */
    int state;
    double since;
    double uncounted_since, looked_at; /* for the counters, while somebody waits; else 0 */
};

/* If there is no memory for the group's team, this fails the group, and so the collective. */
void gwi_collective_init(gwi_collective *collective, gw_group *group, const gwi_phases *phases,
                         const char *name, gw_dtype dtype, size_t count);

/* As gwi_request_submit(), keeping the group and up to two more objects alive. */
gw_status gwi_collective_submit(gwi_collective *collective, size_t bytes, void *first, void *second,
                                gw_request **request);

/* ---- call.c: a collective that is one operation ---- */

typedef struct {
    gwi_collective collective;
    gwi_op op;
    const gwi_storage *storage; /* of a reduction's one operand, if that may be shared */
    gwi_event *ready;           /* on a device: behind what the caller's stream held */
    gwi_stream *follower; /* if set, this stream waits for the device in place of the caller */
    bool only_opens;      /* the group's device communicator */
    void *operands;       /* a request's own copy, and that of the label */
} gwi_call;

/* The header shows `count` of `dtype`, which may be 0. */
void gwi_call_init(gwi_call *call, gw_group *group, const char *name, gw_dtype dtype, size_t count,
                   const gwi_op *op);
/*
 * As gwi_collective_submit(). On a device it starts behind what `stream` holds now. This thread
 * launches NCCL, so even with a request the call then waits until all ranks have made it.
 */
gw_status gwi_call_submit(gwi_call *call, gw_stream stream, void *first, void *second,
                          gw_request **request);
/* Both, for a blocking call of the library's own. */
gw_status gwi_call_run(gw_group *group, const char *name, const gwi_op *op, gw_stream stream);
/* The same, but on a device it only launches: `stream` waits for the result, and the host not. */
gw_status gwi_call_queue(gw_group *group, const char *name, const gwi_op *op, gwi_stream stream);
/* Opens a group's device communicator, unless it is open or `device` is null. Collective. */
gw_status gwi_call_open_device(gw_group *group, const char *name, const gwi_device *device);
