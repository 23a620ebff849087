/* What a channel does on a device. Each errand may block, and returns once the device is done. */
#include "core/pipe/cargo.h"

static gw_status drain(const gwi_cargo *cargo) {
    return gwi_device_drain(cargo->device, cargo->flow, cargo->group,
                            cargo->group->context->timeout);
}

static gw_status check_rows_of(const gwi_cargo *cargo, const gw_tensor *tensor) {
    int64_t *indices = gwi_allocate(tensor->rows.count, sizeof *indices, "sparse indices");
    if (!indices)
        return GW_ERROR_MEMORY;
    const gw_tensor twin = {.shape = {tensor->shape[0]}, .rows = {tensor->rows.count, indices}};
    gw_status status = gwi_device_download(cargo->device, cargo->flow, indices,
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
    GWI_TRY(cargo->device->ops->wait(cargo->flow, cargo->ready));
    return check_rows(cargo);
}

/* Where the pieces go: through `carrier`, or if that is null to the next place in pinned memory. */
typedef struct {
    const gwi_cargo *cargo;
    gwi_carrier *carrier;
    gwi_flow flow;
    char *pinned;
} passage;

static gw_status pass_bytes(passage *way, char *data, size_t bytes) {
    const gwi_cargo *cargo = way->cargo;
    if (way->carrier) {
        gwi_member *peer = &cargo->group->members[!cargo->group->rank];
        peer->send = peer->receive = data;
        *(cargo->sends ? &peer->send_bytes : &peer->receive_bytes) = bytes;
        return gwi_carry_exchange(way->carrier);
    }
    char *pinned = way->pinned;
    way->pinned += gwi_round_up(bytes, GWI_CACHE_LINE);
    return cargo->device->ops->copy(way->flow, cargo->sends ? pinned : data,
                                    cargo->sends ? data : pinned, bytes);
}

static gw_status pass_strided(passage *way, gwi_piece piece) {
    const gwi_device_ops *ops = way->cargo->device->ops;
    const gw_tensor *tensor = piece.strided;
    void *copy;
    GWI_TRY(ops->allocate(way->flow, gwi_tensor_bytes(tensor), "a strided tensor's copy", &copy));
    const gwi_gather_job job = {gwi_dtype_size(tensor->dtype),
                                tensor->dimensions,
                                tensor->shape,
                                tensor->strides,
                                tensor->data,
                                copy};
    gw_status status = ops->gather(way->flow, &job);
    if (status == GW_OK)
        status = pass_bytes(way, (char *)copy + piece.first, piece.bytes);
    ops->free(way->flow, copy);
    return status;
}

static gw_status pass_pieces(passage *way) {
    const gwi_cargo *cargo = way->cargo;
    for (int number = 0; number < 2 * cargo->message->count; number++) {
        const gwi_piece piece =
            gwi_message_piece(cargo->message, number, cargo->part, cargo->parts);
        if (piece.on_device && piece.bytes)
            GWI_TRY(piece.strided ? pass_strided(way, piece)
                                  : pass_bytes(way, piece.data + piece.first, piece.bytes));
    }
    return GW_OK;
}

gw_status gwi_errand_stage(gwi_cargo *cargo) {
    GWI_TRY(begin(cargo));
    GWI_TRY(pass_pieces(&(passage){cargo, NULL, cargo->flow, cargo->pinned->data}));
    GWI_TRY(drain(cargo));
    return cargo->sends ? GW_OK : check_rows(cargo);
}

/* The cargo's flow holds the wait for the sender's stream, or the receiver's allocation. */
static gw_status board(const gwi_cargo *cargo, gwi_carrier **carrier) {
    GWI_TRY(gwi_carrier_of(cargo->work.group, cargo->device, carrier));
    return gwi_device_order(cargo->device, cargo->flow, gwi_carrier_flow(*carrier));
}

gw_status gwi_errand_carry(gwi_cargo *cargo) {
    gwi_carrier *carrier;
    GWI_TRY(begin(cargo));
    GWI_TRY(board(cargo, &carrier));
    passage way = {cargo, carrier, gwi_carrier_flow(carrier), NULL};
    GWI_TRY(gwi_carrier_outcome(carrier, pass_pieces(&way)));
    GWI_TRY(gwi_carrier_finish(carrier));
    return cargo->sends ? GW_OK : check_rows(cargo);
}

gw_status gwi_errand_gather(gwi_cargo *cargo) {
    const gw_message *message = cargo->message;
    size_t *bounds = cargo->work.group->bounds;
    gwi_carrier *carrier;
    GWI_TRY(board(cargo, &carrier));
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (!(message->entries[i].flags & GW_PARTITIONED) || !tensor->device)
            continue;
        for (int part = 0; part <= cargo->parts; part++)
            bounds[part] = gwi_message_piece(message, 2 * i + 1, part, cargo->parts).first;
        GWI_TRY(gwi_carry_all_gather(carrier, tensor->data, bounds));
    }
    return gwi_carrier_finish(carrier);
}
