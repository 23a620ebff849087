/*
 * Moves descriptions between the ranks of a group. Each call takes this rank's `status` so far, and
 * succeeds on all ranks or on none. The group stays usable.
 */
#pragma once

#include "core/checkpoint/buffer.h"
#include "core/collective/agree.h"

/*
 * One level of a binary tree whose root is rank 0: each odd multiple of `distance` sends `mine` to
 * the rank that far below it. `received` is left empty on the others.
 */
gw_status gwi_transfer_to_parent(gw_group *group, const char *name, gw_status status, int distance,
                                 gwi_bytes mine, gwi_buffer *received);
/* Gives every rank a copy of rank 0's buffer. */
gw_status gwi_transfer_from_root(gw_group *group, const char *name, gw_status status,
                                 gwi_buffer *buffer);
