/* A call through libffi, with arguments made from nothing but its signature. */
#pragma once

#include "tests/abi/signatures.h"

enum { MOST_ARGUMENTS = 16, ARGUMENT_BYTES = 512 };

typedef union {
    uint8_t uint8;
    int32_t int32;
    int64_t int64;
    double real;
    void *pointer;
} abi_value;

typedef struct {
    const abi_function *function;
    abi_value values[MOST_ARGUMENTS];
    /* What each pointer points at. An array has one element, and a struct's size comes first. */
    abi_value memory[MOST_ARGUMENTS][ARGUMENT_BYTES / sizeof(abi_value)];
} abi_call;

/*
 * Fills `call` with arguments that the function accepts, none of them null, and all handles new.
 * It finds them by trying a few values of each type; if none will do, the test fails.
 */
void call_prepare(abi_call *call, const abi_function *function);

/* Makes the call, and keeps as fixtures what it hands over. */
abi_value call_run(abi_call *call);

abi_value call_number(const abi_type *type, int64_t number);

bool call_is_fallible(const abi_function *function);
/* Whether a parameter takes a handle, or an array of them. */
bool call_takes_handle(const abi_parameter *parameter);
/* Whether a parameter counts the elements of another. */
bool call_is_length(const abi_function *function, const abi_parameter *parameter);
/* Where the call says how large the struct in argument `index` is. */
abi_value *call_struct_size(abi_call *call, int index);
