#include "core/base/cores.h"

#include "core/base/settings.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

cpu_set_t gwi_thread_cores(void) {
    cpu_set_t cores = {0};
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) /* the machine has more than a set holds */
        memset(&cores, 0xff, sizeof cores);
    return cores;
}

typedef struct {
    int to_skip;
    char path[PATH_MAX];
} runtime_search;

/* Wheels rename their copies, to names such as libgomp-a34b3233.so.1. */
static int find_runtime(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size;
    runtime_search *search = user;
    const char *path = library->dlpi_name;
    if (!(strstr(path, "libgomp") || strstr(path, "libiomp") || strstr(path, "libomp")) ||
        search->to_skip-- > 0)
        return 0;
    (void)snprintf(search->path, sizeof search->path, "%s", path);
    return 1;
}

static void add_places(void *runtime, cpu_set_t *cores) {
    int (*count_places)(void) = dlsym(runtime, "omp_get_num_places");
    int (*count_cores)(int) = dlsym(runtime, "omp_get_place_num_procs");
    void (*list_cores)(int, int *) = dlsym(runtime, "omp_get_place_proc_ids");
    const int places = count_places && count_cores && list_cores ? count_places() : 0;
    for (int place = 0; place < places; place++) {
        int ids[CPU_SETSIZE];
        const int count = count_cores(place);
        if (count > CPU_SETSIZE)
            continue;
        list_cores(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET(ids[i], cores);
    }
}

cpu_set_t gwi_process_cores(void) {
    cpu_set_t cores = gwi_thread_cores();
    /* Asking starts a runtime that has not started, so one that binds nothing is left alone. */
    if (!gwi_setting_unless_off("OMP_PROC_BIND") && !gwi_setting("OMP_PLACES") &&
        !gwi_setting("GOMP_CPU_AFFINITY") && !gwi_setting("KMP_AFFINITY"))
        return cores;
    for (int found = 0;; found++) {
        runtime_search search = {.to_skip = found};
        if (!dl_iterate_phdr(find_runtime, &search))
            return cores;
        void *runtime = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (runtime) {
            add_places(runtime, &cores);
            dlclose(runtime);
        }
    }
}
