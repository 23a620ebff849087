/*
 * Calls every function of the header with one bad argument at a time, the others being valid.
 *
 *     tests/abi/suite [LIBRARY]                   from the build folder
 *     CK_RUN_CASE=gw_all_reduce tests/abi/suite   one function
 */
#include "tests/abi/call.h"
#include "tests/abi/fixtures.h"
#include "tests/abi/library.h"

#include <ctype.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_in_word(char letter) {
    return isalnum((unsigned char)letter) || letter == '_';
}

static bool has_word(const char *text, const char *word) {
    for (const char *at = strstr(text, word); at; at = strstr(at + 1, word))
        if ((at == text || !is_in_word(at[-1])) && !is_in_word(at[strlen(word)]))
            return true;
    return false;
}

/* One argument of a valid call, to be spoiled in one way after another. */
typedef struct {
    abi_call *call;
    int index;
    const abi_parameter *parameter;
    const char *name; /* what a refusal must mention */
} target;

/* With `bad` at `place`, the call must return `wanted`, name the argument and write nothing. */
static void expect_refusal(target at, abi_value *place, abi_value bad, gw_status wanted,
                           const char *fault) {
    /* A refusal that sets no message must not pass with the one before it. */
    ck_assert_int_eq(GW(gw_backend_describe)(-1, &(gw_backend_info){0}), GW_ERROR_ARGUMENT);
    char stale[256];
    (void)snprintf(stale, sizeof stale, "%s", GW(gw_last_error)());

    const abi_value good = *place;
    *place = bad;
    char before[sizeof at.call->memory];
    memcpy(before, at.call->memory, sizeof before);
    const gw_status status = call_run(at.call).int32;
    const char *message = GW(gw_last_error)();
    const char *problem = NULL;
    if (status != wanted)
        problem = "returned the wrong status";
    else if (SAME(message, stale) || !has_word(message, at.name))
        problem = "did not name the argument";
    else if (memcmp(before, (const void *)at.call->memory, sizeof before) != 0)
        problem = "wrote to an output";
    ck_assert_msg(!problem, "%s %s when %s was %s: %s, \"%s\"", at.call->function->name, problem,
                  at.name, fault, GW(gw_status_name)(status), status ? message : "");
    *place = good;
}

static void refuse_pointer(target at, abi_value *place, void *bad, const char *fault) {
    expect_refusal(at, place, (abi_value){.pointer = bad}, GW_ERROR_ARGUMENT, fault);
}

static void refuse_number(target at, int64_t bad, const char *fault) {
    expect_refusal(at, &at.call->values[at.index], call_number(&at.parameter->type, bad),
                   GW_ERROR_ARGUMENT, fault);
}

/* A null `kind` stands for any. */
static void refuse_other_handles(target at, abi_value *place, const char *kind) {
    static int64_t zeros[64];
    refuse_pointer(at, place, zeros, "no handle");
    refuse_pointer(at, place, (char *)zeros + 1, "misaligned");
    for (int i = 0; kind && i < abi_handle_count; i++)
        if (!SAME(abi_handles[i], kind))
            refuse_pointer(at, place, fixture_make(abi_handles[i], 0), abi_handles[i]);
}

static void refuse_handle_fields(target at) {
    for (const abi_field *field = at.parameter->handles; field->name; field++) {
        at.name = field->name;
        refuse_other_handles(at, &at.call->memory[at.index][field->offset / sizeof(abi_value)],
                             field->kind);
    }
}

static void refuse_struct_sizes(target at) {
    /* Structs grow, but none was ever less than its size and one more word. */
    static const int64_t sizes[] = {0, 8, 15, -1};
    abi_value *size = call_struct_size(at.call, at.index);
    for (int i = 0; i < COUNT(sizes); i++)
        expect_refusal(at, size, (abi_value){.int64 = sizes[i]}, GW_ERROR_ARGUMENT,
                       sizes[i] < 0 ? "of an absurd size" : "too short");
    if (at.parameter->out)
        return;
    /* The struct stays longer: the closing call must accept it once the new field is zero. */
    size->int64 += sizeof(abi_value);
    expect_refusal(at, &at.call->memory[at.index][at.parameter->size / sizeof(abi_value)],
                   (abi_value){.int64 = 1}, GW_ERROR_UNSUPPORTED, "set in an unknown field");
}

static void spoil(abi_call *call, int index) {
    const abi_parameter *parameter = &call->function->parameters[index];
    const abi_type *type = &parameter->type;
    const target at = {call, index, parameter, parameter->name};
    if (type->pointers && !parameter->nullable)
        refuse_pointer(at, &call->values[index], NULL, "null");
    if (call_takes_handle(parameter))
        refuse_other_handles(at, parameter->length ? call->memory[index] : &call->values[index],
                             type->kind == ABI_HANDLE ? type->name : NULL);
    if (type->kind == ABI_STRUCT)
        refuse_struct_sizes(at);
    if (type->kind == ABI_STRUCT && !parameter->out)
        refuse_handle_fields(at);
    if (call_is_length(call->function, parameter))
        refuse_number(at, -1, "negative");
    /* Any number may be a stream. */
    if (type->kind == ABI_ENUM && !type->pointers && !SAME(type->name, "gw_stream"))
        refuse_number(at, 1 << 30, "none of its constants");
}

START_TEST(bad_arguments_are_refused) {
    const abi_function *function = &abi_functions[_i];
    abi_call call;
    call_prepare(&call, function);
    if (call_is_fallible(function)) {
        for (int i = 0; i < function->count; i++)
            spoil(&call, i);
        ck_assert_msg(call_run(&call).int32 == GW_OK, "refusals left %s unable to succeed: %s",
                      function->name, GW(gw_last_error)());
    } else {
        ck_assert_msg(call_run(&call).int64 != 0, "%s returned nothing", function->name);
    }
    fixtures_release();
}
END_TEST

START_TEST(every_handle_kind_has_a_fixture) {
    for (int variant = 0; variant < fixture_variants(abi_handles[_i]); variant++) {
        void *handle = fixture_make(abi_handles[_i], variant);
        MUST(gw_retain, handle);
        MUST(gw_release, handle);
    }
    fixtures_release();
}
END_TEST

static void expect_declared(const char *name) {
    ck_assert_msg(library_signature(name), "%s is exported, but the header lacks it", name);
}

START_TEST(the_exports_are_the_functions_of_the_header) {
    for (int i = 0; i < abi_function_count; i++)
        library_symbol(abi_functions[i].name);
    ck_assert_int_eq(library_each_export(expect_declared), abi_function_count);
}
END_TEST

static void add_case(Suite *suite, const char *name, const TTest *test, int first, int end) {
    TCase *made = tcase_create(name);
    tcase_set_timeout(made, 60);
    tcase_add_loop_test(made, test, first, end);
    suite_add_tcase(suite, made);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

int main(int count, char **arguments) {
    library_open(count > 1 ? arguments[1] : ".libs/libgradwire.so");
    Suite *suite = suite_create("abi");
    add_case(suite, "exports", the_exports_are_the_functions_of_the_header, 0, 1);
    add_case(suite, "fixtures", every_handle_kind_has_a_fixture, 0, abi_handle_count);
    for (int i = 0; i < abi_function_count; i++)
        add_case(suite, abi_functions[i].name, bad_arguments_are_refused, i, i + 1);

    /* Any string may be taken for a path, so the calls run in a folder of their own. */
    char folder[] = "abi-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) != 0) {
        perror(folder);
        return EXIT_FAILURE;
    }
    unsetenv("RANK");
    unsetenv("WORLD_SIZE");
    setenv("GRADWIRE_TRANSPORT", "shm", 1);
    setenv("GRADWIRE_TIMEOUT", "20", 1);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    const bool removed =
        chdir("..") == 0 && nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0;
    return passed && removed ? EXIT_SUCCESS : EXIT_FAILURE;
}
