/* Collectives from an input tensor to an output tensor, each of which may be cut into a part a
 * rank. */
#ifndef GWI_COLLECTIVE_PARTS_H
#define GWI_COLLECTIVE_PARTS_H

#include "core/collective/collective.h"

typedef struct {
    gwi_collective collective;
    gw_tensor *input, *output;
    gwi_arithmetic arithmetic;
    size_t part; /* the elements in each, if they are equal */
    bool uneven;
    struct gwi_event *ready; /* on a device: behind what the caller's stream held at the call */
    size_t bounds[];         /* otherwise, size + 1 for the input and then as many for the output */
} gwi_parts;

typedef enum { GWI_INPUT, GWI_OUTPUT } gwi_side;

/* Where a rank's part starts, in elements; `rank` may be the group's size. */
static inline size_t gwi_part_start(const gwi_parts *parts, gwi_side side, int rank) {
    return parts->uneven ? parts->bounds[(int)side * (parts->collective.group->size + 1) + rank]
                         : parts->part * (size_t)rank;
}

static inline size_t gwi_part_bytes(const gwi_parts *parts, gwi_side side, int rank) {
    return (gwi_part_start(parts, side, rank + 1) - gwi_part_start(parts, side, rank)) *
           gwi_dtype_size(parts->input->dtype);
}

/* Null if the tensor is empty and has no memory. */
static inline char *gwi_part_data(const gwi_parts *parts, gwi_side side, int rank) {
    const gw_tensor *tensor = side == GWI_INPUT ? parts->input : parts->output;
    return tensor->data
               ? tensor->data + gwi_part_start(parts, side, rank) * gwi_dtype_size(tensor->dtype)
               : NULL;
}

/* What a collective does with its tensors. A side that is not cut is this rank's part of the other.
 */
typedef struct {
    const char *name;
    bool cut[2];
    const int64_t *counts[2];
    gw_reduction reduction; /* as the caller gave it, or 0 */
    gwi_arithmetic arithmetic;
    const gwi_algorithm *small, *large, *on_device;
} gwi_parts_plan;

/* Payloads: the whole input, or the receiver's part of it. */
size_t gwi_pack_input(gwi_collective *collective, int rank, void *payload);
size_t gwi_pack_part(gwi_collective *collective, int rank, void *payload);

/* Checks the tensors and counts, and submits the collective. */
gw_status gwi_parts_submit(gw_group *group, const gwi_parts_plan *plan, gw_tensor *input,
                           gw_tensor *output, gw_stream stream, gw_request **request);

/* gwi_collective_submit(), with the algorithm `on_device` if that is where the tensors are. */
gw_status gwi_parts_start(gwi_parts *parts, size_t bytes, const gwi_algorithm *on_device,
                          gw_stream stream, gw_request **request);
/* A collective that has an `end` of its own calls this from it. */
void gwi_parts_end(gwi_work *work);

/* The run() of each collective on a device. */
gw_status gwi_device_all_reduce(gwi_collective *collective);
gw_status gwi_device_sparse_all_reduce(gwi_collective *collective);
gw_status gwi_device_reduce_scatter(gwi_collective *collective);
gw_status gwi_device_all_gather(gwi_collective *collective);
gw_status gwi_device_all_to_all(gwi_collective *collective);
gw_status gwi_device_broadcast(gwi_collective *collective);

#endif
