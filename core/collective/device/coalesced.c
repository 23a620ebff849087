/* Many operands' shards pass through one scratch buffer, with an equal part for each rank. */
#include "core/collective/device/comm.h"

#include "core/device/batch.h"

/* More takes several rounds. With NCCL each is a call, so all but a huge bucket fits in one. */
enum { HOST_SCRATCH_BYTES = 16 << 20, NCCL_SCRATCH_BYTES = 256 << 20 };

/* Copies the next `room` bytes of a rank's shards to `part`, or from it. */
static void move(gwi_batch *batch, gwi_iovec *shards, char *part, size_t room, bool packs,
                 gwi_arithmetic arithmetic) {
    for (size_t done = 0; done < room && shards->left;) {
        char *data;
        const size_t bytes = gwi_iovec_take(shards, room - done, &data);
        gwi_batch_scale(batch, arithmetic.dtype, arithmetic.scale, packs ? part + done : data,
                        packs ? data : part + done, bytes / gwi_dtype_size(arithmetic.dtype));
        done += bytes;
    }
}

static gw_status run_round(gwi_device_comm *comm, const gwi_op *op, size_t room) {
    const gw_group *group = comm->group;
    const bool gathers = op->kind == GWI_ALL_GATHER;
    /* NCCL adds values that are scaled already, and our own kernel scales their sum. */
    const bool scales = !gathers && gwi_comm_reduces_in_nccl(comm, op->arithmetic);
    const gwi_arithmetic plain = {gathers ? GW_UINT16 : op->arithmetic.dtype, .scale = 1};
    const size_t bytes = (size_t)group->size * room, element = gwi_dtype_size(plain.dtype);
    gwi_operand parts = gwi_operand_of(group, NULL, bytes / element, element);
    GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_COALESCED, bytes, &parts.data));
    gwi_op on_parts = {
        .kind = op->kind, .operands = &parts, .count = 1, .arithmetic = op->arithmetic};
    on_parts.arithmetic.scale = scales ? 1 : op->arithmetic.scale;

    gwi_batch batch;
    gwi_batch_start(&batch, comm->device, comm->stream);
    /* An all-gather packs this rank's shards, and a reduction those of all ranks. */
    for (int rank = 0; rank < group->size; rank++)
        if (!gathers || rank == group->rank)
            move(&batch, &comm->packing[rank], parts.data + (size_t)rank * room, room, true,
                 scales ? op->arithmetic : plain);
    GWI_TRY(gwi_batch_finish(&batch));
    GWI_TRY(gathers ? gwi_comm_all_gather(comm, &on_parts)
                    : gwi_comm_reduce_scatter(comm, &on_parts));
    for (int rank = 0; rank < group->size; rank++)
        if (gathers != (rank == group->rank))
            move(&batch, &comm->unpacking[rank], parts.data + (size_t)rank * room, room, false,
                 plain);
    return gwi_batch_finish(&batch);
}

gw_status gwi_comm_coalesce(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    const size_t most =
        (comm->watchdog ? NCCL_SCRATCH_BYTES : HOST_SCRATCH_BYTES) / (size_t)group->size;
    size_t left = 0;
    for (int rank = 0; rank < group->size; rank++) {
        comm->packing[rank] = comm->unpacking[rank] = gwi_iovec_of_shards(op, rank);
        left = GWI_MAX(left, comm->packing[rank].left);
    }
    comm->unpacking[group->rank].is_own = op->kind != GWI_ALL_REDUCE;
    const bool narrows = op->kind != GWI_ALL_GATHER && gwi_op_is_narrowed(group, op);
    while (left) {
        const size_t room = gwi_round_up(GWI_MIN(left, most), (size_t)GWI_CACHE_LINE << narrows);
        GWI_TRY((narrows ? gwi_comm_reduce_narrowed : run_round)(comm, op, room));
        left -= GWI_MIN(left, room);
    }
    return GW_OK;
}
