/* The limits that a container or a batch system has put on this process, by cgroup v1 or v2. */
#pragma once

#include <stdint.h>

/* The cores that the CPU quota pays for, rounded up, or 0 if there is no quota. */
int gwi_cgroup_cores(void);

typedef struct {
    uint64_t limit;   /* in bytes, with the swap space that it may use; 0 if there is none */
    uint64_t used;    /* by all its processes, without the file cache, which the kernel can drop */
    uint64_t id;      /* the same for all processes under that limit */
    const char *file; /* the name of the setting */
} gwi_memory_limit;

gwi_memory_limit gwi_cgroup_memory(void);
