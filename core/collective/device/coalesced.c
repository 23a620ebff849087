/* Many operands' shards pass through one scratch buffer, with an equal part for each rank. */
#include "core/collective/device/comm.h"

#include "core/device/batch.h"

enum { SCRATCH_BYTES = 16 << 20 };

/* Copies the next `room` bytes of a rank's shards to its part of the scratch, or from it. */
static void move(gwi_batch *batch, gwi_iovec *shards, char *scratch, size_t room, bool packs) {
    char *part = scratch + (size_t)shards->rank * room;
    for (size_t done = 0; done < room && shards->left;) {
        char *data;
        const size_t bytes = gwi_iovec_take(shards, room - done, &data);
        gwi_batch_copy(batch, packs ? part + done : data, packs ? data : part + done, bytes);
        done += bytes;
    }
}

static gw_status run_round(gwi_device_comm *comm, const gwi_op *op, size_t room) {
    const gw_group *group = comm->group;
    const bool gathers = op->kind == GWI_ALL_GATHER;
    const size_t bytes = (size_t)group->size * room,
                 element = gathers ? 1 : op->operands->element_bytes;
    gwi_operand parts = gwi_operand_of(group, NULL, bytes / element, element);
    GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_COALESCED, bytes, &parts.data));
    gwi_batch batch;
    gwi_batch_start(&batch, comm->device, comm->stream);
    /* An all-gather packs this rank's shards, and a reduction those of all ranks. */
    for (int rank = 0; rank < group->size; rank++)
        if (!gathers || rank == group->rank)
            move(&batch, &comm->packing[rank], parts.data, room, true);
    GWI_TRY(gwi_batch_finish(&batch));
    const gwi_op on_parts = {
        .kind = op->kind, .operands = &parts, .count = 1, .arithmetic = op->arithmetic};
    GWI_TRY(gathers ? gwi_comm_all_gather(comm, &on_parts)
                    : gwi_comm_reduce_scatter(comm, &on_parts));
    for (int rank = 0; rank < group->size; rank++)
        if (gathers != (rank == group->rank))
            move(&batch, &comm->unpacking[rank], parts.data, room, false);
    return gwi_batch_finish(&batch);
}

gw_status gwi_comm_coalesce(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    size_t left = 0;
    for (int rank = 0; rank < group->size; rank++) {
        comm->packing[rank] = comm->unpacking[rank] = gwi_iovec_of_shards(op, rank);
        left = GWI_MAX(left, comm->packing[rank].left);
    }
    while (left) {
        const size_t room =
            gwi_round_up(GWI_MIN(left, SCRATCH_BYTES / (size_t)group->size), GWI_CACHE_LINE);
        GWI_TRY(run_round(comm, op, room));
        left -= GWI_MIN(left, room);
    }
    return GW_OK;
}
