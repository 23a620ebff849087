/* Settings from variables and files, read alike in any locale and letter case; and the log. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

/* Whether `text` is a decimal number from `least` to `most`, with only spaces around it. */
bool gwi_parse_integer(const char *text, int64_t least, int64_t most, int64_t *value);
/*
 * For the kernel's files: the number in `column`, 0 or 1, of the first line or, if there is a
 * `key`, of the line that starts with it. -1 if there is none, as for "max".
 */
int64_t gwi_read_integer(const char *folder, const char *name, const char *key, int column);

/* A variable's value, or null if it is unset or empty. */
const char *gwi_setting(const char *name);
/* The same, but also null for a word that turns things off, such as 0, false, no or off. */
const char *gwi_setting_unless_off(const char *name);

/* All leave `value` alone if the variable is unset, and refuse one that is out of range. */
gw_status gwi_setting_integer(const char *name, int least, int most, int *value);
gw_status gwi_setting_seconds(const char *name, double *value);
/* Gives the index among `count` lower-case words. */
gw_status gwi_setting_choice(const char *name, const char *const *words, int count, int *value);

/* GRADWIRE_DEVICE_TRANSPORT, and the words that it takes. */
enum { GWI_DEVICE_AUTO, GWI_DEVICE_NCCL, GWI_DEVICE_HOST, GWI_DEVICE_TRANSPORTS };
extern const char *const gwi_device_transport_names[GWI_DEVICE_TRANSPORTS];
gw_status gwi_setting_device_transport(int *value);

/* Writes a line to standard error if GRADWIRE_LOG is on. */
__attribute__((format(printf, 1, 2))) void gwi_log(const char *format, ...);
