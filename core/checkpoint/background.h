/*
 * The end of a save, on a thread of its own. The process remembers each until its outcome has been
 * reported, so a failure cannot be lost: at the latest it is printed at exit, with a status of 1.
 */
#pragma once

#include "core/runtime/request.h"

typedef struct gwi_background gwi_background;

/* All that can fail, so that ranks can agree on it before any starts. Gives a thread that waits. */
gw_status gwi_background_create(const gw_context *context, gwi_background **job,
                                gw_request **request);
/* Takes over `job`. A null `body` only ends the thread. */
void gwi_background_start(gwi_background *job, gw_status (*body)(void *user), void *user);
/* Waits for the context's jobs. Fails if one has failed, and that has not been reported yet. */
gw_status gwi_background_settle(const gw_context *context);
/* The same, with one outcome on all ranks, unless the group has failed. Collective. */
gw_status gwi_background_agree(gw_group *group, const char *name);
