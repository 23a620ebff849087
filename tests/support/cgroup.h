/* Stand-ins for a cgroup's files, which only the calling process sees. It must have one thread. */
#pragma once

/* Empties /sys/fs/cgroup, and makes `membership` the text of /proc/self/cgroup. */
void cgroup_pretend(const char *membership);
/* Writes a file at `path` below /sys/fs/cgroup. */
void cgroup_write(const char *path, const char *text);
