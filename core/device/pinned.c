#include "core/device/pinned.h"

#include "core/base/object.h"

static gwi_pinned *idle;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool suits(const gwi_pinned *pinned, const gwi_device *device, size_t bytes) {
    return pinned->device == device && pinned->bytes == bytes &&
           device->ops->query(pinned->event) != GW_PENDING;
}

static gwi_pinned *take_idle(const gwi_device *device, size_t bytes) {
    GWI_SCOPED_LOCK(&lock);
    gwi_pinned **link = &idle;
    while (*link && !suits(*link, device, bytes))
        link = &(*link)->next;
    gwi_pinned *found = *link;
    if (found)
        *link = found->next;
    return found;
}

gw_status gwi_pinned_take(const gwi_device *device, size_t bytes, const char *purpose,
                          gwi_pinned **pinned) {
    if ((*pinned = take_idle(device, bytes)))
        return GW_OK;
    gwi_pinned *made = gwi_allocate(1, sizeof *made, purpose);
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_pinned){.bytes = bytes, .device = device};
    gw_status status = device->ops->event_create(device->index, &made->event);
    if (status == GW_OK)
        status = device->ops->allocate_pinned(device->index, bytes, purpose, (void **)&made->data);
    if (status == GW_OK)
        *pinned = made;
    else
        gwi_pinned_free(made, gwi_device_deadline(device));
    return status;
}

void gwi_pinned_give_back(gwi_pinned *pinned) {
    if (!pinned)
        return;
    GWI_SCOPED_LOCK(&lock);
    pinned->next = idle;
    idle = pinned;
}

void gwi_pinned_free(gwi_pinned *pinned, gwi_deadline deadline) {
    if (!pinned)
        return;
    const gwi_device *device = pinned->device;
    if (pinned->data && gwi_device_await(device, pinned->event, deadline) == GW_OK)
        device->ops->free_pinned(device->index, pinned->data);
    gwi_event_destroy(device, &pinned->event);
    free(pinned);
}
