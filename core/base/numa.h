/* Where memory lies, on a machine with several NUMA nodes. */
#pragma once

#include <stddef.h>

/* Moves the pages that exist to the calling thread's node, if the system allows it. */
void gwi_numa_move_here(const void *data, size_t bytes);
