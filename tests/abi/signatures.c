/* Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit. */
/* clang-format off */
#include "tests/abi/signatures.h"

const char *const abi_handles[] = {
    "gw_context",
    "gw_group",
    "gw_tensor",
    "gw_request",
    "gw_parameters",
    "gw_reducer",
    "gw_sharding",
    "gw_accumulator",
    "gw_optimizer",
    "gw_checkpoint",
    "gw_checkpoint_reader",
    "gw_channel",
    "gw_message",
    "gw_schedule",
};
const int abi_handle_count = 14;

const abi_function abi_functions[] = {
    {"gw_status_name", {"char", ABI_CHAR, 1, &ffi_type_void}, 1, (const abi_parameter[]){
        {.name = "status", .type = {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_OK, .last = GW_ERROR_CORRUPT},
    }},
    {"gw_last_error", {"char", ABI_CHAR, 1, &ffi_type_void}, 0, NULL},
    {"gw_retain", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "handle", .type = {"void", ABI_VOID, 1, &ffi_type_void}},
    }},
    {"gw_release", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "handle", .type = {"void", ABI_VOID, 1, &ffi_type_void}, .nullable = true, .owned = true},
    }},
    {"gw_version", {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}, 0, NULL},
    {"gw_library_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "info", .type = {"gw_library_info", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_library_info), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_backend_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "info", .type = {"gw_backend_info", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_backend_info), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_context_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_context_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_context_options), .handles = (const abi_field[]){{0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_context_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_context_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_context_options), .handles = (const abi_field[]){{0}}},
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_context_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "info", .type = {"gw_context_info", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_context_info), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_context_counters", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "counters", .type = {"gw_counters", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_counters), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_context_world", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_context_close", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_context_abort", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "reason", .type = {"char", ABI_CHAR, 1, &ffi_type_void}, .nullable = true},
    }},
    {"gw_group_rank", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "rank", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_group_size", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_group_job_rank", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "rank", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "job_rank", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_group_split", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "color", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "key", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "part", .type = {"gw_group", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_group_grid", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "depth", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "pipeline", .type = {"gw_group", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
        {.name = "replicas", .type = {"gw_group", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_group_shrink", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "survivors", .type = {"gw_group", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_group_close", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_group_abort", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "reason", .type = {"char", ABI_CHAR, 1, &ffi_type_void}, .nullable = true},
    }},
    {"gw_tensor_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_create_shared", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_create_sparse", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_create_on", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 7, (const abi_parameter[]){
        {.name = "device", .type = {"gw_device", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DEVICE_CPU, .last = GW_DEVICE_CUDA},
        {.name = "device_index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "layout", .type = {"gw_layout", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DENSE, .last = GW_SPARSE},
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_copy", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "source", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "target", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_tensor_accumulate", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "context", .type = {"gw_context", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "term", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "sum", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "master", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_wrap_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_wrap_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_wrap_options), .handles = (const abi_field[]){{0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_tensor_wrap", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 7, (const abi_parameter[]){
        {.name = "data", .type = {"void", ABI_VOID, 1, &ffi_type_void}, .nullable = true},
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "strides", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "dimensions"},
        {.name = "options", .type = {"gw_wrap_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_wrap_options), .handles = (const abi_field[]){{0}}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_wrap_rows", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "rows", .type = {"int64_t", ABI_SCALAR, 0, &ffi_type_sint64}},
        {.name = "indices", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "rows"},
        {.name = "values", .type = {"void", ABI_VOID, 1, &ffi_type_void}, .nullable = true},
    }},
    {"gw_tensor_set_rows", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "indices", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "values", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_tensor_get_rows", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "indices", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
        {.name = "values", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "info", .type = {"gw_tensor_info", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_tensor_info), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_tensor_from_dlpack", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "managed", .type = {"void", ABI_VOID, 1, &ffi_type_void}, .owned = true},
        {.name = "kind", .type = {"gw_dlpack", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DLPACK_LEGACY, .last = GW_DLPACK_VERSIONED},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_tensor_to_dlpack", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "kind", .type = {"gw_dlpack", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DLPACK_LEGACY, .last = GW_DLPACK_VERSIONED},
        {.name = "managed", .type = {"void", ABI_VOID, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_request_wait", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "timeout", .type = {"double", ABI_SCALAR, 0, &ffi_type_double}},
    }},
    {"gw_request_wait_stream", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_tensor_ready", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_set_interrupt", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "interrupt", .type = {"gw_interrupt_fn", ABI_CALLBACK, 0, &ffi_type_void}, .nullable = true},
        {.name = "user", .type = {"void", ABI_VOID, 1, &ffi_type_void}, .nullable = true},
    }},
    {"gw_all_reduce", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "reduction", .type = {"gw_reduction", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_SUM, .last = GW_MAX},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_reduce_scatter", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 8, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "input", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "output", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "reduction", .type = {"gw_reduction", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_SUM, .last = GW_MAX},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "counts", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "ranks"},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_all_gather", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 7, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "input", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "output", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "counts", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "ranks"},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_all_to_all", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 8, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "input", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "output", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "input_counts", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "ranks"},
        {.name = "output_counts", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "ranks"},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_broadcast", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "root", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_barrier", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_named_barrier", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "flags", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}, .nullable = true},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_parameters_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_parameters_add", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "weights", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "gradient_layout", .type = {"gw_layout", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DENSE, .last = GW_SPARSE},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_parameters_add_local", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "weights", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "gradient_layout", .type = {"gw_layout", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DENSE, .last = GW_SPARSE},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_parameters_commit", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_parameters_count", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_parameters_find", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_parameters_broadcast", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "root", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_parameters_set_gradients", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "gradients", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .length = "count"},
    }},
    {"gw_parameters_bind", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "weights", .type = {"void", ABI_VOID, 2, &ffi_type_void}, .nullable = true, .length = "count"},
        {.name = "gradients", .type = {"void", ABI_VOID, 2, &ffi_type_void}, .nullable = true, .length = "count"},
    }},
    {"gw_parameters_place_gradients", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 6, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "gradients", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .nullable = true, .length = "count"},
        {.name = "addresses", .type = {"void", ABI_VOID, 2, &ffi_type_void}, .nullable = true, .length = "count"},
        {.name = "placement", .type = {"gw_placement", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_REPLICATED, .last = GW_PARTIAL},
    }},
    {"gw_parameters_checksums", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 7, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "sample", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "weights", .type = {"uint64_t", ABI_SCALAR, 1, &ffi_type_uint64}, .out = true, .length = "count"},
        {.name = "gradients", .type = {"uint64_t", ABI_SCALAR, 1, &ffi_type_uint64}, .out = true, .nullable = true, .length = "count"},
    }},
    {"gw_parameters_gradient", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "gradient", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_parameters_tie", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "holders", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_parameters_sum_tied", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_reducer_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_reducer_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_reducer_options), .handles = (const abi_field[]){{0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_reducer_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "options", .type = {"gw_reducer_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_reducer_options), .handles = (const abi_field[]){{0}}},
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_reducer_create_for", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "options", .type = {"gw_reducer_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_reducer_options), .handles = (const abi_field[]){{0}}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_reducer_buffer", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "buffer", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_reducer_accumulate", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "gradients", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .nullable = true, .length = "count"},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_reducer_submit", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "gradients", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .nullable = true, .length = "count"},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_reducer_expect", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "is_last", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_reducer_finish", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_reducer_join", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_reducer_active", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_reducer_used", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "used", .type = {"uint8_t", ABI_SCALAR, 1, &ffi_type_uint8}, .out = true, .length = "count"},
    }},
    {"gw_reducer_clear", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "reducer", .type = {"gw_reducer", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_sharding_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_sharding_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_sharding_options), .handles = (const abi_field[]){{0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_sharding_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "options", .type = {"gw_sharding_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_sharding_options), .handles = (const abi_field[]){{0}}},
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_sharding_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "info", .type = {"gw_sharding_info", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_sharding_info), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_sharding_add_unit", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "unit", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_sharding_add_tensor", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 6, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "dtype", .type = {"gw_dtype", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_FLOAT64, .last = GW_BOOL},
        {.name = "dimensions", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shape", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .length = "dimensions"},
        {.name = "strides", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .nullable = true, .length = "dimensions"},
        {.name = "tensor", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_sharding_commit", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_sharding_gather", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "unit", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_sharding_weights", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "weights", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_sharding_drop", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "unit", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_sharding_commit_writes", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "tensors", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "root", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_parameters_add_sharded", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 6, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "sharding", .type = {"gw_sharding", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "gradient_layout", .type = {"gw_layout", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_DENSE, .last = GW_SPARSE},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_accumulator_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_accumulator_add", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "gradient", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_accumulator_flush", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_accumulator_end_pass", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_accumulator_finish", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
    }},
    {"gw_accumulator_shard", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "shard", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_accumulator_clear", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "accumulator", .type = {"gw_accumulator", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
    }},
    {"gw_rule_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "options", .type = {"gw_rule_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_rule_options), .handles = (const abi_field[]){{0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
        {.name = "rule", .type = {"gw_rule", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_ADAM, .last = GW_LION},
    }},
    {"gw_optimizer_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_optimizer_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_optimizer_options), .handles = (const abi_field[]){{"stages", "gw_group", offsetof(gw_optimizer_options, stages)}, {0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_optimizer_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "options", .type = {"gw_optimizer_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_optimizer_options), .handles = (const abi_field[]){{"stages", "gw_group", offsetof(gw_optimizer_options, stages)}, {0}}},
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_optimizer_add_group", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "rule", .type = {"gw_rule_options", ABI_STRUCT, 1, &ffi_type_void}, .size = sizeof(gw_rule_options), .handles = (const abi_field[]){{0}}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "indices", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .nullable = true, .length = "count"},
        {.name = "group", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true, .nullable = true},
    }},
    {"gw_optimizer_get_rule", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "group", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "rule", .type = {"gw_rule_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_rule_options), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_optimizer_set_rule", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "group", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "rule", .type = {"gw_rule_options", ABI_STRUCT, 1, &ffi_type_void}, .size = sizeof(gw_rule_options), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_optimizer_step", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_optimizer_report", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "report", .type = {"gw_step_report", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_step_report), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_optimizer_loss_scale", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "loss_scale", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_optimizer_set_loss_scale", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "loss_scale", .type = {"double", ABI_SCALAR, 0, &ffi_type_double}},
        {.name = "steps_since_growth", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "skips_in_a_row", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
    }},
    {"gw_optimizer_state", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "state", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_optimizer_slice", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "begin", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .out = true},
        {.name = "end", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .out = true},
    }},
    {"gw_optimizer_get_steps", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "steps", .type = {"int64_t", ABI_SCALAR, 1, &ffi_type_sint64}, .out = true},
    }},
    {"gw_optimizer_set_steps", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "steps", .type = {"int64_t", ABI_SCALAR, 0, &ffi_type_sint64}},
    }},
    {"gw_checkpoint_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_checkpoint_add_parameters", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "prefix", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "parameters", .type = {"gw_parameters", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_add_optimizer", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "prefix", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_add_optimizer_as", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "prefix", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "optimizer", .type = {"gw_optimizer", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "names", .type = {"char", ABI_CHAR, 2, &ffi_type_void}, .length = "count"},
    }},
    {"gw_checkpoint_add_tensor", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "key", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_set_value", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "key", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "value", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_get_value", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "key", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "value", .type = {"char", ABI_CHAR, 2, &ffi_type_void}, .out = true},
    }},
    {"gw_checkpoint_save", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "folder", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_load", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "folder", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
    }},
    {"gw_checkpoint_reader_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "folder", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "reader", .type = {"gw_checkpoint_reader", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_checkpoint_reader_count", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "reader", .type = {"gw_checkpoint_reader", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_checkpoint_reader_describe", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reader", .type = {"gw_checkpoint_reader", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "tensor", .type = {"gw_saved_tensor", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_saved_tensor), .handles = (const abi_field[]){{0}}},
    }},
    {"gw_checkpoint_reader_get_value", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "reader", .type = {"gw_checkpoint_reader", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "key", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "value", .type = {"char", ABI_CHAR, 2, &ffi_type_void}, .out = true},
    }},
    {"gw_checkpoint_read", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "checkpoint", .type = {"gw_checkpoint", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "reader", .type = {"gw_checkpoint_reader", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_message_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_message_add", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 1, &ffi_type_void}, .nullable = true},
        {.name = "flags", .type = {"gw_entry_flags", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_NEEDS_GRADIENT, .last = GW_METADATA},
    }},
    {"gw_message_count", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_message_get", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "tensor", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
        {.name = "flags", .type = {"gw_entry_flags", ABI_ENUM, 1, &ffi_type_sint32}, .out = true, .first = GW_NEEDS_GRADIENT, .last = GW_METADATA},
    }},
    {"gw_message_clear", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 1, (const abi_parameter[]){
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_message_reply", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "forward", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "gradients", .type = {"gw_tensor", ABI_HANDLE, 2, &ffi_type_void}, .length = "count"},
        {.name = "reply", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
    }},
    {"gw_channel_options_init", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "options", .type = {"gw_channel_options", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_channel_options), .handles = (const abi_field[]){{"partition", "gw_group", offsetof(gw_channel_options, partition)}, {0}}},
        {.name = "size", .type = {"uint64_t", ABI_SCALAR, 0, &ffi_type_uint64}},
    }},
    {"gw_channel_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "group", .type = {"gw_group", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "peer", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "name", .type = {"char", ABI_CHAR, 1, &ffi_type_void}},
        {.name = "options", .type = {"gw_channel_options", ABI_STRUCT, 1, &ffi_type_void}, .nullable = true, .size = sizeof(gw_channel_options), .handles = (const abi_field[]){{"partition", "gw_group", offsetof(gw_channel_options, partition)}, {0}}},
        {.name = "channel", .type = {"gw_channel", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_channel_send", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 4, (const abi_parameter[]){
        {.name = "channel", .type = {"gw_channel", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_channel_receive", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 5, (const abi_parameter[]){
        {.name = "channel", .type = {"gw_channel", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "message", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "forward", .type = {"gw_message", ABI_HANDLE, 1, &ffi_type_void}, .nullable = true},
        {.name = "stream", .type = {"gw_stream", ABI_ENUM, 0, &ffi_type_sint64}, .first = GW_STREAM_NONE, .last = GW_STREAM_NONE},
        {.name = "request", .type = {"gw_request", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .nullable = true, .owned = true},
    }},
    {"gw_schedule_create", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 6, (const abi_parameter[]){
        {.name = "kind", .type = {"gw_schedule_kind", ABI_ENUM, 0, &ffi_type_sint32}, .first = GW_SCHEDULE_GPIPE, .last = GW_SCHEDULE_FORWARD},
        {.name = "rank", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "ranks", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "stages", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "microbatches", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "schedule", .type = {"gw_schedule", ABI_HANDLE, 2, &ffi_type_void}, .out = true, .owned = true},
    }},
    {"gw_schedule_count", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 2, (const abi_parameter[]){
        {.name = "schedule", .type = {"gw_schedule", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "count", .type = {"int32_t", ABI_SCALAR, 1, &ffi_type_sint32}, .out = true},
    }},
    {"gw_schedule_get", {"gw_status", ABI_ENUM, 0, &ffi_type_sint32}, 3, (const abi_parameter[]){
        {.name = "schedule", .type = {"gw_schedule", ABI_HANDLE, 1, &ffi_type_void}},
        {.name = "index", .type = {"int32_t", ABI_SCALAR, 0, &ffi_type_sint32}},
        {.name = "instruction", .type = {"gw_instruction", ABI_STRUCT, 1, &ffi_type_void}, .out = true, .size = sizeof(gw_instruction), .handles = (const abi_field[]){{0}}},
    }},
};
const int abi_function_count = 132;
