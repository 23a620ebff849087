/*
 * Dense reductions. NCCL does the arithmetic that it has and gets right, on values that have been
 * scaled first. For all the rest, and through the host, each rank collects the raw values of its
 * slice and reduces them with our own kernel, which gives the bits of the CPU's.
 */
#include "core/collective/device/state.h"

enum {
    MANY_RANKS = 256, /* a launch of our kernel has room for few more addresses */
    HOST_SCRATCH_BYTES = 4 << 20,
    NCCL_SCRATCH_BYTES = 32 << 20 /* enough for a call to run near its full speed */
};

typedef struct {
    gwi_device_comm *comm;
    gwi_arithmetic arithmetic;
    size_t unit; /* bytes in an element */
    const char *input;
    const size_t *bounds; /* null if every rank's slice is all `elements` */
    size_t elements;
    char *output; /* of this rank's slice */
    size_t longest, piece;
} slicing;

static size_t slice_length(const slicing *all, int rank) {
    return all->bounds ? all->bounds[rank + 1] - all->bounds[rank] : all->elements;
}

static size_t piece_length(const slicing *all, int rank, size_t done) {
    const size_t length = slice_length(all, rank);
    return done < length ? GWI_MIN(all->piece, length - done) : 0;
}

static const char *piece_of(const slicing *all, int rank, size_t done) {
    const size_t first = all->bounds ? all->bounds[rank] : 0;
    return all->input + (first + GWI_MIN(done, slice_length(all, rank))) * all->unit;
}

static void measure(slicing *all) {
    const int ranks = all->comm->group->size;
    for (int rank = 0; rank < ranks; rank++)
        all->longest = GWI_MAX(all->longest, slice_length(all, rank));
    const size_t room = all->comm->watchdog ? NCCL_SCRATCH_BYTES : HOST_SCRATCH_BYTES;
    all->piece = gwi_round_up(GWI_MIN(all->longest, room / (size_t)ranks / all->unit),
                              GWI_CACHE_LINE / all->unit);
}

/* Room for a piece of each rank. */
static gw_status reserve_pieces(const slicing *all, char **scratch) {
    const size_t bytes = all->piece * all->unit * (size_t)all->comm->group->size;
    return gwi_comm_reserve(all->comm, GWI_SCRATCH_PIECES, bytes, scratch);
}

static gw_status reduce_with_kernel(const slicing *all) {
    gwi_device_comm *comm = all->comm;
    gw_group *group = comm->group;
    char *scratch = NULL;
    if (group->size > 1)
        GWI_TRY(reserve_pieces(all, &scratch));
    for (size_t done = 0; done < all->longest; done += all->piece) {
        const size_t own = piece_length(all, group->rank, done);
        GWI_EACH_PEER (group, rank) {
            gwi_member *member = &group->members[rank];
            member->send = piece_of(all, rank, done);
            member->send_bytes = piece_length(all, rank, done) * all->unit;
            group->sources[rank] = member->receive =
                scratch + (size_t)rank * all->piece * all->unit;
            member->receive_bytes = own * all->unit;
        }
        GWI_TRY(gwi_comm_exchange(comm));
        if (!own)
            continue;
        group->sources[group->rank] = piece_of(all, group->rank, done);
        void *target = all->output + done * all->unit;
        const gwi_reduce_job job = {all->arithmetic.dtype,
                                    all->arithmetic.reduction,
                                    all->arithmetic.scale,
                                    group->size,
                                    1,
                                    group->sources,
                                    &target};
        GWI_TRY(comm->device->ops->reduce(comm->stream, &job, own));
    }
    return GW_OK;
}

static bool suits_nccl(const gwi_device_comm *comm, gwi_arithmetic arithmetic) {
    return comm->watchdog && gwi_nccl_can_reduce(arithmetic.dtype, arithmetic.reduction);
}

/* Not ncclAvg, which rounds the scale to the element's type: a third is 0.2% high in bfloat16. */
static gw_status scale(const slicing *all, const gwi_transfer_span *spans, size_t count) {
    const gwi_arithmetic arithmetic = all->arithmetic;
    const gwi_convert_job job = {
        arithmetic.dtype, arithmetic.dtype, arithmetic.scale, false, count, spans};
    return all->comm->device->ops->convert(all->comm->stream, &job);
}

static gw_status scatter_evenly(const slicing *all, const void *input, void *output, size_t count) {
    const gwi_nccl_call call = {GWI_NCCL_REDUCE_SCATTER,
                                input,
                                output,
                                count,
                                .dtype = all->arithmetic.dtype,
                                .reduction = all->arithmetic.reduction};
    const size_t moved = count * all->unit * (size_t)(all->comm->group->size - 1);
    return gwi_comm_call(all->comm, &call, moved, moved);
}

/* NCCL takes equal slices, and the input must not change: so scaled, padded copies go instead. */
static gw_status scatter_copies(const slicing *all) {
    gwi_device_comm *comm = all->comm;
    const gw_group *group = comm->group;
    char *scratch;
    GWI_TRY(reserve_pieces(all, &scratch));
    for (size_t done = 0; done < all->longest; done += all->piece) {
        const size_t padded =
            gwi_round_up(GWI_MIN(all->piece, all->longest - done), GWI_CACHE_LINE / all->unit);
        size_t spans = 0;
        for (int rank = 0; rank < group->size; rank++) {
            const size_t length = piece_length(all, rank, done);
            char *copy = scratch + (size_t)rank * padded * all->unit;
            if (length)
                comm->spans[spans++] = (gwi_transfer_span){piece_of(all, rank, done), copy, length};
            if (length < padded)
                comm->spans[spans++] =
                    (gwi_transfer_span){NULL, copy + length * all->unit, padded - length};
        }
        GWI_TRY(scale(all, comm->spans, spans));
        char *reduced = scratch + (size_t)group->rank * padded * all->unit;
        GWI_TRY(scatter_evenly(all, scratch, reduced, padded));
        const size_t own = piece_length(all, group->rank, done);
        if (own)
            GWI_TRY(gwi_comm_copy(comm, all->output + done * all->unit, reduced, own * all->unit));
    }
    return GW_OK;
}

static gw_status reduce_scatter(slicing *all) {
    const int ranks = all->comm->group->size;
    measure(all);
    if (!all->longest)
        return GW_OK;
    const bool mostly_padding = ranks < MANY_RANKS && all->longest * (size_t)ranks >
                                                          2 * (all->bounds[ranks] - all->bounds[0]);
    if (!suits_nccl(all->comm, all->arithmetic) || mostly_padding)
        return reduce_with_kernel(all);
    if (all->arithmetic.scale == 1 && gwi_bounds_are_even(all->bounds, ranks))
        return scatter_evenly(all, piece_of(all, 0, 0), all->output, all->longest);
    return scatter_copies(all);
}

gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, gwi_arithmetic arithmetic,
                                  const void *input, const size_t *bounds, void *output) {
    slicing all = {comm,  arithmetic, gwi_dtype_size(arithmetic.dtype),
                   input, bounds,     .output = output};
    return gwi_comm_outcome(comm, reduce_scatter(&all));
}

static gw_status all_reduce_in_nccl(const slicing *all) {
    const size_t ranks = (size_t)all->comm->group->size;
    if (all->arithmetic.scale != 1)
        GWI_TRY(scale(all, &(gwi_transfer_span){all->input, all->output, all->elements}, 1));
    const gwi_nccl_call call = {GWI_NCCL_ALL_REDUCE,
                                all->input,
                                all->output,
                                all->elements,
                                .dtype = all->arithmetic.dtype,
                                .reduction = all->arithmetic.reduction};
    const size_t moved = 2 * (all->elements * all->unit / ranks) * (ranks - 1);
    return gwi_comm_call(all->comm, &call, moved, moved);
}

static gw_status all_reduce(slicing *all) {
    gw_group *group = all->comm->group;
    char *data = all->output;
    if (!all->elements)
        return GW_OK;
    if (suits_nccl(all->comm, all->arithmetic))
        return all_reduce_in_nccl(all);
    /* Sending everything to everyone saves the second hop, and between two ranks costs nothing. */
    if (group->size > 2 && !gwi_fits_header(group, all->elements * all->unit)) {
        gwi_slice_evenly(group, all->elements, all->arithmetic.dtype);
        all->bounds = group->bounds;
        all->output += all->bounds[group->rank] * all->unit;
    }
    measure(all);
    GWI_TRY(reduce_with_kernel(all));
    return all->bounds ? gwi_comm_gather(all->comm, data, all->bounds, all->unit) : GW_OK;
}

gw_status gwi_comm_all_reduce(gwi_device_comm *comm, gwi_arithmetic arithmetic, void *data,
                              size_t elements) {
    slicing all = {comm, arithmetic,           gwi_dtype_size(arithmetic.dtype),
                   data, .elements = elements, .output = data};
    return gwi_comm_outcome(comm, all_reduce(&all));
}
