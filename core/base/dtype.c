#include "core/base/dtype.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [GW_FLOAT64] = {"float64", 8},   [GW_FLOAT32] = {"float32", 4}, [GW_FLOAT16] = {"float16", 2},
    [GW_BFLOAT16] = {"bfloat16", 2}, [GW_INT8] = {"int8", 1},       [GW_INT16] = {"int16", 2},
    [GW_INT32] = {"int32", 4},       [GW_INT64] = {"int64", 8},     [GW_UINT8] = {"uint8", 1},
    [GW_UINT16] = {"uint16", 2},     [GW_UINT32] = {"uint32", 4},   [GW_UINT64] = {"uint64", 8},
    [GW_BOOL] = {"bool", 1},
};

size_t gwi_dtype_size(gw_dtype dtype) {
    return dtypes[dtype].size;
}

const char *gwi_dtype_name(gw_dtype dtype) {
    return gwi_dtype_is_valid(dtype) ? dtypes[dtype].name : "no type";
}
