#include "core/device/staging.h"

static gwi_pinned *buffer_of(const gwi_staging *staging, size_t chunk) {
    return staging->buffers[chunk % staging->depth];
}

static gw_status queue(gwi_staging *staging, gwi_chunk_step step, gwi_stream stream, size_t chunk) {
    if (!step || chunk >= staging->chunks)
        return GW_OK;
    const gwi_pinned *buffer = buffer_of(staging, chunk);
    const gwi_device_ops *ops = buffer->device->ops;
    if (staging->down.handle != staging->up.handle)
        GWI_TRY(ops->wait(stream, buffer->event));
    GWI_TRY(step(staging, chunk, buffer->data));
    return ops->record(stream, buffer->event);
}

gw_status gwi_staging_recycle(gwi_staging *staging, size_t end) {
    for (; staging->recycled < end; staging->recycled++) {
        const size_t chunk = staging->recycled;
        GWI_TRY(queue(staging, staging->upload, staging->up, chunk));
        GWI_TRY(queue(staging, staging->download, staging->down, chunk + staging->depth));
    }
    return GW_OK;
}

static gw_status await(const gwi_staging *staging, size_t chunk) {
    const gwi_pinned *buffer = buffer_of(staging, chunk);
    return gwi_device_await(buffer->device, buffer->event, staging->deadline);
}

gw_status gwi_staging_run(gwi_staging *staging) {
    if (!staging->depth) /* an empty copy */
        return GW_OK;
    for (size_t chunk = 0; chunk < staging->depth; chunk++)
        GWI_TRY(queue(staging, staging->download, staging->down, chunk));
    for (size_t chunk = 0; chunk < staging->chunks; chunk++) {
        GWI_TRY(await(staging, chunk));
        GWI_TRY(staging->process(staging, chunk, buffer_of(staging, chunk)->data));
        if (!staging->process_recycles)
            GWI_TRY(gwi_staging_recycle(staging, chunk + 1));
    }
    return gwi_staging_recycle(staging, staging->chunks);
}

gw_status gwi_staging_await(const gwi_staging *staging) {
    return staging->chunks ? await(staging, staging->chunks - 1) : GW_OK;
}
