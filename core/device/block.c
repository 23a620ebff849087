#include "core/device/block.h"

gw_status gwi_device_block_grow(gwi_device_block *block, const gwi_device *device,
                                gwi_stream stream, size_t bytes, size_t kept, const char *purpose) {
    if (bytes <= block->bytes)
        return GW_OK;
    if (!device) {
        GWI_TRY(gwi_block_grow(&block->on_host, bytes, 1, kept, purpose));
        *block = (gwi_device_block){block->on_host.data, block->on_host.bytes, block->on_host};
        return GW_OK;
    }
    const gwi_device_ops *ops = device->ops;
    /* A block that is appended to gets slack, so that its contents seldom move. */
    gwi_device_block larger = {.bytes = bytes + kept};
    GWI_TRY(ops->allocate(stream, larger.bytes, purpose, (void **)&larger.data));
    gw_status status = ops->zero(stream, larger.data + kept, larger.bytes - kept);
    if (status == GW_OK && kept)
        status = ops->copy(stream, larger.data, block->data, kept);
    gwi_device_block_free(status == GW_OK ? block : &larger, device, stream);
    if (status == GW_OK)
        *block = larger;
    return status;
}

void gwi_device_block_free(gwi_device_block *block, const gwi_device *device, gwi_stream stream) {
    if (block->data && !block->on_host.data)
        device->ops->free(stream, block->data);
    gwi_block_free(&block->on_host);
    *block = (gwi_device_block){0};
}
