/* Copying one rank's weights to the others. */
#include "core/collective/device/comm.h"
#include "core/parameters/parameters.h"

typedef struct {
    gwi_collective collective;
    const gwi_device *device;
    gwi_event *ready; /* behind the caller's stream, if there is a device */
    size_t count;
    struct {
        char *data;
        size_t bytes;
        bool on_device;
    } spans[]; /* a copy, since the list may grow meanwhile */
} weights_broadcast;

static gw_status run_on_device(const weights_broadcast *self) {
    gwi_device_comm *comm;
    GWI_TRY(gwi_comm_of(self->collective.group, self->device, &comm));
    GWI_TRY(self->device->ops->wait(gwi_comm_stream(comm), self->ready));
    for (size_t i = 0; i < self->count; i++)
        if (self->spans[i].on_device)
            GWI_TRY(gwi_comm_broadcast(comm, self->spans[i].data, self->spans[i].bytes,
                                       self->collective.header.root));
    return gwi_comm_finish(comm);
}

static gw_status run(gwi_collective *collective) {
    const weights_broadcast *self = (weights_broadcast *)collective;
    for (size_t i = 0; i < self->count; i++)
        if (!self->spans[i].on_device)
            GWI_TRY(gwi_broadcast_bytes(collective->group, self->spans[i].data,
                                        self->spans[i].bytes, collective->header.root));
    return self->device ? run_on_device(self) : GW_OK;
}

static void end(gwi_work *work) {
    weights_broadcast *self = (weights_broadcast *)work;
    if (self->ready)
        self->device->ops->event_destroy(self->ready);
    self->ready = NULL;
}

static gw_status start(weights_broadcast *self, size_t bytes, gw_parameters *list, gw_stream stream,
                       gw_request **request) {
    const gwi_device *device = self->device = list->device;
    self->collective.work.end = end;
    if (device)
        GWI_TRY(gwi_device_mark(device, gwi_device_stream(device, stream), &self->ready));
    const gw_status status = gwi_collective_submit(&self->collective, bytes, list, NULL, request);
    if (status != GW_OK)
        end(&self->collective.work);
    return status;
}

gw_status gwi_parameters_broadcast(gw_parameters *list, int root, gw_stream stream,
                                   gw_request **request) {
    static const gwi_algorithm algorithm = {NULL, NULL, run};
    GWI_TRY(gwi_check_root(list->group, root));
    GWI_TRY(gwi_parameters_check_indices(list, list->count, NULL));
    weights_broadcast *self;
    const size_t bytes = sizeof *self + (size_t)list->count * sizeof *self->spans;
    self = gwi_allocate(1, bytes, "a broadcast");
    if (!self)
        return GW_ERROR_MEMORY;
    gwi_collective_init(&self->collective, list->group, &algorithm, "parameters_broadcast", 0,
                        (size_t)list->count);
    self->collective.header.root = root;
    self->collective.header.digest = list->count ? list->items[list->count - 1].digest : 0;
    for (int i = 0; i < list->count; i++) {
        const gwi_parameter *each = &list->items[i];
        if (each->local)
            continue;
        self->spans[self->count].data = each->weights;
        self->spans[self->count].bytes = gwi_tensor_bytes(each->tensor);
        self->spans[self->count++].on_device = each->tensor->device != NULL;
    }
    const gw_status status = start(self, bytes, list, stream, request);
    free(self);
    return status;
}
