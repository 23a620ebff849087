/* Recognises and restores the initial value of optimizer state. */
#include "core/checkpoint/contents.h"

#include <math.h>

typedef struct {
    gwi_array array;
    gwi_range unknown; /* the part that must be read to know that it is initial */
    gw_dtype narrow;   /* for a master, the type of its weights; otherwise 0 */
    char value[sizeof(double)];
} state;

static state state_of(const gwi_contents *contents, uint32_t number) {
    const gwi_origin origin = gwi_contents_origin(contents, number);
    const gwi_trained *trained = &origin.optimizer->trained[origin.index];
    const bool sums = origin.slice.is_accumulator;
    const double wide =
        sums ? origin.optimizer->groups[trained->group].rule.initial_accumulator : 0;
    const float single = (float)wide;
    state made = {.array = gwi_contents_array(contents, number)};
    memcpy(made.value, origin.slice.dtype == GW_FLOAT64 ? (const void *)&wide : &single,
           gwi_dtype_size(origin.slice.dtype));
    if (origin.slice.is_master)
        made.narrow = origin.parameter->tensor->dtype;
    made.unknown = made.array.range;
    /* Untouched sums are all alike, but may date from another initial_accumulator. */
    if (!trained->touched)
        made.unknown.end = GWI_MIN(made.unknown.end, made.unknown.begin + sums);
    return made;
}

/* Such a master either equals its weight or is stale, so the weight says all that it does. */
static bool fits_narrow_type(const char *master, gw_dtype narrow) {
    uint32_t bits;
    float value;
    memcpy(&bits, master, sizeof bits);
    memcpy(&value, master, sizeof value);
    if (narrow == GW_BFLOAT16)
        return (bits & 0xffff) == 0;
    const float in_least_steps = value * 0x1p24F;
    return (bits & 0x1fff) == 0 && truncf(in_least_steps) == in_least_steps;
}

static gw_status check_block(const state *self, const gwi_range *block, char *buffer,
                             bool *initial) {
    const char *bytes;
    GWI_TRY(gwi_array_gather(&self->array, block, buffer, &bytes));
    const size_t size = gwi_dtype_size(block->whole.dtype), total = gwi_range_bytes(block);
    /* Elements are all alike if shifting them by one changes nothing. */
    *initial = self->narrow || (memcmp(bytes, self->value, size) == 0 &&
                                memcmp(bytes, bytes + size, total - size) == 0);
    for (size_t at = 0; self->narrow && *initial && at < total; at += size)
        *initial = fits_narrow_type(bytes + at, self->narrow);
    return GW_OK;
}

static gw_status check(const state *self, char *buffer, bool *initial) {
    *initial = true;
    for (size_t index = 0; *initial && index < gwi_range_blocks(&self->unknown); index++) {
        const gwi_range block = gwi_range_block(&self->unknown, index);
        GWI_TRY(check_block(self, &block, buffer, initial));
    }
    return GW_OK;
}

gw_status gwi_state_is_initial(const gwi_contents *contents, uint32_t number, bool *initial) {
    const gwi_origin origin = gwi_contents_origin(contents, number);
    int64_t steps = 1;
    if (origin.optimizer)
        GWI_TRY(gwi_optimizer_get_steps(origin.optimizer, origin.index, &steps));
    *initial = false;
    if (steps)
        return GW_OK;
    const state self = state_of(contents, number);
    return check(&self, contents->block.data, initial);
}

gw_status gwi_state_reset(const gwi_contents *contents, uint32_t number) {
    const state self = state_of(contents, number);
    const size_t size = gwi_dtype_size(self.array.range.whole.dtype);
    char *buffer = contents->block.data;
    bool initial;
    GWI_TRY(check(&self, buffer, &initial));
    if (initial)
        return GW_OK;
    for (size_t index = 0; index < gwi_range_blocks(&self.array.range); index++) {
        const gwi_range block = gwi_range_block(&self.array.range, index);
        GWI_TRY(check_block(&self, &block, buffer, &initial));
        if (initial)
            continue;
        for (size_t at = 0; at < gwi_range_bytes(&block); at += size)
            memcpy(buffer + at, self.value, size);
        GWI_TRY(gwi_array_scatter(&self.array, &block, buffer));
    }
    return GW_OK;
}
