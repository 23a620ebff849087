/*
 * Passes data between a device and the host in chunks, through a few pinned buffers. A chunk is
 * downloaded, processed on the host and uploaded, while the device copies its neighbours.
 */
#pragma once

#include "core/device/pinned.h"

typedef struct gwi_staging gwi_staging;
typedef gw_status (*gwi_chunk_step)(gwi_staging *staging, size_t chunk, char *buffer);

/* The first member of its user's own struct. */
struct gwi_staging {
    gwi_stream down, up; /* may be the same */
    gwi_deadline deadline;
    gwi_pinned **buffers; /* chunk c has buffer c % `depth` */
    size_t depth;
    size_t chunks; /* `download` may lower it, on finding that there is no such chunk */
    /* The first and last only queue copies, in their streams, and may be null. */
    gwi_chunk_step download, process, upload;
    bool process_recycles; /* it calls gwi_staging_recycle() for the chunks before its own */
    size_t recycled;
};

/* Returns once the last upload has been queued. */
gw_status gwi_staging_run(gwi_staging *staging);
/* Waits for that upload. */
gw_status gwi_staging_await(const gwi_staging *staging);
/* Queues the upload of each chunk below `end`, and the download that takes over its buffer. */
gw_status gwi_staging_recycle(gwi_staging *staging, size_t end);
