/* Environment variables, the cores this process may use, and the log. */
#ifndef GWI_SETTINGS_H
#define GWI_SETTINGS_H

#include "core/base/error.h"

#include <stdbool.h>

/* A variable's value, or null if it is unset or empty. */
const char *gwi_setting(const char *name);

/* Both leave `value` alone if the variable is unset, and refuse one that is out of range. */
gw_status gwi_setting_integer(const char *name, int least, int most, int *value);
gw_status gwi_setting_seconds(const char *name, double *value);

/* Cores in the affinity mask, and those that the cgroup's CPU quota pays for (0: no quota). */
int gwi_cores_allowed(void);
int gwi_cores_quota(void);

/* Writes a line to standard error if GRADWIRE_LOG is set. */
__attribute__((format(printf, 1, 2))) void gwi_log(const char *format, ...);
bool gwi_is_logging(void);

#endif
