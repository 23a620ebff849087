/* Parts of messages, built without allocating. Text that does not fit ends in "...". */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

typedef struct {
    char data[400];
} gwi_text;

__attribute__((format(printf, 1, 2))) gwi_text gwi_text_of(const char *format, ...);
__attribute__((format(printf, 2, 3))) void gwi_text_add(gwi_text *text, const char *format, ...);
/* The same, after a comma unless it is the first. */
__attribute__((format(printf, 2, 3))) void gwi_text_list(gwi_text *text, const char *format, ...);

/* Such as "[2, 3]". */
gwi_text gwi_text_numbers(int count, const int64_t *numbers);

/* Whether `word` is an item of a list such as "eth0,eth1". */
bool gwi_list_has(const char *list, const char *word);

/* Refuses a name that is empty or too long. */
gw_status gwi_name_check(const char *name);
