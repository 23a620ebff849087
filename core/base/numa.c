#include "core/base/numa.h"

#include "core/base/memory.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BATCH = 512 };

void gwi_numa_move_here(const void *data, size_t bytes) {
    unsigned here;
    if (getcpu(NULL, &here) != 0)
        return;
    for (size_t at = 0; at < bytes;) {
        const void *pages[BATCH];
        int nodes[BATCH], outcomes[BATCH];
        size_t count = 0, far = 0;
        for (; count < BATCH && at < bytes; at += GWI_PAGE)
            pages[count++] = (const char *)data + at;
        /* Asking is cheap, but a move interrupts every core, even if it has nothing to do. */
        if (syscall(SYS_move_pages, 0, count, pages, NULL, nodes, 0) != 0)
            return;
        for (size_t i = 0; i < count; i++)
            if (nodes[i] >= 0 && nodes[i] != (int)here) {
                pages[far] = pages[i];
                nodes[far++] = (int)here;
            }
        if (far)
            (void)syscall(SYS_move_pages, 0, far, pages, nodes, outcomes, 0);
    }
}
