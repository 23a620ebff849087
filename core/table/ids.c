#include "core/table/ids.h"

#include <inttypes.h>

static const char purpose[] = "the ids of a look-up";

typedef struct {
    const gwi_table_call *call;
    const gwi_sharded_tensor *table;
    gwi_arena *arena;
} reading;

static const char *name_of(reading self) {
    return self.call->sharding->units[self.table->unit].name;
}

static int own_rank(reading self) {
    return self.call->sharding->group->context->link.rank;
}

static gw_status to_host(reading self, const gw_tensor *tensor, void *copy) {
    if (tensor->device && tensor->elements)
        return gwi_device_download(tensor->device, self.call->stream, copy, tensor->data,
                                   gwi_tensor_bytes(tensor));
    gwi_copy(copy, tensor->data, gwi_tensor_bytes(tensor));
    return GW_OK;
}

/* Narrow numbers are widened in place, from the last one down. */
static gw_status read_integers(reading self, const gw_tensor *tensor, int64_t **numbers) {
    char *memory = gwi_arena_take(self.arena, tensor->elements, sizeof **numbers, purpose);
    *numbers = (int64_t *)memory;
    GWI_TRY(memory ? to_host(self, tensor, memory) : GW_ERROR_MEMORY);
    for (size_t i = tensor->dtype == GW_INT32 ? tensor->elements : 0; i-- > 0;) {
        int32_t narrow;
        memcpy(&narrow, memory + i * sizeof narrow, sizeof narrow);
        memcpy(memory + i * sizeof(int64_t), &(int64_t){narrow}, sizeof(int64_t));
    }
    return GW_OK;
}

static gw_status read_weights(reading self, const gw_tensor *tensor, double **weights) {
    const size_t count = tensor->elements;
    float *singles = gwi_arena_take(self.call->arena, 2 * count, sizeof *singles, purpose);
    *weights = gwi_arena_take(self.arena, count, sizeof **weights, purpose);
    if (!singles || !*weights)
        return GW_ERROR_MEMORY;
    if (tensor->dtype == GW_FLOAT64)
        return to_host(self, tensor, *weights);
    const void *given = singles + count;
    void *widened = singles;
    GWI_TRY(to_host(self, tensor, singles + count));
    self.call->sharding->group->context->kernels->sum_on(
        &(gwi_partial_sum_job){{tensor->dtype, GW_SUM, 1, 1, 1, &given, &widened}, NULL, false}, 0,
        count);
    for (size_t i = 0; i < count; i++)
        (*weights)[i] = singles[i];
    return GW_OK;
}

/* Ids after a last offset that ends the bags are in none. */
static gw_status read_offsets(reading self, const gw_tensor *tensor, gwi_ids *ids) {
    int64_t *offsets = NULL;
    GWI_TRY(read_integers(self, tensor, &offsets));
    for (size_t i = 0; i < tensor->elements; i++) {
        const int64_t least = i ? offsets[i - 1] : 0, most = i ? (int64_t)ids->length : 0;
        if (offsets[i] < least || offsets[i] > most)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "offset %zu of rank %d's look-up in table \"%s\" is %" PRId64
                            ", but must be from %" PRId64 " to %" PRId64,
                            i, own_rank(self), name_of(self), offsets[i], least, most);
        ids->starts[i] = (uint32_t)offsets[i];
    }
    if (tensor->elements == ids->count && ids->count)
        ids->starts[ids->count] = (uint32_t)ids->length;
    return GW_OK;
}

gw_status gwi_ids_read(const gwi_table_call *call, const gwi_sharded_tensor *table,
                       gwi_id_tensors given, gwi_arena *arena, gwi_ids *ids) {
    const reading self = {call, table, arena};
    ids->count = given.bags;
    ids->length = given.ids->elements;
    ids->starts = gwi_arena_zeros(self.arena, ids->count + 1, sizeof *ids->starts, purpose);
    GWI_TRY(ids->starts ? read_integers(self, given.ids, &ids->ids) : GW_ERROR_MEMORY);
    if (given.offsets)
        GWI_TRY(read_offsets(self, given.offsets, ids));
    const size_t each = ids->length / GWI_MAX(ids->count, 1);
    for (size_t bag = 0; !given.offsets && bag <= ids->count; bag++)
        ids->starts[bag] = (uint32_t)(bag * each);
    ids->length = ids->starts[ids->count];
    const int64_t rows = table->form->shape[0];
    for (size_t at = 0; at < ids->length; at++)
        if ((uint64_t)ids->ids[at] >= (uint64_t)rows)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "id %" PRId64 " on rank %d is out of range for table \"%s\", which has "
                            "%" PRId64 " rows",
                            ids->ids[at], own_rank(self), name_of(self), rows);
    return given.weights ? read_weights(self, given.weights, &ids->weights) : GW_OK;
}
