/* Facts about element types. */
#pragma once

#include "gradwire.h"

#include <stdbool.h>
#include <stddef.h>

static inline bool gwi_dtype_is_valid(gw_dtype dtype) {
    return dtype >= GW_FLOAT64 && dtype <= GW_BOOL;
}

static inline bool gwi_dtype_is_float(gw_dtype dtype) {
    return dtype >= GW_FLOAT64 && dtype <= GW_BFLOAT16;
}

/* The type in which sums of `dtype` are formed. */
static inline gw_dtype gwi_dtype_widened(gw_dtype dtype) {
    return dtype == GW_FLOAT16 || dtype == GW_BFLOAT16 ? GW_FLOAT32 : dtype;
}

size_t gwi_dtype_size(gw_dtype dtype);
const char *gwi_dtype_name(gw_dtype dtype);
