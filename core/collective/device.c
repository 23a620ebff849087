/* The public collectives on device memory. The headers meet on the host, and the comm does the
 * rest. */
#include "core/collective/device/comm.h"
#include "core/collective/parts.h"

void gwi_parts_end(gwi_work *work) {
    gwi_parts *parts = (gwi_parts *)work;
    if (parts->ready)
        parts->input->device->ops->event_destroy(parts->ready);
    parts->ready = NULL;
}

gw_status gwi_parts_start(gwi_parts *parts, size_t bytes, const gwi_algorithm *on_device,
                          gw_stream stream, gw_request **request) {
    gwi_collective *collective = &parts->collective;
    const gwi_device *device = parts->input->device;
    if (!device)
        return gwi_collective_submit(collective, bytes, parts->input, parts->output, request);
    /* In the name, so that host memory on another rank is a mismatch like any other. */
    char *name = collective->header.name;
    strncat(name, " on a GPU", sizeof collective->header.name - 1 - strlen(name));
    collective->algorithm = on_device;
    if (!collective->work.end)
        collective->work.end = gwi_parts_end;
    GWI_TRY(gwi_device_mark(device, gwi_device_stream(device, stream), &parts->ready));
    const gw_status status =
        gwi_collective_submit(collective, bytes, parts->input, parts->output, request);
    if (status != GW_OK)
        gwi_parts_end(&collective->work);
    return status;
}

static gw_status enter(const gwi_parts *parts, gwi_device_comm **comm) {
    const gwi_device *device = parts->input->device;
    GWI_TRY(gwi_comm_of(parts->collective.group, device, comm));
    return device->ops->wait(gwi_comm_stream(*comm), parts->ready);
}

static const size_t *bounds_of(const gwi_parts *parts, gwi_side side, size_t unit) {
    gw_group *group = parts->collective.group;
    for (int rank = 0; rank <= group->size; rank++)
        group->bounds[rank] = gwi_part_start(parts, side, rank) * unit;
    return group->bounds;
}

static gw_status keep_own_part(const gwi_parts *parts, gwi_device_comm *comm, const void *own) {
    const int rank = parts->collective.group->rank;
    return gwi_comm_copy(comm, gwi_part_data(parts, GWI_OUTPUT, rank), own,
                         gwi_part_bytes(parts, GWI_OUTPUT, rank));
}

gw_status gwi_device_all_reduce(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    GWI_TRY(gwi_comm_all_reduce(comm, self->arithmetic, self->input->data, self->input->elements));
    return gwi_comm_finish(comm);
}

gw_status gwi_device_sparse_all_reduce(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    return gwi_comm_sparse(comm, &self->input->rows, 1, self->arithmetic.scale, self->output);
}

gw_status gwi_device_reduce_scatter(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    GWI_TRY(gwi_comm_reduce_scatter(comm, self->arithmetic, self->input->data,
                                    bounds_of(self, GWI_INPUT, 1), self->output->data));
    return gwi_comm_finish(comm);
}

gw_status gwi_device_all_gather(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    GWI_TRY(keep_own_part(self, comm, self->input->data));
    GWI_TRY(gwi_comm_all_gather(comm, self->output->data,
                                bounds_of(self, GWI_OUTPUT, gwi_dtype_size(self->input->dtype))));
    return gwi_comm_finish(comm);
}

gw_status gwi_device_all_to_all(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gw_group *group = collective->group;
    /* Two ranks may have found that their counts differ: then none must enter NCCL. */
    if (self->uneven)
        GWI_TRY(gwi_fence(group));
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    GWI_TRY(keep_own_part(self, comm, gwi_part_data(self, GWI_INPUT, group->rank)));
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = gwi_part_data(self, GWI_INPUT, rank);
        member->send_bytes = gwi_part_bytes(self, GWI_INPUT, rank);
        member->receive = gwi_part_data(self, GWI_OUTPUT, rank);
        member->receive_bytes = gwi_part_bytes(self, GWI_OUTPUT, rank);
    }
    GWI_TRY(gwi_comm_exchange(comm));
    return gwi_comm_finish(comm);
}

gw_status gwi_device_broadcast(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    gwi_device_comm *comm;
    GWI_TRY(enter(self, &comm));
    GWI_TRY(gwi_comm_broadcast(comm, self->output->data, gwi_tensor_bytes(self->output),
                               collective->header.root));
    return gwi_comm_finish(comm);
}
