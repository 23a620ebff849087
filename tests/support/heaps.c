#include "tests/support/heaps.h"

#include "tests/support/expect.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

test_heaps heaps_find(void) {
    test_heaps heaps = {0};
    glob_t files;
    EXPECT(glob("/proc/self/fd/*", 0, NULL, &files) == 0);
    for (char **path = files.gl_pathv; *path; path++) {
        char target[64] = "";
        struct stat file;
        if (readlink(*path, target, sizeof target - 1) < 0 || !strstr(target, "memfd:gradwire"))
            continue;
        EXPECT(heaps.count < MOST_HEAPS && stat(*path, &file) == 0);
        (void)snprintf(heaps.paths[heaps.count++], sizeof *heaps.paths, "%s", *path);
        const int64_t bytes = file.st_blocks * 512;
        heaps.total_bytes += bytes;
        heaps.largest_bytes = bytes > heaps.largest_bytes ? bytes : heaps.largest_bytes;
    }
    globfree(&files);
    return heaps;
}
