/*
 * Fully sharded weights on one host. There is a single copy, which each rank maps twice. A step
 * updates its shard through the shared mapping. The caller gets the "view", a copy-on-write
 * mapping: it shows every update, but a write to it makes the page private. So code that changes a
 * weight on each rank can neither crash nor change it several times. A private page misses later
 * updates, so a step looks for them first.
 */
#pragma once

#include "core/collective/single_copy.h"

typedef struct gwi_sharded_weights {
    gwi_single_copy copy;
    char *view;
    int page_map;          /* /proc/self/pagemap, or -1 */
    gw_sharding *sharding; /* that this is a part of */
    struct gwi_sharded_weights *next;
} gwi_sharded_weights;

/* Zeros. Call the next function after a failure too. Collective. */
gw_status gwi_sharded_weights_create(gw_sharding *sharding, gw_group *group, size_t bytes,
                                     gwi_sharded_weights *self);
/* Accepts zeros. */
void gwi_sharded_weights_free(gwi_sharded_weights *self);

/* Those whose view holds this memory, which the caller keeps alive; or null. */
gwi_sharded_weights *gwi_sharded_weights_find(gw_context *context, const void *data, size_t bytes);

/* The place in the shared mapping of an address in the view. */
static inline char *gwi_sharded_weights_writable(const gwi_sharded_weights *self,
                                                 const void *data) {
    return self->copy.data + ((const char *)data - self->view);
}

/* Frees this rank's private pages among these bytes. With `keeps`, their values go to all ranks. */
gw_status gwi_sharded_weights_flush(const gwi_sharded_weights *self, const void *data, size_t bytes,
                                    bool keeps);
/* Whether this rank has changed any of them. Private pages that have no change are freed. */
bool gwi_sharded_weights_are_written(const gwi_sharded_weights *self, const void *data,
                                     size_t bytes);
