#include "tests/support/cgroup.h"

#include "tests/support/expect.h"
#include "tests/support/network.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

void cgroup_pretend(const char *membership) {
    EXPECT(namespace_enter(CLONE_NEWNS));
    EXPECT(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0);
    EXPECT(mount("none", "/sys/fs/cgroup", "tmpfs", 0, NULL) == 0);
    cgroup_write("membership", membership);
    EXPECT(mount("/sys/fs/cgroup/membership", "/proc/self/cgroup", "none", MS_BIND, NULL) == 0);
}

void cgroup_write(const char *path, const char *text) {
    char whole[256];
    (void)snprintf(whole, sizeof whole, "/sys/fs/cgroup/%s", path);
    for (char *slash = whole + strlen("/sys/fs/cgroup/"); (slash = strchr(slash, '/'));) {
        *slash = '\0';
        (void)mkdir(whole, 0700);
        *slash++ = '/';
    }
    FILE *file = fopen(whole, "we");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}
