/*
 * An exchange of small records among all ranks, for a group that is not flat. Ranks give theirs to
 * their node's leader, the leaders gather in rounds, and each hands the result out. So a leader
 * sends a message for each local rank and a few for each round, and any other rank sends one.
 *
 * A record is for all ranks, or for one. Equal records of neighbouring ranks travel as one, so the
 * headers of ranks that agree take no more room than one. Nothing in a message depends on the call
 * that it is part of, so it also ends if the ranks disagree on that.
 */
#pragma once

#include "core/runtime/wait.h"

enum { GWI_TO_ALL = -1 };

/* Starts as zeros, and keeps its memory. */
typedef struct {
    gwi_block records, outbox; /* all that this rank has had, and the stage's messages */
    size_t used;
    gwi_block tables;
    size_t *for_all, *for_this_rank; /* by sender: 1 + where its record lies, or 0 */
    struct gwi_relayed *messages;    /* of the stage */
    int message_count, stage;
    size_t indexed; /* bytes of `records` */
    /* Ranks of the group: one that this rank waits for, and the last to come, as far as it knows.
     */
    int awaited, latest;
    bool has_waited;
} gwi_relay;

gw_status gwi_relay_begin(gw_group *group, gwi_relay *self);
/* Room for a record of this rank's, of up to a frame. Add it before asking for more. */
gw_status gwi_relay_reserve(gw_group *group, gwi_relay *self, void **room);
/* Each rank may add one for all, and one for each other rank. */
void gwi_relay_add(gw_group *group, gwi_relay *self, int to, size_t bytes);

/* Goes as far as it can without blocking. Until it is done, `awaited` is set. */
gw_status gwi_relay_poll(gw_group *group, gwi_relay *self, bool *is_done);
/* Blocks until it is done. */
gw_status gwi_relay_finish(gw_group *group, gwi_relay *self);

/* Then gives a rank's record for all, or the one for this rank. Null if there is none. */
const char *gwi_relay_record(const gwi_relay *self, int rank, bool is_for_all, size_t *bytes);
void gwi_relay_free(gwi_relay *self);
