/* Copies between a device and pageable memory. The device fills one half while the host has one. */
#include "core/device/device.h"

#include <pthread.h>

enum { HALF_BYTES = 1 << 20 };

typedef struct staging {
    const gwi_device *device;
    char *memory;
    gwi_event *copied[2];
    struct staging *next;
} staging;

/* Each copy under way has its own, since one stream may be waiting for another thread's copy. */
static staging *idle;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static gw_status equip(staging *stage) {
    const gwi_device *device = stage->device;
    for (int half = 0; half < 2; half++)
        if (!stage->copied[half])
            GWI_TRY(device->ops->event_create(device->index, &stage->copied[half]));
    if (stage->memory)
        return GW_OK;
    return device->ops->allocate_pinned(device->index, 2 * HALF_BYTES, "staging a copy",
                                        (void **)&stage->memory);
}

/* After a failure the device may still be using it. */
static bool is_quiet(const staging *stage) {
    for (int half = 0; half < 2; half++)
        if (stage->copied[half] && stage->device->ops->query(stage->copied[half]) == GW_PENDING)
            return false;
    return true;
}

static staging *take(const gwi_device *device) {
    pthread_mutex_lock(&lock);
    staging **link = &idle;
    while (*link && ((*link)->device != device || !is_quiet(*link)))
        link = &(*link)->next;
    staging *stage = *link;
    if (stage)
        *link = stage->next;
    pthread_mutex_unlock(&lock);
    if (!stage && (stage = gwi_allocate(1, sizeof *stage, "staging a copy")))
        stage->device = device;
    return stage;
}

static void give_back(staging *stage) {
    pthread_mutex_lock(&lock);
    stage->next = idle;
    idle = stage;
    pthread_mutex_unlock(&lock);
}

static char *half_of(const staging *stage, size_t piece) {
    return stage->memory + piece % 2 * HALF_BYTES;
}

static size_t length_of(size_t piece, size_t bytes) {
    return GWI_MIN(bytes - piece * HALF_BYTES, HALF_BYTES);
}

static gw_status start_piece(const staging *stage, gwi_stream stream, size_t piece, void *target,
                             const void *source, size_t bytes) {
    GWI_TRY(stage->device->ops->copy(stream, target, source, length_of(piece, bytes)));
    return stage->device->ops->record(stream, stage->copied[piece % 2]);
}

static gw_status await_piece(const staging *stage, size_t piece) {
    return gwi_device_await(stage->device, stage->copied[piece % 2], stage->device->deadline);
}

static gw_status download(const staging *stage, gwi_stream stream, char *host, const char *memory,
                          size_t bytes) {
    GWI_TRY(start_piece(stage, stream, 0, half_of(stage, 0), memory, bytes));
    for (size_t piece = 0, next = 1; piece * HALF_BYTES < bytes; piece = next++) {
        if (next * HALF_BYTES < bytes)
            GWI_TRY(start_piece(stage, stream, next, half_of(stage, next),
                                memory + next * HALF_BYTES, bytes));
        /* The device writes only to our buffer, so an interrupt need not wait for it. */
        GWI_TRY(gwi_device_await(stage->device, stage->copied[piece % 2],
                                 gwi_within_or_interrupt(stage->device->deadline.seconds)));
        memcpy(host + piece * HALF_BYTES, half_of(stage, piece), length_of(piece, bytes));
    }
    return GW_OK;
}

static gw_status upload(const staging *stage, gwi_stream stream, char *memory, const char *host,
                        size_t bytes) {
    size_t piece = 0;
    for (; piece * HALF_BYTES < bytes; piece++) {
        GWI_TRY(await_piece(stage, piece));
        memcpy(half_of(stage, piece), host + piece * HALF_BYTES, length_of(piece, bytes));
        GWI_TRY(start_piece(stage, stream, piece, memory + piece * HALF_BYTES,
                            half_of(stage, piece), bytes));
    }
    return await_piece(stage, piece - 1);
}

static gw_status copy(__typeof__(upload) *direction, const gwi_device *device, gwi_stream stream,
                      void *target, const void *source, size_t bytes) {
    if (!bytes)
        return GW_OK;
    staging *stage = take(device);
    if (!stage)
        return GW_ERROR_MEMORY;
    gw_status status = equip(stage);
    if (status == GW_OK)
        status = direction(stage, stream, target, source, bytes);
    give_back(stage);
    return status;
}

gw_status gwi_device_download(const gwi_device *device, gwi_stream stream, void *host,
                              const void *memory, size_t bytes) {
    return copy(download, device, stream, host, memory, bytes);
}

gw_status gwi_device_upload(const gwi_device *device, gwi_stream stream, void *memory,
                            const void *host, size_t bytes) {
    return copy(upload, device, stream, memory, host, bytes);
}
