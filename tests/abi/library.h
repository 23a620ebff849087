/* The library under test. The program does not link it, and reaches it only as a binding does. */
#pragma once

#include "tests/abi/signatures.h"

#include <check.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define SAME(a, b)   (strcmp(a, b) == 0)

/* An export with the header's type for it: GW(gw_retain)(handle). */
#define GW(function) ((__typeof__(&(function)))library_symbol(#function))
#define MUST(function, ...)                                                                        \
    ck_assert_msg(GW(function)(__VA_ARGS__) == GW_OK, "%s: %s", #function, GW(gw_last_error)())

/* Ends the program if it fails. */
void library_open(const char *path);

void *library_symbol(const char *name);

/* Visits every name that the library defines for others, and returns how many there are. */
int library_each_export(void (*visit)(const char *name));

/* Null if the header does not declare it. */
const abi_function *library_signature(const char *name);
