#include "core/collective/parts.h"

#include "core/base/hash.h"

static const char *const side_names[] = {"input", "output"};

static gw_status cut(gwi_parts *parts, gwi_side side, const int64_t *counts) {
    const int size = parts->collective.group->size;
    const size_t elements = (side == GWI_INPUT ? parts->input : parts->output)->elements;
    if (!counts && elements % (size_t)size)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%s has %zu elements, which do not divide among %d ranks: give counts",
                        side_names[side], elements, size);
    parts->part = elements / (size_t)size;
    if (!parts->uneven)
        return GW_OK;
    size_t *bounds = parts->bounds + (size_t)side * (size_t)(size + 1);
    bool fits = true;
    for (int rank = 0; rank < size && fits; rank++) {
        const size_t count = counts ? (size_t)counts[rank] : parts->part;
        fits = count <= elements - bounds[rank];
        bounds[rank + 1] = bounds[rank] + count;
    }
    if (!fits || bounds[size] != elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the counts %s are negative or do not add up to the %zu elements of %s",
                        gwi_text_numbers(counts ? size : 0, counts).data, elements,
                        side_names[side]);
    return GW_OK;
}

static bool overlap(const gw_tensor *a, const gw_tensor *b) {
    const uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return a->elements && b->elements && first < second + gwi_tensor_bytes(b) &&
           second < first + gwi_tensor_bytes(a);
}

static int64_t count_of(const gwi_parts *parts, gwi_side side, int rank) {
    return (int64_t)(gwi_part_start(parts, side, rank + 1) - gwi_part_start(parts, side, rank));
}

static int64_t input_count(const gwi_collective *collective, int rank) {
    return count_of((const gwi_parts *)collective, GWI_INPUT, rank);
}

static int64_t output_count(const gwi_collective *collective, int rank) {
    return count_of((const gwi_parts *)collective, GWI_OUTPUT, rank);
}

/* One tensor is cut, by counts that all ranks share, and the other is this rank's part of it. */
static gw_status plan_one_side(gwi_parts *parts, const gwi_parts_plan *plan, gwi_side side) {
    gw_group *group = parts->collective.group;
    const gw_tensor *own = side == GWI_INPUT ? parts->output : parts->input;
    GWI_TRY(cut(parts, side, plan->counts[side]));
    if (gwi_tensor_bytes(own) != gwi_part_bytes(parts, side, group->rank))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%s has %zu elements, but this rank's part of %s has %zu",
                        side_names[!side], own->elements, side_names[side],
                        gwi_part_bytes(parts, side, group->rank) / gwi_dtype_size(own->dtype));
    if (overlap(parts->input, parts->output) &&
        own->data != gwi_part_data(parts, side, group->rank))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s overlaps %s without being this rank's part of it",
                        side_names[!side], side_names[side]);
    gwi_header *header = &parts->collective.header;
    header->count = gwi_part_start(parts, side, group->size);
    size_t largest = 0;
    uint64_t digest = 0;
    bool equal = true;
    for (int rank = 0; rank < group->size; rank++) {
        const size_t bytes = gwi_part_bytes(parts, side, rank);
        largest = GWI_MAX(largest, bytes);
        digest = gwi_hash_number(digest, bytes);
        equal &= bytes == gwi_tensor_bytes(own);
    }
    header->digest = equal ? 0 : digest | 1;
    parts->collective.count_of = side == GWI_INPUT ? input_count : output_count;
    const size_t payload = largest + (equal ? 0 : GWI_SHOWN_COUNTS * sizeof(int64_t));
    parts->collective.algorithm = gwi_fits_header(group, payload) ? plan->small : plan->large;
    return GW_OK;
}

/* With uneven parts each rank knows only its own counts, so the algorithm has to compare them. */
static gw_status plan_both_sides(gwi_parts *parts, const gwi_parts_plan *plan) {
    const gw_group *group = parts->collective.group;
    GWI_TRY(cut(parts, GWI_INPUT, plan->counts[GWI_INPUT]));
    GWI_TRY(cut(parts, GWI_OUTPUT, plan->counts[GWI_OUTPUT]));
    if (overlap(parts->input, parts->output))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "input overlaps output");
    if (parts->uneven ? gwi_part_bytes(parts, GWI_INPUT, group->rank) !=
                            gwi_part_bytes(parts, GWI_OUTPUT, group->rank)
                      : parts->input->elements != parts->output->elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "this rank's own part differs in size between input (%zu elements in all) "
                        "and output (%zu)",
                        parts->input->elements, parts->output->elements);
    if (!parts->uneven)
        parts->collective.header.count = parts->input->elements;
    const bool small =
        !parts->uneven && gwi_fits_header(group, gwi_part_bytes(parts, GWI_INPUT, 0));
    parts->collective.algorithm = small ? plan->small : plan->large;
    return GW_OK;
}

gw_status gwi_parts_submit(gw_group *group, const gwi_parts_plan *plan, gw_tensor *input,
                           gw_tensor *output, gw_stream stream, gw_request **request) {
    GWI_TRY(gwi_tensor_require_contiguous(input, "input"));
    GWI_TRY(gwi_tensor_require_contiguous(output, "output"));
    GWI_TRY(gwi_tensor_require_writable(output, "output"));
    GWI_TRY(gwi_tensor_require_on(output, input->device, "output"));
    if (input->dtype != output->dtype)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "input is %s, but output is %s",
                        gwi_dtype_name(input->dtype), gwi_dtype_name(output->dtype));
    const bool uneven = plan->counts[GWI_INPUT] || plan->counts[GWI_OUTPUT];
    const size_t bytes =
        sizeof(gwi_parts) + (uneven ? 2 * ((size_t)group->size + 1) * sizeof(size_t) : 0);
    gwi_parts equal, *parts = uneven ? gwi_allocate(1, bytes, "a collective's counts") : &equal;
    if (!parts)
        return GW_ERROR_MEMORY;
    *parts = (gwi_parts){
        .input = input, .output = output, .arithmetic = plan->arithmetic, .uneven = uneven};
    gwi_collective_init(&parts->collective, group, NULL, plan->name, input->dtype, 0);
    parts->collective.header.reduction = (int16_t)plan->reduction;
    gw_status status =
        plan->cut[GWI_INPUT] && plan->cut[GWI_OUTPUT]
            ? plan_both_sides(parts, plan)
            : plan_one_side(parts, plan, plan->cut[GWI_INPUT] ? GWI_INPUT : GWI_OUTPUT);
    if (status == GW_OK)
        status = gwi_parts_start(parts, bytes, plan->on_device, stream, request);
    if (uneven)
        free(parts);
    return status;
}

size_t gwi_pack_input(gwi_collective *collective, int rank, void *payload) {
    const gw_tensor *input = ((gwi_parts *)collective)->input;
    return gwi_copy_to_frame(&collective->group->members[rank].copier, payload, input->data,
                             gwi_tensor_bytes(input));
}

size_t gwi_pack_part(gwi_collective *collective, int rank, void *payload) {
    const gwi_parts *self = (gwi_parts *)collective;
    return gwi_copy_to_frame(&collective->group->members[rank].copier, payload,
                             gwi_part_data(self, GWI_INPUT, rank),
                             gwi_part_bytes(self, GWI_INPUT, rank));
}
