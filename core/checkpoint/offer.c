/* What one rank tells rank 0 before a save. */
#include "core/checkpoint/plan.h"
#include "core/checkpoint/record.h"

/* Every rank sums all that it holds, so that copies that differ cannot pass for one. */
static gw_status sum_blocks(const gwi_array *array, const gwi_range *stored, char *buffer,
                            char *digits) {
    for (size_t index = 0; index < gwi_range_blocks(stored); index++) {
        const gwi_range block = gwi_range_block(stored, index);
        const char *bytes;
        GWI_TRY(gwi_array_gather(array, &block, buffer, &bytes));
        memcpy(digits + index * GWI_CHECKSUM_DIGITS,
               gwi_checksum_of(bytes, gwi_range_bytes(&block)).digits, GWI_CHECKSUM_DIGITS);
    }
    return GW_OK;
}

static gw_status offer_piece(json_t *entry, const gwi_array *array, const gwi_range *stored,
                             char *buffer) {
    gwi_bytes digits;
    GWI_TRY(gwi_bytes_allocate(gwi_range_blocks(stored) * GWI_CHECKSUM_DIGITS, &digits));
    gw_status status = sum_blocks(array, stored, buffer, digits.data);
    if (status == GW_OK)
        status = gwi_json_put(entry, "piece",
                              json_pack("{sI sI ss so}", "begin", (json_int_t)stored->begin, "end",
                                        (json_int_t)stored->end, "name",
                                        gwi_array_stored_name(array).text, "checksums",
                                        json_stringn_nocheck(digits.data, digits.size)));
    free(digits.data);
    return status;
}

static gw_status offer_array(json_t *tensors, const gwi_array *array, char *buffer) {
    const gwi_range stored = gwi_array_stored(array);
    const gw_tensor *whole = &stored.whole;
    json_t *entry = json_pack("{ss so sb sb}", "dtype", gwi_safetensors_dtype_name(whole->dtype),
                              "shape", gwi_json_numbers(whole->dimensions, whole->shape), "tied",
                              array->tied, "may_differ", array->may_differ);
    GWI_TRY(gwi_json_put(tensors, array->key, entry));
    if (stored.begin == stored.end && whole->elements)
        return GW_OK;
    if (!gwi_tensor_is_contiguous(whole))
        GWI_TRY(
            gwi_json_put(entry, "strides", gwi_json_numbers(whole->dimensions, whole->strides)));
    return offer_piece(entry, array, &stored, buffer);
}

static gw_status fill(json_t *offer, const gw_checkpoint *checkpoint, const gwi_arrays *arrays,
                      char *buffer) {
    GWI_TRY(gwi_json_made(offer));
    for (size_t i = 0; i < arrays->count; i++)
        GWI_TRY(offer_array(json_object_get(offer, "tensors"), &arrays->items[i], buffer));
    for (size_t i = 0; i < checkpoint->source_count; i++) {
        const gwi_source *source = &checkpoint->sources[i];
        if (gwi_source_optimizer(source))
            GWI_TRY(gwi_record_make(source, json_object_get(offer, "optimizers")));
    }
    return GW_OK;
}

gw_status gwi_offer_make(const gw_checkpoint *checkpoint, const gwi_arrays *arrays, char *buffer,
                         gwi_bytes *text) {
    json_t *offer = json_pack("{s{} s{} sO sO}", "tensors", "optimizers", "values",
                              checkpoint->set_values, "loaded_values", checkpoint->loaded_values);
    gw_status status = fill(offer, checkpoint, arrays, buffer);
    if (status == GW_OK)
        status = gwi_json_dump(offer, "this rank's part of the manifest", text);
    json_decref(offer);
    return status;
}
