/* What this rank is doing, for others' error messages, and what they were doing, for its own. */
#pragma once

#include "core/base/text.h"
#include "core/runtime/siblings.h"

/* `name` has `bytes` bytes, padded with zeros. `awaited` is a rank of the job, or -1. */
static inline void gwi_last_operation_note(gw_context *context, const char *name, size_t bytes,
                                           gw_dtype dtype, uint64_t count, int awaited) {
    gwi_last_operation last = {.dtype = dtype, .count = count, .awaited = awaited};
    last.awaited_at = awaited >= 0 ? gwi_now() : 0;
    memcpy(last.name, name, bytes < sizeof last.name ? bytes : sizeof last.name);
    gwi_last_operation_store(context->last_operation, &last);
    if (context->has_siblings)
        gwi_siblings_store(context, &last);
}

static inline void gwi_last_operation_end(gw_context *context) {
    gwi_last_operation_clear_awaited(context->last_operation);
    if (context->has_siblings)
        gwi_siblings_clear_awaited(context);
}

/* Such as "all_reduce of 8 float32". Empty before any work. */
gwi_text gwi_last_operation_text(const gwi_last_operation *last);

/* Ranks of the job, each of which waits for the next. */
typedef struct {
    int ranks[256], length;
    gwi_last_operation last; /* of the one at the far end */
    bool has_answered;       /* that one */
    bool is_circle;          /* it waits for one of the others, or for this rank */
    int cause; /* that one too, or the lowest of the circle: the same from any start */
} gwi_chain;

/*
 * The chain that starts at `job_rank`, as far as it is known. A rank that has not been seen waiting
 * for `stale` seconds ends it. With `ping`, later calls know more of it.
 */
void gwi_chain_find(const gw_context *context, int job_rank, double stale, bool ping,
                    gwi_chain *chain);

static inline int gwi_chain_end(const gwi_chain *chain) {
    return chain->ranks[chain->length - 1];
}

/* Call now and then while waiting for a rank, to hear from those that it waits for in turn. */
void gwi_last_operation_follow(const gw_context *context, int job_rank);

/* Adds a clause such as "; rank 2 last began barrier" to `text`. */
void gwi_last_operation_describe(const gw_context *context, int job_rank, gwi_text *text);
/* The rank at the far end of the chain of waits that starts at `job_rank`. */
int gwi_last_operation_culprit(const gw_context *context, int job_rank);
/* Whether a rank is known to wait for another. */
bool gwi_last_operation_is_waiting(const gw_context *context, int job_rank);
