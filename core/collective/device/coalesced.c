#include "core/collective/device/coalesced.h"

#include "core/device/batch.h"

enum { SCRATCH_BYTES = 16 << 20 };

typedef struct {
    const gw_group *group;
    gwi_byte_run *runs;
    gwi_run_scratch *scratch;
    size_t stride; /* of the ranks' parts in this round, or 0 after the last */
    gwi_batch batch;
} rounds;

/* Sets the stride, and the bounds in units of `unit` bytes. */
static gw_status next_round(rounds *self, size_t unit) {
    static const char purpose[] = "exchanging slices";
    const size_t ranks = (size_t)self->group->size;
    size_t longest = 0;
    for (size_t rank = 0; rank < ranks; rank++)
        longest = GWI_MAX(longest, self->runs[rank].left);
    self->stride = gwi_round_up(GWI_MIN(longest, SCRATCH_BYTES / ranks), GWI_CACHE_LINE);
    GWI_TRY(gwi_block_reserve(&self->scratch->bounds, ranks + 1, sizeof(size_t), purpose));
    for (size_t rank = 0; rank <= ranks; rank++)
        ((size_t *)self->scratch->bounds.data)[rank] = rank * self->stride / unit;
    return gwi_device_block_grow(&self->scratch->parts, self->batch.device, self->batch.stream,
                                 ranks * self->stride, 0, purpose);
}

static char *part_of(const rounds *self, int rank) {
    return self->scratch->parts.data + (size_t)rank * self->stride;
}

/* Copies the next stretch of `run` to its rank's part, or from it. */
static void move(rounds *self, gwi_byte_run *run, bool packs) {
    char *part = part_of(self, run->rank);
    for (size_t done = 0; done < self->stride && run->left;) {
        char *data;
        const size_t piece = gwi_byte_run_take(run, self->stride - done, &data);
        gwi_batch_copy(&self->batch, packs ? part + done : data, packs ? data : part + done, piece);
        done += piece;
    }
}

gw_status gwi_runs_all_gather(gwi_device_comm *comm, const gw_group *group,
                              const gwi_device *device, gwi_byte_run *runs,
                              gwi_run_scratch *scratch) {
    rounds self = {.group = group, .runs = runs, .scratch = scratch};
    gwi_batch_start(&self.batch, device, gwi_comm_stream(comm));
    for (;;) {
        GWI_TRY(next_round(&self, 1));
        if (!self.stride)
            return GW_OK;
        move(&self, &runs[group->rank], true);
        GWI_TRY(gwi_batch_finish(&self.batch));
        GWI_TRY(gwi_comm_all_gather(comm, scratch->parts.data, scratch->bounds.data));
        GWI_EACH_PEER (group, rank)
            move(&self, &runs[rank], false);
        GWI_TRY(gwi_batch_finish(&self.batch));
    }
}

gw_status gwi_runs_reduce_scatter(gwi_device_comm *comm, const gw_group *group,
                                  const gwi_device *device, gwi_byte_run *runs,
                                  gwi_run_scratch *scratch, gwi_arithmetic arithmetic) {
    rounds self = {.group = group, .runs = runs, .scratch = scratch};
    gwi_batch_start(&self.batch, device, gwi_comm_stream(comm));
    for (;;) {
        GWI_TRY(next_round(&self, gwi_dtype_size(arithmetic.dtype)));
        if (!self.stride)
            return GW_OK;
        gwi_byte_run own = runs[group->rank];
        for (int rank = 0; rank < group->size; rank++)
            move(&self, &runs[rank], true);
        GWI_TRY(gwi_batch_finish(&self.batch));
        GWI_TRY(gwi_comm_reduce_scatter(comm, arithmetic, scratch->parts.data, scratch->bounds.data,
                                        part_of(&self, group->rank)));
        move(&self, &own, false);
        GWI_TRY(gwi_batch_finish(&self.batch));
    }
}

void gwi_run_scratch_free(gwi_run_scratch *scratch, const gwi_device *device) {
    if (scratch->parts.data)
        gwi_device_block_free(&scratch->parts, device, gwi_device_stream(device, GW_STREAM_NONE));
    gwi_block_free(&scratch->bounds);
}
