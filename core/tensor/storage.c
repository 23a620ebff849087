#include "core/tensor/storage.h"

static void destroy(gwi_object *object) {
    gwi_storage *storage = (gwi_storage *)object;
    if (storage->deleter)
        storage->deleter(storage->deleter_user);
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

static gw_status create_on_host(size_t bytes, const char *purpose, gwi_storage **storage) {
    gwi_storage *made;
    GWI_TRY(gwi_storage_adopt(NULL, NULL, &made));
    const gw_status status = gwi_block_allocate(&made->block, bytes, purpose);
    made->data = made->block.data;
    return GWI_KEEP_IF_OK(status, made, storage);
}

typedef struct {
    const gwi_device *device;
    void *memory;
    gwi_event *allocated;
} allocation;

/* Memory that was never used is freed at once, perhaps before its own stream has allocated it. */
static void free_allocation(void *user) {
    allocation *held = user;
    const gwi_device_ops *ops = held->device->ops;
    const gwi_stream stream = gwi_device_stream(held->device, 0);
    gwi_error message;
    gwi_error_save(&message, GW_OK);
    if (held->allocated) {
        if (ops->wait(stream, held->allocated) == GW_OK)
            ops->free(stream, held->memory);
        ops->event_destroy(held->allocated);
    }
    (void)gwi_error_raise(&message);
    free(held);
}

static gw_status allocate(allocation *held, gwi_stream stream, size_t bytes, const char *purpose) {
    const gwi_device_ops *ops = held->device->ops;
    GWI_TRY(ops->allocate(stream, bytes, purpose, &held->memory));
    const gw_status status = gwi_device_mark(held->device, stream, &held->allocated);
    if (status != GW_OK)
        ops->free(stream, held->memory);
    return status;
}

gw_status gwi_device_storage(const gwi_device *device, gwi_stream stream, size_t bytes,
                             const char *purpose, gwi_storage **storage) {
    if (!device)
        return create_on_host(bytes, purpose, storage);
    allocation *held = gwi_allocate(1, sizeof *held, purpose);
    if (!held)
        return GW_ERROR_MEMORY;
    held->device = device;
    gw_status status = allocate(held, stream, bytes, purpose);
    if (status == GW_OK)
        status = gwi_storage_adopt(free_allocation, held, storage);
    if (status == GW_OK)
        (*storage)->data = held->memory;
    else
        free_allocation(held);
    return status;
}

gw_status gwi_storage_create(const gwi_device *device, size_t bytes, const char *purpose,
                             gwi_storage **storage) {
    gwi_storage *made;
    GWI_TRY(gwi_device_storage(device, gwi_device_stream(device, GW_STREAM_NONE), bytes, purpose,
                               &made));
    gw_status status = device ? device->ops->zero(device->own_stream, made->data, bytes) : GW_OK;
    if (device && status == GW_OK)
        status = gwi_device_drain(device, device->own_stream, gwi_device_deadline(device));
    return GWI_KEEP_IF_OK(status, made, storage);
}
