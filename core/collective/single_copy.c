#include "core/collective/single_copy.h"

#include "core/collective/agree.h"

#include <errno.h>
#include <sys/mman.h>

static const char name[] = "allocating sharded memory";

/* The region starts with a flag for each rank of the job: whether it still uses the memory. */
static atomic_bool *users_of(const gwi_single_copy *copy) {
    return (atomic_bool *)copy->region.data;
}

static gw_status allocate(gwi_single_copy *copy, size_t bytes, const char *purpose) {
    gwi_heap *heap = gwi_single_copy_heap(copy);
    GWI_TRY(gwi_heap_allocate(heap, bytes, purpose, &copy->region));
    gwi_heap_header(heap)->shared_bytes += copy->region.bytes;
    users_of(copy)[copy->owner] = true;
    return gwi_shared_check_cgroup(copy->context, bytes, purpose);
}

static gw_status attach(gwi_single_copy *copy, uint64_t offset, size_t bytes) {
    GWI_TRY(gwi_heap_map(gwi_single_copy_heap(copy), offset, bytes, &copy->region));
    users_of(copy)[copy->context->link.rank] = true;
    return GW_OK;
}

gw_status gwi_single_copy_create(gw_group *group, size_t bytes, const char *purpose,
                                 gwi_single_copy *copy) {
    *copy = (gwi_single_copy){
        .context = gwi_retain(group->context), .owner = group->members[0].job_rank, .bytes = bytes};
    const size_t flags = gwi_round_up((size_t)group->context->link.ranks, gwi_page_bytes());
    GWI_TRY(gwi_group_agree(group, name,
                            group->rank == 0 ? allocate(copy, flags + bytes, purpose) : GW_OK));
    const void *offsets;
    GWI_TRY(gwi_group_gather(group, name, &copy->region.offset, sizeof(uint64_t), &offsets));
    const uint64_t offset = *(const uint64_t *)offsets;
    GWI_TRY(gwi_group_agree(group, name,
                            group->rank == 0 ? GW_OK : attach(copy, offset, flags + bytes)));
    copy->data = copy->region.data + flags;
    return GW_OK;
}

void gwi_single_copy_use_huge_pages(const gw_group *group, char *data, size_t bytes) {
    enum { COLLAPSE = 25 }; /* MADV_COLLAPSE, which older headers lack */
    const size_t skipped = -(uintptr_t)data % GWI_HUGE_PAGE;
    for (size_t at = skipped + (size_t)group->rank * GWI_HUGE_PAGE; at + GWI_HUGE_PAGE <= bytes;
         at += (size_t)group->size * GWI_HUGE_PAGE) {
        (void)*(volatile char *)(data + at); /* the kernel collapses no range that is all a hole */
        if (madvise(data + at, GWI_HUGE_PAGE, COLLAPSE) != 0 && errno != EAGAIN)
            return;
    }
}

static bool has_users(const gwi_single_copy *copy) {
    const gwi_link *link = &copy->context->link;
    for (int rank = 0; rank < link->ranks; rank++)
        if (users_of(copy)[rank] && !gwi_heap_owner_is_gone(&link->heaps[rank]))
            return true;
    return false;
}

/* The owner may not be the last, so it cannot know when the offsets are free: none is reused. */
void gwi_single_copy_free(gwi_single_copy *copy) {
    if (copy->region.data) {
        gwi_heap *heap = gwi_single_copy_heap(copy);
        if (copy->region.range)
            gwi_heap_header(heap)->shared_bytes -= copy->region.bytes;
        users_of(copy)[copy->context->link.rank] = false;
        if (!has_users(copy))
            gwi_heap_discard(heap, copy->region.offset, copy->region.bytes);
        gwi_region_unmap(&copy->region);
    }
    gwi_release(copy->context);
}
