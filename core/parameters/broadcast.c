/* Copying one rank's weights to the others. */
#include "core/parameters/parameters.h"

#include "core/collective/collective.h"
#include "core/collective/tensors.h"

static size_t list_weights(const gw_parameters *list, bool on_device, gwi_operand *operands) {
    size_t count = 0;
    for (const gwi_parameter *each = list->items; each < list->items + list->count; each++)
        if (!each->local && !each->sharding && (each->tensor->device != NULL) == on_device)
            operands[count++] = gwi_operand_of(list->group, each->weights, each->tensor->elements,
                                               gwi_dtype_size(each->tensor->dtype));
    return count;
}

gw_status gwi_parameters_broadcast(gw_parameters *list, int root, gw_stream stream,
                                   gw_request **request) {
    GWI_TRY(gwi_check_root(list->group, root));
    GWI_TRY(gwi_parameters_check_indices(list, list->count, NULL));
    GWI_TRY(gwi_parameters_require_unwritten(list));
    GWI_SCOPED_FREE gwi_operand *operands =
        gwi_allocate((size_t)list->count, sizeof *operands, "a broadcast");
    if (!operands)
        return GW_ERROR_MEMORY;
    gwi_op op = {.kind = GWI_BROADCAST, .device = list->device, .operands = operands, .root = root};
    op.host_count = list_weights(list, false, operands);
    op.count = op.host_count + list_weights(list, true, operands + op.host_count);
    gwi_call call;
    gwi_call_init(&call, list->group, "parameters_broadcast", 0, (size_t)list->count, &op);
    call.collective.header.digest = list->count ? list->items[list->count - 1].digest : 0;
    return gwi_call_submit(&call, stream, list, NULL, request);
}
