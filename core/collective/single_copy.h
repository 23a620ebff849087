/* Memory that all ranks of a group on one host map. It lives until the last of them lets it go. */
#pragma once

#include "core/runtime/group.h"

typedef struct {
    gw_context *context;
    int owner; /* the rank of the job in whose heap it lies: the group's first */
    gwi_region region;
    char *data; /* at the start of a page */
    size_t bytes;
} gwi_single_copy;

static inline bool gwi_can_have_single_copy(const gw_group *group) {
    return group->size == 1 || group->shares_memory;
}

/* Zeros. Free `copy` after a failure too. Collective. */
gw_status gwi_single_copy_create(gw_group *group, size_t bytes, const char *purpose,
                                 gwi_single_copy *copy);
void gwi_single_copy_free(gwi_single_copy *copy);
/*
 * Asks for huge pages for this rank's share of some bytes, which takes their memory now. Scattered
 * reads are then faster. It needs Linux 6.1, and otherwise changes nothing.
 */
void gwi_single_copy_use_huge_pages(const gw_group *group, char *data, size_t bytes);

static inline gwi_heap *gwi_single_copy_heap(const gwi_single_copy *copy) {
    return &copy->context->link.heaps[copy->owner];
}

/* Where an address within `data` lies in that heap, which is the same on all ranks. */
static inline uint64_t gwi_single_copy_offset(const gwi_single_copy *copy, const char *address) {
    return copy->region.offset + (uint64_t)(address - copy->region.data);
}
