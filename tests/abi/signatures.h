/* What the header declares. The generator writes the tables, in signatures.c. */
#pragma once

#include "gradwire.h"

#include <ffi.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum {
    ABI_VOID,
    ABI_CHAR,
    ABI_SCALAR,
    ABI_ENUM,
    ABI_HANDLE,
    ABI_STRUCT,
    ABI_CALLBACK
} abi_kind;

/* All but `pointers` describe the type without its stars. */
typedef struct {
    const char *name;
    abi_kind kind;
    int pointers;
    ffi_type *scalar;
} abi_type;

typedef struct {
    const char *name, *kind;
    size_t offset;
} abi_field;

typedef struct {
    const char *name;
    abi_type type;
    bool out, nullable, owned;
    const char *length;       /* the parameter that counts this array's elements */
    size_t size;              /* of a struct */
    const abi_field *handles; /* among a struct's fields; the last has no name */
    int64_t first, last;      /* of an enum's constants */
} abi_parameter;

typedef struct {
    const char *name;
    abi_type result;
    int count;
    const abi_parameter *parameters;
} abi_function;

extern const char *const abi_handles[];
extern const int abi_handle_count;
extern const abi_function abi_functions[];
extern const int abi_function_count;
