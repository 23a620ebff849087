/* Storage in this rank's heap, which the other ranks of its host can map. */
#include "core/runtime/context.h"

#include "core/base/cgroup.h"

#include <inttypes.h>

/* Reading the cgroup's files costs about as much as the first touch of so many bytes. */
enum { BYTES_BETWEEN_CHECKS = 1 << 20 };

/*
 * Shared memory can be written by a rank that has not yet seen a group fail, and by a forked child.
 * So what was in use at either event, each of which changes this number, is never used again.
 */
static uint64_t epoch_of(const gw_context *context) {
    return context->failures + gwi_fork_count();
}

typedef struct {
    gw_context *context;
    gwi_heap_range *range;
    uint64_t epoch;
} allocation;

static void free_allocation(void *user) {
    allocation *held = user;
    gw_context *context = held->context;
    if (held->range)
        gwi_segments_free(&context->segments, gwi_link_heap(&context->link), held->range,
                          held->epoch == epoch_of(context));
    gwi_release(context);
    free(held);
}

/*
 * The kernel grants memory past a cgroup's limit, and kills a process when it is touched. Ranks
 * allocate at the same time, so each also counts what the others have not yet touched.
 */
gw_status gwi_shared_check_cgroup(gw_context *context, size_t bytes, const char *purpose) {
    const gwi_memory_limit cgroup = gwi_cgroup_memory();
    if (!cgroup.limit)
        return GW_OK;
    const gwi_link *link = &context->link;
    gwi_heap_header(gwi_link_heap(link))->cgroup = cgroup.id;
    uint64_t shared = 0;
    for (int rank = 0; rank < link->ranks; rank++) {
        const gwi_heap *heap = &link->heaps[rank];
        if (heap->header.data && gwi_heap_header(heap)->cgroup == cgroup.id)
            shared += gwi_heap_header(heap)->shared_bytes;
    }
    /* Pages that could not be given back count as used, and may be these very bytes. */
    const uint64_t fresh = gwi_link_heap(link)->undiscarded_end ? 0 : bytes;
    const uint64_t needed = GWI_MAX(shared, cgroup.used + fresh);
    if (needed <= cgroup.limit)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MEMORY,
                    "out of memory: with %zu shared bytes for %s, this job's cgroup would need at "
                    "least %" PRIu64 " bytes, but its %s allows %" PRIu64,
                    bytes, purpose, needed, cgroup.file, cgroup.limit);
}

static gw_status allocate(gwi_storage *storage, size_t bytes, const char *purpose) {
    allocation *held = storage->deleter_user;
    gw_context *context = held->context;
    const bool staggered = bytes >= (size_t)4 * GWI_PAGE;
    GWI_TRY(gwi_segments_allocate(&context->segments, gwi_link_heap(&context->link),
                                  bytes + (staggered ? GWI_PAGE : 0), purpose, &held->range,
                                  &storage->data));
    storage->segment = gwi_segment_of(held->range);
    storage->context = context;
    if (staggered) {
        /* By rank too, since all allocate in the same order and then sum each other's memory. */
        const size_t shift = gwi_stagger() + (size_t)context->link.rank * 17 * GWI_CACHE_LINE;
        storage->data += (shift - (uintptr_t)storage->data) % GWI_PAGE;
    }
    context->unchecked_bytes += held->range->bytes;
    if (context->unchecked_bytes < BYTES_BETWEEN_CHECKS)
        return GW_OK;
    GWI_TRY(gwi_shared_check_cgroup(context, bytes, purpose));
    context->unchecked_bytes = 0;
    return GW_OK;
}

gw_status gwi_storage_create_shared(gw_context *context, size_t bytes, const char *purpose,
                                    gwi_storage **storage) {
    allocation *held = gwi_allocate(1, sizeof *held, purpose);
    gwi_storage *made;
    if (!held || gwi_storage_adopt(free_allocation, held, &made) != GW_OK) {
        free(held);
        return GW_ERROR_MEMORY;
    }
    *held = (allocation){gwi_retain(context), NULL, epoch_of(context)};
    return GWI_KEEP_IF_OK(allocate(made, bytes, purpose), made, storage);
}

gw_status gwi_tensor_create_shared(gw_context *context, gw_dtype dtype, int dimensions,
                                   const int64_t *shape, gw_tensor **tensor) {
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, dimensions, shape, NULL, &made));
    const gw_status status =
        gwi_storage_create_shared(context, gwi_tensor_bytes(made), "a tensor", &made->storage);
    made->data = status == GW_OK ? made->storage->data : NULL;
    return GWI_KEEP_IF_OK(status, made, tensor);
}
