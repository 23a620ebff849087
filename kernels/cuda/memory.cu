/* Device memory and pinned memory. */
#include "kernels/cuda/module.h"

#include <pthread.h>

namespace gwi {

/* Scratch up to this size stays in the pool between steps. More goes back to the driver. */
static const uint64_t KEPT_BYTES = 256 << 20;

static gw_status create_pool(int device, cudaMemPool_t *pool) {
    cudaMemPoolProps kind = {};
    kind.allocType = cudaMemAllocationTypePinned;
    kind.location.type = cudaMemLocationTypeDevice;
    kind.location.id = device;
    GWI_TRY(check(cudaMemPoolCreate(pool, &kind), "create a memory pool"));
    /* Else reuse could make one stream wait for another, which may itself wait for a rank. */
    int allowed = 0;
    return check(
        cudaMemPoolSetAttribute(*pool, cudaMemPoolReuseAllowInternalDependencies, &allowed),
        "set up a memory pool");
}

/* A pool of our own, since the settings of the default one are the application's. */
static gw_status pool_of(int device, cudaMemPool_t *pool) {
    static cudaMemPool_t pools[GWI_MOST_DEVICES];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const gw_status status = pools[device] ? GW_OK : create_pool(device, &pools[device]);
    *pool = pools[device];
    pthread_mutex_unlock(&lock);
    return status;
}

/* A pool's threshold also counts what is in use, so it has to follow that. */
static gw_status keep_scratch(cudaMemPool_t pool) {
    uint64_t bytes;
    GWI_TRY(check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes),
                  "measure a memory pool"));
    bytes += KEPT_BYTES;
    return check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes),
                 "set up a memory pool");
}

static gw_status check_allocation(cudaError_t result, const char *kind, int device, size_t bytes,
                                  const char *purpose) {
    const gw_status status = check(result, "allocate memory");
    if (status != GW_ERROR_MEMORY)
        return status;
    return GWI_FAIL(status, "out of %s GPU %d: %zu bytes for %s", kind, device, bytes, purpose);
}

gw_status allocate(gwi_stream stream, size_t bytes, const char *purpose, void **memory) {
    const device_scope scope(stream.device);
    GWI_TRY(scope.status);
    cudaMemPool_t pool;
    GWI_TRY(pool_of(stream.device, &pool));
    void *made;
    GWI_TRY(
        check_allocation(cudaMallocFromPoolAsync(&made, bytes ? bytes : 1, pool, stream_of(stream)),
                         "memory on", stream.device, bytes, purpose));
    (void)keep_scratch(pool); /* it only saves time */
    *memory = made;
    return GW_OK;
}

void release(gwi_stream stream, void *memory) {
    if (!memory)
        return;
    const device_scope scope(stream.device);
    cudaMemPool_t pool;
    free_on(stream.device, cudaFreeAsync, memory, stream_of(stream));
    if (scope.status == GW_OK && pool_of(stream.device, &pool) == GW_OK)
        (void)keep_scratch(pool);
}

gw_status allocate_pinned(int device, size_t bytes, const char *purpose, void **memory) {
    const device_scope scope(device);
    GWI_TRY(scope.status);
    void *made;
    GWI_TRY(check_allocation(cudaHostAlloc(&made, bytes ? bytes : 1, cudaHostAllocPortable),
                             "pinned memory for", device, bytes, purpose));
    *memory = made;
    return GW_OK;
}

void release_pinned(int device, void *memory) {
    if (memory)
        free_on(device, cudaFreeHost, memory);
}

gw_status locate(int device, const void *address, int *owner) {
    cudaPointerAttributes found;
    GWI_TRY(call_on(device, "tell where memory is", cudaPointerGetAttributes, &found, address));
    *owner = found.type == cudaMemoryTypeDevice    ? found.device
             : found.type == cudaMemoryTypeManaged ? device
                                                   : -1;
    return GW_OK;
}

gw_status copy(gwi_stream stream, void *target, const void *source, size_t bytes) {
    if (!bytes || target == source)
        return GW_OK;
    return call_on(stream.device, "copy memory", cudaMemcpyAsync, target, source, bytes,
                   cudaMemcpyDefault, stream_of(stream));
}

/* A pool's memory is mapped on its own GPU alone, and only this call gets round that. */
gw_status copy_across(gwi_stream stream, void *target, int source_device, const void *source,
                      size_t bytes) {
    return call_on(stream.device, "copy memory between GPUs", cudaMemcpyPeerAsync, target,
                   stream.device, source, source_device, bytes, stream_of(stream));
}

gw_status zero(gwi_stream stream, void *target, size_t bytes) {
    if (!bytes)
        return GW_OK;
    return call_on(stream.device, "zero memory", cudaMemsetAsync, target, 0, bytes,
                   stream_of(stream));
}

} // namespace gwi
