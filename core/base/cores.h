/* The cores that may be used. */
#pragma once

#include <sched.h>

/* The calling thread's affinity mask. */
cpu_set_t gwi_thread_cores(void);

/*
 * Those, and the places of any OpenMP runtime in the process. Under OMP_PROC_BIND a runtime narrows
 * the main thread's mask to one place, so only it still knows what the launcher gave the process.
 */
cpu_set_t gwi_process_cores(void);
