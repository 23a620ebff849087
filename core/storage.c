#include "core/base/cgroup.h"
#include "core/context.h"
#include "core/tensor.h"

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

static void destroy(gwi_object *object) {
    gwi_storage *storage = (gwi_storage *)object;
    gw_context *context = storage->context;
    if (storage->deleter)
        storage->deleter(storage->deleter_user);
    if (context)
        gwi_segments_free(&context->segments, gwi_link_heap(&context->link), storage->range,
                          storage->epoch == epoch_of(context));
    gwi_release(context);
    gwi_block_free(&storage->block);
    free(storage);
}

static const gwi_kind storage_kind = {"storage", destroy};

gw_status gwi_storage_adopt(gw_deleter_fn deleter, void *user, gwi_storage **storage) {
    gwi_storage *made = gwi_object_create(&storage_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->deleter = deleter;
    made->deleter_user = user;
    *storage = made;
    return GW_OK;
}

/*
 * The kernel grants memory past a cgroup's limit, and kills a process when it is touched. Ranks
 * allocate at the same time, so each also counts what the others have not yet touched.
 */
static gw_status check_cgroup(gw_context *context, size_t bytes, const char *purpose) {
    const gwi_memory_limit cgroup = gwi_cgroup_memory();
    if (!cgroup.limit)
        return GW_OK;
    const gwi_link *link = &context->link;
    gwi_heap_usage_of(gwi_link_heap(link))->cgroup = cgroup.id;
    uint64_t shared = 0;
    for (int rank = 0; rank < link->ranks; rank++) {
        const gwi_heap *heap = &link->heaps[rank];
        if (heap->front.data && gwi_heap_usage_of(heap)->cgroup == cgroup.id)
            shared += gwi_heap_usage_of(heap)->bytes;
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

static gw_status allocate_shared(gwi_storage *storage, gw_context *context, size_t bytes,
                                 const char *purpose) {
    const bool staggered = bytes >= (size_t)4 * GWI_PAGE;
    storage->epoch = epoch_of(context);
    GWI_TRY(gwi_segments_allocate(&context->segments, gwi_link_heap(&context->link),
                                  bytes + (staggered ? GWI_PAGE : 0), purpose, &storage->range,
                                  &storage->data));
    storage->context = gwi_retain(context);
    if (staggered) {
        /* By rank too, since all allocate in the same order and then sum each other's memory. */
        const size_t shift = gwi_stagger() + (size_t)context->link.rank * 17 * GWI_CACHE_LINE;
        storage->data += (shift - (uintptr_t)storage->data) % GWI_PAGE;
    }
    context->unchecked_bytes += storage->range->bytes;
    if (context->unchecked_bytes < BYTES_BETWEEN_CHECKS)
        return GW_OK;
    GWI_TRY(check_cgroup(context, bytes, purpose));
    context->unchecked_bytes = 0;
    return GW_OK;
}

static gw_status allocate(gwi_storage *storage, gw_context *context, size_t bytes,
                          const char *purpose) {
    if (context)
        return allocate_shared(storage, context, bytes, purpose);
    GWI_TRY(gwi_block_allocate(&storage->block, bytes, purpose));
    storage->data = storage->block.data;
    return GW_OK;
}

gw_status gwi_storage_create(gw_context *context, size_t bytes, const char *purpose,
                             gwi_storage **storage) {
    gwi_storage *made;
    GWI_TRY(gwi_storage_adopt(NULL, NULL, &made));
    const gw_status status = allocate(made, context, bytes, purpose);
    if (status == GW_OK)
        *storage = made;
    else
        gwi_release(made);
    return status;
}
