#include "transport/shm/heap.h"

#include "core/base/object.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

static const uint64_t LARGEST_FILE = UINT64_C(1) << 62;

typedef struct gwi_deferred_free {
    gwi_heap_range *range;
    const gwi_heap *writer;
    uint64_t key;
    STAILQ_ENTRY(gwi_deferred_free) queued;
} deferred_free;

size_t gwi_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t bytes) {
    return gwi_round_up(GWI_MAX(bytes, 1), gwi_page_bytes());
}

/* An address that is free now, and as far into a huge page as `offset` is. */
static void *address_for(uint64_t offset, size_t bytes) {
    if (bytes < 2 * GWI_HUGE_PAGE)
        return NULL;
    char *room = mmap(NULL, bytes + GWI_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    munmap(room, bytes + GWI_HUGE_PAGE);
    return room + (offset - (uintptr_t)room) % GWI_HUGE_PAGE;
}

gw_status gwi_heap_map(const gwi_heap *heap, uint64_t offset, size_t bytes, gwi_region *region) {
    bytes = whole_pages(bytes);
    char *data = mmap(address_for(offset, bytes), bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                      heap->descriptor, (off_t)offset);
    if (data == MAP_FAILED)
        return GWI_FAIL_ERRNO("cannot map %zu bytes of shared memory", bytes);
    *region = (gwi_region){data, offset, bytes, NULL};
    return GW_OK;
}

void gwi_region_unmap(gwi_region *region) {
    if (region->data)
        munmap(region->data, region->bytes);
    *region = (gwi_region){0};
}

void gwi_heap_discard(gwi_heap *heap, uint64_t offset, uint64_t bytes) {
    const uint64_t begin = gwi_round_up(offset, gwi_page_bytes()),
                   end = (offset + bytes) / gwi_page_bytes() * gwi_page_bytes();
    if (begin >= end || fallocate(heap->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                  (off_t)begin, (off_t)(end - begin)) == 0)
        return;
    uint64_t known = heap->undiscarded_end;
    while (known < end && !atomic_compare_exchange_weak(&heap->undiscarded_end, &known, end)) {
    }
}

/* A page that these bytes share with others was not discarded. */
void gwi_heap_zero(const gwi_heap *heap, char *data, uint64_t offset, size_t bytes) {
    const uint64_t undiscarded_end = heap->undiscarded_end;
    const uint64_t clean = GWI_MAX(gwi_round_up(offset, gwi_page_bytes()), undiscarded_end);
    const size_t head = GWI_MIN(clean - offset, bytes),
                 tail = GWI_MIN((offset + bytes) % gwi_page_bytes(), bytes - head);
    memset(data, 0, head);
    memset(data + bytes - tail, 0, tail);
}

/* Stops at the second that is not yet due, and starts behind it next time. */
static void free_deferred(gwi_heap *heap) {
    for (int waiting = 0; waiting < 2 && !STAILQ_EMPTY(&heap->deferred);) {
        deferred_free *next = STAILQ_FIRST(&heap->deferred);
        STAILQ_REMOVE_HEAD(&heap->deferred, queued);
        if (gwi_heap_find(next->writer, next->key) && !gwi_heap_owner_is_gone(next->writer)) {
            STAILQ_INSERT_TAIL(&heap->deferred, next, queued);
            waiting++;
            continue;
        }
        gwi_heap_discard(heap, next->range->offset, next->range->bytes);
        gwi_ranges_give_back(&heap->ranges, next->range);
        free(next);
    }
}

/* The kernel would send SIGXFSZ. */
static gw_status extend(gwi_heap *heap, uint64_t end, size_t bytes, const char *purpose) {
    if (end <= heap->end)
        return GW_OK;
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur)
        return GWI_FAIL(GW_ERROR_MEMORY,
                        "%zu shared bytes for %s would pass the file size limit: raise ulimit -f",
                        bytes, purpose);
    if (ftruncate(heap->descriptor, (off_t)end) != 0)
        return GWI_FAIL_ERRNO("cannot get %zu shared bytes for %s", bytes, purpose);
    heap->end = end;
    return GW_OK;
}

/* The kernel would grant more than the machine has, and kill the process for it later. */
static bool could_fit(size_t bytes) {
    struct sysinfo machine;
    return sysinfo(&machine) != 0 ||
           bytes / machine.mem_unit <= machine.totalram + machine.totalswap;
}

gw_status gwi_heap_reserve(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region) {
    GWI_SCOPED_LOCK(&heap->lock);
    free_deferred(heap);
    gwi_heap_range *range =
        could_fit(bytes) ? gwi_ranges_find(&heap->ranges, whole_pages(bytes)) : NULL;
    if (!range)
        return GWI_FAIL(GW_ERROR_MEMORY, "out of memory: %zu shared bytes for %s", bytes, purpose);
    GWI_TRY(extend(heap, range->offset + whole_pages(bytes), bytes, purpose));
    GWI_TRY(gwi_heap_map(heap, range->offset, bytes, region));
    const gw_status status = gwi_ranges_take(&heap->ranges, range, region->bytes);
    if (status == GW_OK)
        region->range = range;
    else
        gwi_region_unmap(region);
    return status;
}

gw_status gwi_heap_allocate(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region) {
    GWI_TRY(gwi_heap_reserve(heap, bytes, purpose, region));
    gwi_heap_zero(heap, region->data, region->offset, region->bytes);
    return GW_OK;
}

void gwi_heap_retire(gwi_heap *heap, gwi_region *region) {
    gwi_heap_discard(heap, region->offset, region->bytes);
    gwi_region_unmap(region);
}

void gwi_heap_free(gwi_heap *heap, gwi_region *region) {
    gwi_heap_range *range = region->range;
    if (!range)
        return;
    gwi_heap_retire(heap, region);
    GWI_SCOPED_LOCK(&heap->lock);
    gwi_ranges_give_back(&heap->ranges, range);
}

void gwi_heap_free_after(gwi_heap *heap, gwi_region *region, const gwi_heap *writer, uint64_t key) {
    if (!region->range || !gwi_heap_find(writer, key)) {
        gwi_heap_free(heap, region);
        return;
    }
    gwi_heap_range *range = region->range;
    gwi_heap_retire(heap, region);
    deferred_free *made = calloc(1, sizeof *made); /* without one it stays retired */
    if (!made)
        return;
    *made = (deferred_free){.range = range, .writer = writer, .key = key};
    GWI_SCOPED_LOCK(&heap->lock);
    STAILQ_INSERT_TAIL(&heap->deferred, made, queued);
}

static void start(gwi_heap *heap, int descriptor, bool in_this_process) {
    *heap = (gwi_heap){.descriptor = descriptor,
                       .in_this_process = in_this_process,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&heap->deferred);
}

gw_status gwi_heap_create(gwi_heap *heap) {
    const int descriptor = memfd_create("gradwire", MFD_CLOEXEC);
    if (descriptor < 0)
        return GWI_FAIL_ERRNO("cannot create shared memory");
    start(heap, descriptor, true);
    /*
     * This lock shows that the owner is alive. Unlike a pid or a socket, it goes as soon as the
     * process ends, even if nobody reaps it or a forked child lives on.
     */
    struct flock alive = {.l_type = F_WRLCK, .l_len = 1};
    gw_status status = fchmod(descriptor, 0600) != 0 || fcntl(descriptor, F_SETLK, &alive) != 0
                           ? GWI_FAIL_ERRNO("cannot lock shared memory")
                           : gwi_ranges_add(&heap->ranges, 0, LARGEST_FILE, heap, &heap->first);
    if (status == GW_OK)
        status = gwi_heap_allocate(heap, sizeof(gwi_shm_header), "a context", &heap->header);
    if (status != GW_OK)
        close(descriptor);
    return status;
}

gw_status gwi_heap_attach(gwi_heap *heap, int descriptor, bool in_this_process) {
    start(heap, descriptor, in_this_process);
    const gw_status status = gwi_heap_map(heap, 0, sizeof(gwi_shm_header), &heap->header);
    if (status != GW_OK)
        close(descriptor);
    return status;
}

void gwi_heap_close(gwi_heap *heap) {
    if (heap->header.data)
        close(heap->descriptor);
    gwi_region_unmap(&heap->header);
    for (deferred_free *next; (next = STAILQ_FIRST(&heap->deferred)); free(next))
        STAILQ_REMOVE_HEAD(&heap->deferred, queued);
    gwi_ranges_remove(heap->first);
    heap->first = NULL;
}

bool gwi_heap_owner_is_gone(const gwi_heap *heap) {
    struct flock alive = {.l_type = F_WRLCK, .l_len = 1};
    return heap->header.data && !heap->in_this_process &&
           fcntl(heap->descriptor, F_GETLK, &alive) == 0 && alive.l_type == F_UNLCK;
}

static gwi_directory_entry *find_entry(gwi_shm_header *header, uint64_t key) {
    const uint32_t used = header->used;
    for (uint32_t i = 0; i < used; i++)
        if (header->entries[i].key == key)
            return &header->entries[i];
    return NULL;
}

gw_status gwi_heap_publish(gwi_heap *heap, uint64_t key, uint64_t offset) {
    gwi_shm_header *header = gwi_heap_header(heap);
    GWI_SCOPED_LOCK(&heap->lock);
    gwi_directory_entry *entry = find_entry(header, 0);
    if (!entry && header->used < GWI_DIRECTORY_ENTRIES)
        entry = &header->entries[header->used++];
    if (entry) {
        entry->offset = offset;
        entry->key = key;
    }
    return entry ? GW_OK
                 : GWI_FAIL(GW_ERROR_MEMORY, "more than %d connections to local ranks are open",
                            GWI_DIRECTORY_ENTRIES);
}

void gwi_heap_withdraw(gwi_heap *heap, uint64_t key) {
    gwi_directory_entry *entry = find_entry(gwi_heap_header(heap), key);
    if (entry)
        entry->key = 0;
}

uint64_t gwi_heap_find(const gwi_heap *heap, uint64_t key) {
    gwi_directory_entry *entry = find_entry(gwi_heap_header(heap), key);
    if (!entry)
        return 0;
    const uint64_t offset = entry->offset;
    return entry->key == key ? offset : 0;
}
