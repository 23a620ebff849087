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
    int page_map;         /* /proc/self/pagemap, or -1 */
    gwi_storage *storage; /* whose release frees this */
    struct gwi_sharded_weights *next;
} gwi_sharded_weights;

gw_status gwi_tensor_create_sharded(gw_group *group, gw_dtype dtype, int dimensions,
                                    const int64_t *shape, gw_tensor **tensor);
gw_status gwi_tensor_commit_writes(gw_group *group, const gw_tensor *tensor, int root);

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
