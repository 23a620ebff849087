/* A rank's slices of many parameters, taken as one run of bytes, so that they travel in full
 * frames. */
#ifndef GWI_COLLECTIVE_IOVEC_H
#define GWI_COLLECTIVE_IOVEC_H

#include "core/runtime/wait.h"

typedef struct gwi_byte_run gwi_byte_run;

struct gwi_byte_run {
    /* Sets `data` and `bytes` to the next span, which may be empty, or returns false at the end. */
    bool (*next)(gwi_byte_run *run);
    const void *source; /* this and the next three fields are for `next` */
    int rank;
    size_t item, position;
    char *data; /* what is left of the current span */
    size_t bytes;
    size_t left; /* of the whole run */
};

gwi_byte_run gwi_byte_run_open(bool (*next)(gwi_byte_run *), const void *source, int rank);

/* The size of the run's next frame, or 0 at its end. */
static inline size_t gwi_byte_run_frame(const gwi_byte_run *run, const gw_group *group) {
    return GWI_MIN(run->left, group->frame_bytes);
}

/* Passes 1 to `most` adjacent bytes, and returns how many. The run must have some left. */
size_t gwi_byte_run_take(gwi_byte_run *run, size_t most, char **data);

/* Each moves the run's next frame, if it has one, inside a running collective. */
gw_status gwi_byte_run_send(gwi_byte_run *run, gw_group *group, int to);
gw_status gwi_byte_run_receive(gwi_byte_run *run, gw_group *group, int from);

#endif
