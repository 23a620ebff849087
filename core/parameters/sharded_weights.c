#include "core/parameters/sharded_weights.h"

#include "core/collective/agree.h"
#include "core/collective/shard_spec.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static const char purpose[] = "fully sharded weights";

void gwi_sharded_weights_free(gwi_sharded_weights *self) {
    if (self->view) {
        GWI_SCOPED_LOCK(&self->copy.context->lock);
        gwi_sharded_weights **link = &self->copy.context->sharded_weights;
        while (*link != self)
            link = &(*link)->next;
        *link = self->next;
        munmap(self->view, self->copy.bytes);
        if (self->page_map >= 0)
            close(self->page_map);
    }
    gwi_single_copy_free(&self->copy);
}

static gw_status map_view(gwi_sharded_weights *self) {
    const gwi_single_copy *copy = &self->copy;
    char *view = mmap(NULL, copy->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                      gwi_single_copy_heap(copy)->descriptor,
                      (off_t)gwi_single_copy_offset(copy, copy->data));
    if (view == MAP_FAILED)
        return GWI_FAIL_ERRNO("cannot map %zu bytes for %s", copy->bytes, purpose);
    self->page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    GWI_SCOPED_LOCK(&copy->context->lock);
    self->view = view;
    self->next = copy->context->sharded_weights;
    copy->context->sharded_weights = self;
    return GW_OK;
}

gw_status gwi_sharded_weights_create(gw_sharding *sharding, gw_group *group, size_t bytes,
                                     gwi_sharded_weights *self) {
    self->sharding = sharding;
    /* With the extra byte, an empty tensor at the end still lies within it. */
    GWI_TRY(gwi_single_copy_create(group, bytes + 1, purpose, &self->copy));
    return gwi_group_agree(group, "mapping sharded weights", map_view(self));
}

gwi_sharded_weights *gwi_sharded_weights_find(gw_context *context, const void *data, size_t bytes) {
    GWI_SCOPED_LOCK(&context->lock);
    for (gwi_sharded_weights *each = context->sharded_weights; each; each = each->next) {
        const uintptr_t offset = (uintptr_t)data - (uintptr_t)each->view;
        if (offset < each->copy.bytes && bytes <= each->copy.bytes - offset)
            return each;
    }
    return NULL;
}

/* ---- Private pages ---- */

/* The pages of the view that some bytes touch, by number. */
static gwi_interval pages_of(const gwi_sharded_weights *self, const void *data, size_t bytes) {
    const size_t offset = (size_t)((const char *)data - self->view);
    return (gwi_interval){offset / gwi_page_bytes(),
                          bytes ? gwi_divide_up(offset + bytes, gwi_page_bytes()) : 0};
}

/*
 * Calls `visit` with the offset of each page that may be private, until it returns false. Without
 * the kernel's page map, as under gVisor, any may be.
 */
static bool each_private_page(const gwi_sharded_weights *self, gwi_interval pages,
                              bool (*visit)(const gwi_sharded_weights *self, size_t offset)) {
    /* An entry's top three bits say: in memory, swapped out, and a page of the file. */
    enum { PRESENT_OR_SWAPPED = 62, OF_THE_FILE = 61, BATCH = 1024 };
    const size_t page = gwi_page_bytes(), first = (uintptr_t)self->view / page;
    uint64_t entries[BATCH];
    for (size_t at = pages.begin; at < pages.end; at += BATCH) {
        const size_t count = GWI_MIN(pages.end - at, BATCH), bytes = count * sizeof *entries;
        const bool is_known = pread(self->page_map, entries, bytes,
                                    (off_t)((first + at) * sizeof *entries)) == (ssize_t)bytes;
        for (size_t i = 0; i < count; i++) {
            const bool may_be_private =
                !is_known || (entries[i] >> PRESENT_OR_SWAPPED && !(entries[i] >> OF_THE_FILE & 1));
            if (may_be_private && !visit(self, (at + i) * page))
                return false;
        }
    }
    return true;
}

static bool is_unchanged(const gwi_sharded_weights *self, size_t offset) {
    return memcmp(self->view + offset, self->copy.data + offset, gwi_page_bytes()) == 0;
}

static bool stop(const gwi_sharded_weights *self, size_t offset) {
    (void)self, (void)offset;
    return false;
}

/*
 * From Linux 6.7 on, the kernel can look itself, and passes over what is not mapped at no cost. So
 * a table's size does not slow its steps. The struct is pm_scan_arg, which older headers lack.
 */
static bool kernel_finds_none(const gwi_sharded_weights *self, gwi_interval pages) {
    enum { OF_THE_FILE = 1 << 2, PRESENT = 1 << 3, SWAPPED = 1 << 4 };
    uint64_t found[3];
    struct {
        uint64_t size, flags, start, end, walk_end, regions, region_count, most_pages;
        uint64_t inverted, all_of, any_of, reported;
    } scan = {.size = sizeof scan,
              .start = (uintptr_t)self->view + pages.begin * gwi_page_bytes(),
              .end = (uintptr_t)self->view + pages.end * gwi_page_bytes(),
              .regions = (uintptr_t)found,
              .region_count = 1,
              .most_pages = 1,
              .inverted = OF_THE_FILE,
              .all_of = OF_THE_FILE,
              .any_of = PRESENT | SWAPPED};
    return ioctl(self->page_map, _IOWR('f', 16, scan), &scan) == 0;
}

static bool has_private(const gwi_sharded_weights *self, gwi_interval pages) {
    return pages.begin < pages.end && !kernel_finds_none(self, pages) &&
           !each_private_page(self, pages, stop);
}

static bool keep(const gwi_sharded_weights *self, size_t offset) {
    if (!is_unchanged(self, offset))
        memcpy(self->copy.data + offset, self->view + offset, gwi_page_bytes());
    return true;
}

/* Mapping the file anew frees private pages, even where the caller has locked its memory. */
static gw_status drop(const gwi_sharded_weights *self, gwi_interval pages) {
    const size_t offset = pages.begin * gwi_page_bytes();
    if (mmap(self->view + offset, gwi_length(pages) * gwi_page_bytes(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, gwi_single_copy_heap(&self->copy)->descriptor,
             (off_t)gwi_single_copy_offset(&self->copy, self->copy.data + offset)) == MAP_FAILED)
        return GWI_FAIL_ERRNO("cannot drop this rank's writes to %s", purpose);
    return GW_OK;
}

gw_status gwi_sharded_weights_flush(const gwi_sharded_weights *self, const void *data, size_t bytes,
                                    bool keeps) {
    const gwi_interval pages = pages_of(self, data, bytes);
    if (!has_private(self, pages))
        return GW_OK;
    if (keeps)
        each_private_page(self, pages, keep);
    return drop(self, pages);
}

bool gwi_sharded_weights_are_written(const gwi_sharded_weights *self, const void *data,
                                     size_t bytes) {
    const gwi_interval pages = pages_of(self, data, bytes);
    if (!has_private(self, pages))
        return false;
    return !each_private_page(self, pages, is_unchanged) || drop(self, pages) != GW_OK;
}
