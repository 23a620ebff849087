/* Collectives that only move data: all-gather, all-to-all and broadcast. */
#include "core/collective/parts.h"

/* What this rank contributes to another's output. */
typedef const char *(*source_fn)(const gwi_parts *self, int rank, size_t *bytes);

static const char *whole_input(const gwi_parts *self, int rank, size_t *bytes) {
    (void)rank;
    *bytes = gwi_tensor_bytes(self->input);
    return self->input->data;
}

static const char *part_of_input(const gwi_parts *self, int rank, size_t *bytes) {
    *bytes = gwi_part_bytes(self, GWI_INPUT, rank);
    return gwi_part_data(self, GWI_INPUT, rank);
}

static void keep_own_part(const gwi_parts *self, source_fn source) {
    const int rank = self->collective.group->rank;
    size_t bytes;
    const char *own = source(self, rank, &bytes);
    gwi_copy(gwi_part_data(self, GWI_OUTPUT, rank), own, bytes);
}

static gw_status unpack_parts(const gwi_parts *self, source_fn source) {
    const gw_group *group = self->collective.group;
    keep_own_part(self, source);
    GWI_EACH_PEER (group, rank) {
        gwi_copy(gwi_part_data(self, GWI_OUTPUT, rank), group->members[rank].payload,
                 gwi_part_bytes(self, GWI_OUTPUT, rank));
    }
    return GW_OK;
}

static gw_status exchange_parts(const gwi_parts *self, source_fn source) {
    gw_group *group = self->collective.group;
    keep_own_part(self, source);
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = source(self, rank, &member->send_bytes);
        member->receive = gwi_part_data(self, GWI_OUTPUT, rank);
        member->receive_bytes = gwi_part_bytes(self, GWI_OUTPUT, rank);
    }
    return gwi_exchange(group);
}

static gw_status unpack_all_gather(gwi_collective *collective) {
    return unpack_parts((gwi_parts *)collective, whole_input);
}

static gw_status run_all_gather(gwi_collective *collective) {
    return exchange_parts((gwi_parts *)collective, whole_input);
}

gw_status gwi_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *counts, gw_stream stream, gw_request **request) {
    static const gwi_algorithm small = {gwi_pack_input, unpack_all_gather, NULL};
    static const gwi_algorithm large = {NULL, NULL, run_all_gather};
    static const gwi_algorithm on_device = {NULL, NULL, gwi_device_all_gather};
    const gwi_parts_plan plan = {"all_gather", {false, true}, {NULL, counts}, 0,
                                 {0},          &small,        &large,         &on_device};
    return gwi_parts_submit(group, &plan, input, output, stream, request);
}

static gw_status unpack_all_to_all(gwi_collective *collective) {
    return unpack_parts((gwi_parts *)collective, part_of_input);
}

static size_t pack_size(gwi_collective *collective, int rank, void *payload) {
    *(size_t *)payload = gwi_part_bytes((gwi_parts *)collective, GWI_INPUT, rank);
    return sizeof(size_t);
}

static gw_status compare_sizes(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    const gw_group *group = collective->group;
    const size_t element = gwi_dtype_size(self->input->dtype);
    GWI_EACH_PEER (group, rank) {
        const size_t sent = *(const size_t *)group->members[rank].payload,
                     expected = gwi_part_bytes(self, GWI_OUTPUT, rank);
        if (sent != expected)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on all_to_all counts: rank %d sends %zu elements to "
                            "rank %d, which expects %zu",
                            group->members[rank].job_rank, sent / element,
                            group->context->link.rank, expected / element);
    }
    return GW_OK;
}

static gw_status run_all_to_all(gwi_collective *collective) {
    const gwi_parts *self = (gwi_parts *)collective;
    /* Only two ranks can see that their counts differ; this makes it everyone's error. */
    if (self->uneven)
        GWI_TRY(gwi_fence(collective->group));
    return exchange_parts(self, part_of_input);
}

gw_status gwi_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *input_counts, const int64_t *output_counts,
                         gw_stream stream, gw_request **request) {
    static const gwi_algorithm small = {gwi_pack_part, unpack_all_to_all, NULL};
    static const gwi_algorithm large = {pack_size, compare_sizes, run_all_to_all};
    static const gwi_algorithm on_device = {pack_size, compare_sizes, gwi_device_all_to_all};
    const gwi_parts_plan plan = {input_counts || output_counts ? "all_to_all with counts"
                                                               : "all_to_all",
                                 {true, true},
                                 {input_counts, output_counts},
                                 0,
                                 {0},
                                 &small,
                                 &large,
                                 &on_device};
    return gwi_parts_submit(group, &plan, input, output, stream, request);
}

static size_t pack_broadcast(gwi_collective *collective, int rank, void *payload) {
    return collective->group->rank == collective->header.root
               ? gwi_pack_input(collective, rank, payload)
               : 0;
}

static gw_status unpack_broadcast(gwi_collective *collective) {
    const gw_tensor *tensor = ((gwi_parts *)collective)->output;
    if (collective->group->rank != collective->header.root)
        gwi_copy(tensor->data, collective->group->members[collective->header.root].payload,
                 gwi_tensor_bytes(tensor));
    return GW_OK;
}

static gw_status run_broadcast(gwi_collective *collective) {
    const gw_tensor *tensor = ((gwi_parts *)collective)->output;
    return gwi_broadcast_bytes(collective->group, tensor->data, gwi_tensor_bytes(tensor),
                               collective->header.root);
}

gw_status gwi_check_root(const gw_group *group, int root) {
    if (root >= 0 && root < group->size)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "root %d is out of range for a group of %d ranks", root,
                    group->size);
}

gw_status gwi_broadcast(gw_group *group, gw_tensor *tensor, int root, gw_stream stream,
                        gw_request **request) {
    static const gwi_algorithm small = {pack_broadcast, unpack_broadcast, NULL};
    static const gwi_algorithm large = {NULL, NULL, run_broadcast};
    static const gwi_algorithm on_device = {NULL, NULL, gwi_device_broadcast};
    GWI_TRY(gwi_check_root(group, root));
    GWI_TRY(gwi_tensor_require_contiguous(tensor, "tensor"));
    if (group->rank != root)
        GWI_TRY(gwi_tensor_require_writable(tensor, "tensor"));
    gwi_parts self = {.input = tensor, .output = tensor};
    gwi_collective_init(&self.collective, group,
                        gwi_fits_header(group, gwi_tensor_bytes(tensor)) ? &small : &large,
                        "broadcast", tensor->dtype, tensor->elements);
    self.collective.header.root = root;
    return gwi_parts_start(&self, sizeof self, &on_device, stream, request);
}
