#include "core/base/settings.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *gwi_setting(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

gw_status gwi_setting_integer(const char *name, int least, int most, int *value) {
    const char *text = gwi_setting(name);
    if (!text)
        return GW_OK;
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || number < least || number > most)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is \"%s\", but must be a whole number from %d to %d",
                        name, text, least, most);
    *value = (int)number;
    return GW_OK;
}

gw_status gwi_setting_seconds(const char *name, double *value) {
    const char *text = gwi_setting(name);
    if (!text)
        return GW_OK;
    char *end;
    const double seconds = strtod(text, &end);
    if (*end || !isfinite(seconds) || seconds <= 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is \"%s\", but must be a positive number of seconds",
                        name, text);
    *value = seconds;
    return GW_OK;
}

int gwi_cores_allowed(void) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0)
        return CPU_COUNT(&mask);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

/* Finds the line that starts with `prefix`, and returns the rest of it. */
static char *read_line(const char *path, const char *prefix, char *line, int size) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    bool found = false;
    while (!found && fgets(line, size, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    (void)fclose(file);
    if (!found)
        return NULL;
    line[strcspn(line, "\n")] = '\0';
    return line + strlen(prefix);
}

static int cores_for(const char *quota, const char *period) {
    const long granted = quota ? strtol(quota, NULL, 10) : 0;
    const long window = period ? strtol(period, NULL, 10) : 0;
    return granted > 0 && window > 0 ? (int)((granted + window - 1) / window) : 0;
}

int gwi_cores_quota(void) {
    char own[PATH_MAX], quota[64], period[64];
    int least =
        cores_for(read_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", quota, sizeof quota),
                  read_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", period, sizeof period));
    /* Under cgroup v2 the tightest quota on the way to the root applies. */
    char *group = read_line("/proc/self/cgroup", "0::", own, sizeof own);
    while (group) {
        char path[PATH_MAX + 32];
        (void)snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
        const char *limit = read_line(path, "", quota, sizeof quota);
        const int cores = limit ? cores_for(limit, strchr(limit, ' ')) : 0;
        if (cores && (!least || cores < least))
            least = cores;
        char *slash = strrchr(group, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    return least;
}

bool gwi_is_logging(void) {
    const char *setting = gwi_setting("GRADWIRE_LOG");
    return setting && strcmp(setting, "0") != 0;
}

void gwi_log(const char *format, ...) {
    if (!gwi_is_logging())
        return;
    char text[2 * GWI_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)fprintf(stderr, "gradwire[%d]: %s\n", (int)getpid(), text);
}
