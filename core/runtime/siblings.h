/*
 * A process may have several contexts, such as one for each of torch's process groups. A rank that
 * is missed in one may be busy or waiting in another, so they all show the same last operation.
 */
#pragma once

#include "core/runtime/context.h"

/* For a context whose link is open. One that has no other process, or this one twice, stays out. */
void gwi_siblings_join(gw_context *context);
/* Also for one that has not joined. */
void gwi_siblings_leave(gw_context *context);

/* Stores `last` in the context's siblings, each of which has its own number for an awaited rank. */
void gwi_siblings_store(const gw_context *context, const gwi_last_operation *last);
void gwi_siblings_clear_awaited(const gw_context *context);

/*
 * As gwi_link_claim(), from the rank that is `distance` after `rank`. Waits in different contexts
 * must meet at the same one, so it counts in the oldest context that has that rank's process.
 */
gwi_claim_answer gwi_siblings_claim(const gw_context *context, int rank, int distance,
                                    double quiet);
