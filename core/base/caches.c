#include "core/base/caches.h"

#include "core/base/text.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define USUAL                                                                                      \
    { 8 << 20, 1 << 10 }

/* A loop has up to eight arrays, whose prefetched lines may fill a quarter of the first level. */
enum { PREFETCHED_SHARE = 32 };

gwi_cache_sizes gwi_caches = USUAL;

/* A file's first line, or nothing. */
static gwi_text attribute(const char *folder, int index, const char *name) {
    gwi_text line = {0};
    FILE *file = fopen(gwi_text_of("%s/index%d/%s", folder, index, name).data, "re");
    if (file) {
        if (!fgets(line.data, sizeof line.data, file))
            line.data[0] = '\0';
        (void)fclose(file);
    }
    return line;
}

/* The bits that are set in a mask such as "ff,000000ff". */
static size_t count_cores(const char *mask) {
    size_t cores = 0;
    for (char *end; *mask; mask = end + (*end != '\0'))
        cores += (size_t)__builtin_popcountl(strtoul(mask, &end, 16));
    return cores ? cores : 1;
}

/* Not sysconf(), which gives a whole socket's last level, and nothing on Arm. */
gwi_cache_sizes gwi_caches_read(const char *folder) {
    gwi_cache_sizes found = {0};
    size_t bytes;
    for (int i = 0; (bytes = strtoul(attribute(folder, i, "size").data, NULL, 10) << 10); i++) {
        if (attribute(folder, i, "type").data[0] == 'I') /* for instructions */
            continue;
        if (!found.prefetch_bytes)
            found.prefetch_bytes = bytes / PREFETCHED_SHARE;
        found.share_bytes += bytes / count_cores(attribute(folder, i, "shared_cpu_map").data);
    }
    return found.share_bytes ? found : (gwi_cache_sizes)USUAL;
}

static void detect(void) {
    gwi_caches = gwi_caches_read("/sys/devices/system/cpu/cpu0/cache");
}

void gwi_caches_detect(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
}
