#include "transport/shm/heap.h"

#include "core/base/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { DIRECTORY_ENTRIES = 65536 };

typedef struct {
    _Atomic uint64_t key, offset;
} directory_entry;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each part has its own cache lines. */
typedef struct {
    gwi_bell bell;
    _Alignas(2 * GWI_CACHE_LINE) gwi_activity_cell activity;
    _Alignas(2 * GWI_CACHE_LINE) _Atomic uint32_t used;
    directory_entry entries[DIRECTORY_ENTRIES];
} heap_front;

static heap_front *front_of(const gwi_heap *heap) {
    return (heap_front *)heap->front.data;
}

static size_t whole_pages(size_t bytes) {
    return gwi_round_up(GWI_MAX(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
}

gw_status gwi_heap_map(const gwi_heap *heap, uint64_t offset, size_t bytes, gwi_region *region) {
    bytes = whole_pages(bytes);
    char *data =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, heap->descriptor, (off_t)offset);
    if (data == MAP_FAILED)
        return GWI_FAIL_ERRNO("cannot map %zu bytes of shared memory", bytes);
    *region = (gwi_region){data, offset, bytes};
    return GW_OK;
}

void gwi_region_unmap(gwi_region *region) {
    if (region->data)
        munmap(region->data, region->bytes);
    *region = (gwi_region){0};
}

/* The kernel would accept either excess now, and kill the process for it later. */
static gw_status check_room(uint64_t end, size_t bytes, const char *purpose) {
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram + machine.totalswap)
        return GWI_FAIL(GW_ERROR_MEMORY, "out of memory: %zu shared bytes for %s", bytes, purpose);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && end + whole_pages(bytes) > limit.rlim_cur)
        return GWI_FAIL(GW_ERROR_MEMORY,
                        "%zu shared bytes for %s would pass the file size limit: raise ulimit -f",
                        bytes, purpose);
    return GW_OK;
}

static gw_status extend(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region) {
    GWI_TRY(check_room(heap->end, bytes, purpose));
    if (ftruncate(heap->descriptor, (off_t)(heap->end + whole_pages(bytes))) != 0)
        return GWI_FAIL_ERRNO("cannot get %zu shared bytes for %s", bytes, purpose);
    GWI_TRY(gwi_heap_map(heap, heap->end, bytes, region));
    heap->end += region->bytes;
    return GW_OK;
}

gw_status gwi_heap_allocate(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region) {
    pthread_mutex_lock(&heap->lock);
    const gw_status status = extend(heap, bytes, purpose, region);
    pthread_mutex_unlock(&heap->lock);
    return status;
}

void gwi_heap_free(gwi_heap *heap, gwi_region *region) {
    if (region->data)
        (void)fallocate(heap->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        (off_t)region->offset, (off_t)region->bytes);
    gwi_region_unmap(region);
}

gw_status gwi_heap_create(gwi_heap *heap) {
    const int descriptor = memfd_create("gradwire", MFD_CLOEXEC);
    if (descriptor < 0)
        return GWI_FAIL_ERRNO("cannot create shared memory");
    *heap = (gwi_heap){descriptor, {0}, true, PTHREAD_MUTEX_INITIALIZER, 0};
    /*
     * This lock is the owner's sign of life. Unlike a pid or a socket, it goes as soon as the
     * process ends, even if nobody reaps it or a forked child lives on.
     */
    struct flock alive = {.l_type = F_WRLCK, .l_len = 1};
    const gw_status status =
        fchmod(descriptor, 0600) != 0 || fcntl(descriptor, F_SETLK, &alive) != 0
            ? GWI_FAIL_ERRNO("cannot lock shared memory")
            : gwi_heap_allocate(heap, sizeof(heap_front), "a context", &heap->front);
    if (status != GW_OK)
        close(descriptor);
    return status;
}

gw_status gwi_heap_attach(gwi_heap *heap, int descriptor, bool in_this_process) {
    *heap = (gwi_heap){descriptor, {0}, in_this_process, PTHREAD_MUTEX_INITIALIZER, 0};
    const gw_status status = gwi_heap_map(heap, 0, sizeof(heap_front), &heap->front);
    if (status != GW_OK)
        close(descriptor);
    return status;
}

void gwi_heap_close(gwi_heap *heap) {
    if (heap->front.data)
        close(heap->descriptor);
    gwi_region_unmap(&heap->front);
}

gwi_bell *gwi_heap_bell(const gwi_heap *heap) {
    return &front_of(heap)->bell;
}

gwi_activity_cell *gwi_heap_activity(const gwi_heap *heap) {
    return &front_of(heap)->activity;
}

bool gwi_heap_owner_is_gone(const gwi_heap *heap) {
    struct flock alive = {.l_type = F_WRLCK, .l_len = 1};
    return heap->front.data && !heap->in_this_process &&
           fcntl(heap->descriptor, F_GETLK, &alive) == 0 && alive.l_type == F_UNLCK;
}

static directory_entry *find_entry(heap_front *front, uint64_t key) {
    const uint32_t used = front->used;
    for (uint32_t i = 0; i < used; i++)
        if (front->entries[i].key == key)
            return &front->entries[i];
    return NULL;
}

gw_status gwi_heap_publish(gwi_heap *heap, uint64_t key, uint64_t offset) {
    heap_front *front = front_of(heap);
    pthread_mutex_lock(&heap->lock);
    directory_entry *entry = find_entry(front, 0);
    if (!entry && front->used < DIRECTORY_ENTRIES)
        entry = &front->entries[front->used++];
    if (entry) {
        entry->offset = offset;
        entry->key = key;
    }
    pthread_mutex_unlock(&heap->lock);
    return entry ? GW_OK
                 : GWI_FAIL(GW_ERROR_MEMORY, "more than %d connections to local ranks are open",
                            DIRECTORY_ENTRIES);
}

void gwi_heap_withdraw(gwi_heap *heap, uint64_t key) {
    directory_entry *entry = find_entry(front_of(heap), key);
    if (entry)
        entry->key = 0;
}

uint64_t gwi_heap_find(const gwi_heap *heap, uint64_t key) {
    directory_entry *entry = find_entry(front_of(heap), key);
    if (!entry)
        return 0;
    const uint64_t offset = entry->offset;
    return entry->key == key ? offset : 0;
}
