/* Copies between a device and pageable memory. */
#include "core/device/staging.h"

enum { CHUNK_BYTES = 1 << 20 };

typedef struct {
    gwi_staging staging;
    const gwi_device *device;
    char *on_host, *on_device;
    size_t bytes;
} copy;

static size_t bytes_of(const copy *self, size_t chunk) {
    return GWI_MIN(self->bytes - chunk * CHUNK_BYTES, CHUNK_BYTES);
}

static gw_status on_device(gwi_staging *staging, size_t chunk, char *buffer) {
    const copy *self = (copy *)staging;
    char *memory = self->on_device + chunk * CHUNK_BYTES;
    return self->device->ops->copy(staging->down, staging->upload ? memory : buffer,
                                   staging->upload ? buffer : memory, bytes_of(self, chunk));
}

static gw_status on_host(gwi_staging *staging, size_t chunk, char *buffer) {
    const copy *self = (copy *)staging;
    char *memory = self->on_host + chunk * CHUNK_BYTES;
    memcpy(staging->upload ? buffer : memory, staging->upload ? memory : buffer,
           bytes_of(self, chunk));
    return GW_OK;
}

/* Each copy has buffers of its own, since one stream may be waiting for another thread's copy. */
static gw_status run(copy self, gwi_stream stream) {
    gwi_pinned *buffers[2] = {0};
    gwi_staging *staging = &self.staging;
    staging->down = staging->up = stream;
    /* A download writes only to our buffers, so an interrupt need not wait for it. */
    staging->deadline = staging->upload
                            ? gwi_device_deadline(self.device)
                            : gwi_within_or_interrupt(gwi_device_deadline(self.device).seconds);
    staging->buffers = buffers;
    staging->chunks = gwi_divide_up(self.bytes, CHUNK_BYTES);
    staging->depth = GWI_MIN(staging->chunks, 2);
    staging->process = on_host;
    gw_status status = GW_OK;
    for (size_t i = 0; i < staging->depth && status == GW_OK; i++)
        status = gwi_pinned_take(self.device, CHUNK_BYTES, "staging a copy", &buffers[i]);
    if (status == GW_OK)
        status = gwi_staging_run(staging);
    if (status == GW_OK && staging->upload)
        status = gwi_staging_await(staging);
    gwi_pinned_give_back(buffers[0]);
    gwi_pinned_give_back(buffers[1]);
    return status;
}

gw_status gwi_device_download(const gwi_device *device, gwi_stream stream, void *host,
                              const void *memory, size_t bytes) {
    return run((copy){{.download = on_device}, device, host, (char *)memory, bytes}, stream);
}

gw_status gwi_device_upload(const gwi_device *device, gwi_stream stream, void *memory,
                            const void *host, size_t bytes) {
    return run((copy){{.upload = on_device}, device, (char *)host, memory, bytes}, stream);
}
