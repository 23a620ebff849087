#include "core/base/cgroup.h"

#include "core/base/memory.h"
#include "core/base/settings.h"
#include "core/base/text.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define ROOT "/sys/fs/cgroup"

/*
 * Goes from this process's cgroup up to the root, since the limits of all of them apply: first in
 * the controller's v1 hierarchy, then in v2's. A container may see only the top of either.
 */
typedef struct {
    char folder[PATH_MAX];
    size_t root_length;
    bool is_v1;
} cgroup_walk;

/* A line is "4:cpu,cpuacct:/path" under v1, and "0::/path" under v2, whose `controller` is "". */
static cgroup_walk start_walk(const char *controller) {
    cgroup_walk walk = {.is_v1 = *controller != '\0'};
    walk.root_length = (size_t)snprintf(walk.folder, sizeof walk.folder, ROOT "/%s", controller);
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return walk;
    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, file);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && gwi_list_has(controllers, controller))
            (void)snprintf(walk.folder + walk.root_length, sizeof line, "%s", strsep(&rest, "\n"));
    }
    (void)fclose(file);
    return walk;
}

static bool step_up(cgroup_walk *walk) {
    char *slash = strrchr(walk->folder + walk->root_length, '/');
    if (slash)
        *slash = '\0';
    else if (walk->is_v1)
        *walk = start_walk("");
    else
        return false;
    return true;
}

int gwi_cgroup_cores(void) {
    int64_t least = 0;
    cgroup_walk walk = start_walk("cpu");
    do {
        const int64_t quota =
            gwi_read_integer(walk.folder, walk.is_v1 ? "cpu.cfs_quota_us" : "cpu.max", NULL, 0);
        if (quota <= 0)
            continue;
        const int64_t period = walk.is_v1
                                   ? gwi_read_integer(walk.folder, "cpu.cfs_period_us", NULL, 0)
                                   : gwi_read_integer(walk.folder, "cpu.max", NULL, 1);
        if (period > 0 && (!least || (quota - 1) / period < least))
            least = (quota - 1) / period + 1;
    } while (step_up(&walk));
    return (int)GWI_MIN(least, INT_MAX);
}

static uint64_t swap_allowed(const cgroup_walk *walk, int64_t memory, uint64_t swap_space) {
    const int64_t most =
        walk->is_v1
            ? gwi_read_integer(walk->folder, "memory.memsw.limit_in_bytes", NULL, 0) - memory
            : gwi_read_integer(walk->folder, "memory.swap.max", NULL, 0);
    return most < 0 ? swap_space : GWI_MIN((uint64_t)most, swap_space);
}

static uint64_t memory_used(const cgroup_walk *walk) {
    const int64_t own =
        gwi_read_integer(walk->folder, "memory.stat", walk->is_v1 ? "total_rss" : "anon", 1);
    const int64_t shared =
        gwi_read_integer(walk->folder, "memory.stat", walk->is_v1 ? "total_shmem" : "shmem", 1);
    return (uint64_t)GWI_MAX(own, 0) + (uint64_t)GWI_MAX(shared, 0);
}

gwi_memory_limit gwi_cgroup_memory(void) {
    struct sysinfo machine = {0};
    (void)sysinfo(&machine);
    const uint64_t swap_space = (uint64_t)machine.totalswap * machine.mem_unit;
    cgroup_walk walk = start_walk("memory"), tightest = walk;
    gwi_memory_limit found = {0};
    do {
        const char *file = walk.is_v1 ? "memory.limit_in_bytes" : "memory.max";
        const int64_t memory = gwi_read_integer(walk.folder, file, NULL, 0);
        /* Under v1, no limit is a number close to the largest. */
        if (memory <= 0 || memory > INT64_MAX / 2)
            continue;
        const uint64_t limit = (uint64_t)memory + swap_allowed(&walk, memory, swap_space);
        if (!found.limit || limit <= found.limit) {
            found = (gwi_memory_limit){.limit = limit, .file = file};
            tightest = walk;
        }
    } while (step_up(&walk));
    struct stat folder;
    if (found.limit && stat(tightest.folder, &folder) == 0) {
        found.id = folder.st_ino;
        found.used = memory_used(&tightest);
    }
    return found;
}
