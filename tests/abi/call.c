#include "tests/abi/call.h"

#include "tests/abi/fixtures.h"
#include "tests/abi/library.h"

#include <stdio.h>

enum { UNWRITTEN = 0xA5 };

static const int64_t numbers[] = {1, 0};
static const char *const strings[] = {FIXTURE_NAME, "exp_avg"};

abi_value call_number(const abi_type *type, int64_t number) {
    abi_value value = {.int64 = 0};
    if (type->scalar == &ffi_type_double)
        value.real = (double)number;
    else if (type->scalar->size == sizeof value.uint8)
        value.uint8 = (uint8_t)number;
    else if (type->scalar->size == sizeof value.int32)
        value.int32 = (int32_t)number;
    else
        value.int64 = number;
    return value;
}

bool call_is_fallible(const abi_function *function) {
    return SAME(function->result.name, "gw_status");
}

bool call_takes_handle(const abi_parameter *parameter) {
    return !parameter->out &&
           (parameter->type.kind == ABI_HANDLE ||
            (parameter->type.kind == ABI_VOID && SAME(parameter->name, "handle")));
}

bool call_is_length(const abi_function *function, const abi_parameter *parameter) {
    for (int i = 0; i < function->count; i++)
        if (function->parameters[i].length && SAME(function->parameters[i].length, parameter->name))
            return true;
    return false;
}

/* An init function takes the size of its struct as the next argument. */
static bool is_struct_size(const abi_function *function, int index) {
    return index > 0 && index < function->count && SAME(function->parameters[index].name, "size") &&
           function->parameters[index - 1].type.kind == ABI_STRUCT;
}

abi_value *call_struct_size(abi_call *call, int index) {
    return is_struct_size(call->function, index + 1) ? &call->values[index + 1]
                                                     : call->memory[index];
}

static ffi_type *passed_as(const abi_type *type) {
    return type->pointers || type->kind == ABI_CALLBACK ? &ffi_type_pointer : type->scalar;
}

static void keep_outputs(const abi_call *call) {
    /* No mark in the header says that this call hands over a reference. */
    if (SAME(call->function->name, "gw_retain"))
        fixture_keep("gw_tensor", call->values[0].pointer);
    for (int i = 0; i < call->function->count; i++) {
        const abi_parameter *parameter = &call->function->parameters[i];
        if (parameter->owned && parameter->out && call->values[i].pointer)
            fixture_keep(parameter->type.name, call->memory[i]->pointer);
    }
}

abi_value call_run(abi_call *call) {
    const abi_function *function = call->function;
    ffi_type *types[MOST_ARGUMENTS];
    void *values[MOST_ARGUMENTS];
    for (int i = 0; i < function->count; i++) {
        types[i] = passed_as(&function->parameters[i].type);
        values[i] = &call->values[i];
    }
    ffi_cif interface;
    ck_assert(ffi_prep_cif(&interface, FFI_DEFAULT_ABI, function->count,
                           passed_as(&function->result), types) == FFI_OK);
    abi_value result = {.int64 = 0};
    ffi_call(&interface, FFI_FN(library_symbol(function->name)), &result, values);
    if (call_is_fallible(function) && result.int32 == GW_OK)
        keep_outputs(call);
    return result;
}

/* Such a handle is first tried as null. */
static bool is_optional(const abi_parameter *parameter) {
    return parameter->nullable && !parameter->length;
}

static int count_choices(const abi_function *function, int index) {
    const abi_parameter *parameter = &function->parameters[index];
    if (parameter->out || call_is_length(function, parameter) || is_struct_size(function, index))
        return 1;
    switch (parameter->type.kind) {
    case ABI_HANDLE:
        return fixture_variants(parameter->type.name) + is_optional(parameter);
    case ABI_CHAR:
        return COUNT(strings);
    case ABI_SCALAR:
        return COUNT(numbers);
    case ABI_ENUM:
        return 3;
    default:
        return 1;
    }
}

static void fill(abi_call *call, const abi_function *function, const int *choices);

/* NOLINTNEXTLINE(misc-no-recursion): an init function takes no struct that needs another */
static void initialize_struct(const abi_parameter *parameter, abi_value *memory) {
    char name[128];
    (void)snprintf(name, sizeof name, "%s_init", parameter->type.name);
    const abi_function *function = library_signature(name);
    ck_assert_msg(function, "%s is an input, but there is no %s", parameter->type.name, name);
    abi_call init;
    fill(&init, function, (const int[MOST_ARGUMENTS]){0});
    ck_assert_msg(call_run(&init).int32 == GW_OK, "%s: %s", name, GW(gw_last_error)());
    memcpy(memory, init.memory[0], parameter->size);
}

/* A void pointer is a handle, a DLPack tensor that changes hands, or plain memory. */
static void *make_opaque(const abi_parameter *parameter) {
    static int64_t plain[MOST_ARGUMENTS];
    if (!call_takes_handle(parameter))
        return parameter->owned ? fixture_dlpack() : plain;
    void *handle = fixture_make("gw_tensor", 0);
    if (parameter->owned)
        MUST(gw_retain, handle);
    return handle;
}

/* The argument itself, or the element of an array. */
static abi_value make_input(const abi_parameter *parameter, int choice) {
    switch (parameter->type.kind) {
    case ABI_SCALAR:
        return call_number(&parameter->type, numbers[choice]);
    case ABI_ENUM:
        return call_number(&parameter->type,
                           choice == 2 ? parameter->last : parameter->first + choice);
    case ABI_CHAR:
        return (abi_value){.pointer = (void *)strings[choice]};
    case ABI_HANDLE:
        choice -= is_optional(parameter);
        return (abi_value){.pointer =
                               choice < 0 ? NULL : fixture_make(parameter->type.name, choice)};
    case ABI_VOID:
        return (abi_value){.pointer = make_opaque(parameter)};
    default:
        return (abi_value){.pointer = NULL};
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void fill(abi_call *call, const abi_function *function, const int *choices) {
    *call = (abi_call){.function = function};
    for (int i = 0; i < function->count; i++) {
        const abi_parameter *parameter = &function->parameters[i];
        abi_value *memory = call->memory[i];
        ck_assert_uint_lt(parameter->size, ARGUMENT_BYTES);
        call->values[i].pointer = memory;
        if (parameter->out) {
            memset(memory, UNWRITTEN, ARGUMENT_BYTES);
            if (parameter->type.kind == ABI_STRUCT)
                memory->int64 = (int64_t)parameter->size;
        } else if (parameter->type.kind == ABI_STRUCT) {
            initialize_struct(parameter, memory);
        } else if (is_struct_size(function, i)) {
            call->values[i].int64 = (int64_t)parameter[-1].size;
        } else {
            *(parameter->length ? memory : &call->values[i]) = make_input(parameter, choices[i]);
        }
    }
}

/* Counts like an odometer, and returns false once it has come round. */
static bool next_choices(const abi_function *function, int *choices) {
    for (int i = function->count - 1; i >= 0; i--) {
        if (++choices[i] < count_choices(function, i))
            return true;
        choices[i] = 0;
    }
    return false;
}

void call_prepare(abi_call *call, const abi_function *function) {
    ck_assert_int_le(function->count, MOST_ARGUMENTS);
    int choices[MOST_ARGUMENTS] = {0};
    char first_refusal[512] = "";
    do {
        fill(call, function, choices);
        const bool accepted = call_run(call).int32 == GW_OK || !call_is_fallible(function);
        if (!accepted && !*first_refusal)
            (void)snprintf(first_refusal, sizeof first_refusal, "%s", GW(gw_last_error)());
        fixtures_release();
        if (accepted) {
            fill(call, function, choices);
            return;
        }
    } while (next_choices(function, choices));
    ck_abort_msg(
        "%s accepts none of the arguments that were tried: \"%s\". Add a fixture's variant",
        function->name, first_refusal);
}
