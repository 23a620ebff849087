/* What a channel does on a device. Each errand may block, and returns once the device is done. */
#include "core/channel/device_payload.h"

static gw_status drain(const gwi_cargo *cargo) {
    return gwi_device_drain(cargo->device, cargo->stream, gwi_group_deadline(cargo->group));
}

static gw_status check_rows_of(const gwi_cargo *cargo, const gw_tensor *tensor) {
    int64_t *indices = gwi_allocate(tensor->rows.count, sizeof *indices, "sparse indices");
    if (!indices)
        return GW_ERROR_MEMORY;
    const gw_tensor twin = {.shape = {tensor->shape[0]}, .rows = {tensor->rows.count, indices}};
    gw_status status = gwi_device_download(cargo->device, cargo->stream, indices,
                                           tensor->rows.indices, twin.rows.count * sizeof *indices);
    if (status == GW_OK && gwi_tensor_require_rows_in_range(&twin, "the tensor") != GW_OK)
        status = cargo->sends ? GW_ERROR_ARGUMENT : GW_ERROR_CORRUPT;
    free(indices);
    return status;
}

static gw_status check_rows(const gwi_cargo *cargo) {
    for (int i = 0; i < cargo->message->count; i++) {
        const gw_tensor *tensor = cargo->message->entries[i].tensor;
        if (!tensor || !tensor->device || !tensor->rows.count)
            continue;
        GWI_TRY(drain(cargo));
        const gw_status status = check_rows_of(cargo, tensor);
        if (status != GW_OK)
            return GWI_FAIL_ENTRY(status, i);
    }
    return GW_OK;
}

static gw_status begin(const gwi_cargo *cargo) {
    if (!cargo->sends)
        return GW_OK;
    GWI_TRY(cargo->device->ops->wait(cargo->stream, cargo->ready));
    return check_rows(cargo);
}

/* Where the pieces go: through `comm`, or if that is null to the next place in pinned memory. */
typedef struct {
    const gwi_cargo *cargo;
    gwi_device_comm *comm;
    gwi_stream stream;
    char *pinned;
} passage;

static gw_status pass_bytes(passage *way, char *data, size_t bytes) {
    const gwi_cargo *cargo = way->cargo;
    if (way->comm) {
        gwi_member *peer = &cargo->group->members[!cargo->group->rank];
        peer->send = peer->receive = data;
        *(cargo->sends ? &peer->send_bytes : &peer->receive_bytes) = bytes;
        return gwi_comm_exchange(way->comm);
    }
    char *pinned = way->pinned;
    way->pinned += gwi_round_up(bytes, GWI_CACHE_LINE);
    return cargo->device->ops->copy(way->stream, cargo->sends ? pinned : data,
                                    cargo->sends ? data : pinned, bytes);
}

static gw_status pass_strided(passage *way, gwi_message_span piece) {
    const gwi_device_ops *ops = way->cargo->device->ops;
    const gw_tensor *tensor = piece.strided;
    void *copy;
    GWI_TRY(ops->allocate(way->stream, gwi_tensor_bytes(tensor), "a strided tensor's copy", &copy));
    const gwi_gather_job job = {gwi_dtype_size(tensor->dtype),
                                tensor->dimensions,
                                tensor->shape,
                                tensor->strides,
                                tensor->data,
                                copy};
    gw_status status = ops->gather(way->stream, &job);
    if (status == GW_OK)
        status = pass_bytes(way, (char *)copy + piece.first, piece.bytes);
    ops->free(way->stream, copy);
    return status;
}

static gw_status pass_pieces(passage *way) {
    const gwi_cargo *cargo = way->cargo;
    for (int number = 0; number < 2 * cargo->message->count; number++) {
        const gwi_message_span piece =
            gwi_message_piece(cargo->message, number, cargo->part, cargo->parts);
        if (piece.on_device && piece.bytes)
            GWI_TRY(piece.strided ? pass_strided(way, piece)
                                  : pass_bytes(way, piece.data + piece.first, piece.bytes));
    }
    return GW_OK;
}

gw_status gwi_errand_stage(gwi_cargo *cargo) {
    GWI_TRY(begin(cargo));
    GWI_TRY(pass_pieces(&(passage){cargo, NULL, cargo->stream, cargo->pinned->data}));
    GWI_TRY(drain(cargo));
    return cargo->sends ? GW_OK : check_rows(cargo);
}

/* The cargo's stream holds the wait for the sender's stream, or the receiver's allocation. */
static gw_status board(const gwi_cargo *cargo, gwi_device_comm **comm) {
    GWI_TRY(gwi_comm_of(cargo->work.group, cargo->device, comm));
    return gwi_device_order(cargo->device, cargo->stream, gwi_comm_stream(*comm));
}

gw_status gwi_errand_carry(gwi_cargo *cargo) {
    gwi_device_comm *comm;
    GWI_TRY(begin(cargo));
    GWI_TRY(board(cargo, &comm));
    passage way = {cargo, comm, gwi_comm_stream(comm), NULL};
    GWI_TRY(gwi_comm_outcome(comm, pass_pieces(&way)));
    GWI_TRY(gwi_comm_finish(comm));
    return cargo->sends ? GW_OK : check_rows(cargo);
}

gw_status gwi_errand_gather(gwi_cargo *cargo) {
    const gw_message *message = cargo->message;
    size_t *bounds = cargo->work.group->bounds;
    gwi_device_comm *comm;
    GWI_TRY(board(cargo, &comm));
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (!(message->entries[i].flags & GW_PARTITIONED) || !tensor->device)
            continue;
        for (int part = 0; part <= cargo->parts; part++)
            bounds[part] = gwi_message_piece(message, 2 * i + 1, part, cargo->parts).first;
        GWI_TRY(gwi_comm_all_gather(comm, tensor->data, bounds));
    }
    return gwi_comm_finish(comm);
}
