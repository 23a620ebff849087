/*
 * Moves descriptions to and from rank 0 of a group. Each call takes this rank's `status` so far,
 * and succeeds on all ranks or on none. The group stays usable.
 */
#ifndef GWI_CHECKPOINT_RELAY_H
#define GWI_CHECKPOINT_RELAY_H

#include "core/checkpoint/json.h"
#include "core/collective/collective.h"

typedef gw_status (*gwi_receiver)(void *user, int rank, gwi_bytes text);

/* Rank 0 passes each rank's text to `receiver`, in order, holding one at a time. */
gw_status gwi_relay_collect(gw_group *group, const char *name, gw_status status, gwi_bytes mine,
                            gwi_receiver receiver, void *user);
/* Gives every rank a copy of rank 0's text, which it frees even after a failure. */
gw_status gwi_relay_share(gw_group *group, const char *name, gw_status status, gwi_bytes *text);

#endif
