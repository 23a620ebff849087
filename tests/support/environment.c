/* What every test program sets up before its first job. */
#include "tests/support/job.h"

#include <stdlib.h>

void job_isolate_environment(void) {
    static const char *const inherited[] = {"RANK",
                                            "WORLD_SIZE",
                                            "LOCAL_RANK",
                                            "LOCAL_WORLD_SIZE",
                                            "MASTER_ADDR",
                                            "MASTER_PORT",
                                            "OMPI_COMM_WORLD_RANK",
                                            "OMPI_COMM_WORLD_SIZE",
                                            "PMI_ID",
                                            "PMI_RANK",
                                            "PMI_SIZE",
                                            "SLURM_PROCID",
                                            "SLURM_STEP_ID",
                                            "SLURM_STEP_NUM_NODES",
                                            "SLURM_STEP_NUM_TASKS",
                                            "GRADWIRE_TRANSPORT",
                                            "GRADWIRE_THREADS",
                                            "GRADWIRE_TIMEOUT",
                                            "GRADWIRE_HEARTBEAT",
                                            "GRADWIRE_STALL_NOTICE",
                                            "GRADWIRE_TRACE",
                                            "GRADWIRE_RENDEZVOUS",
                                            "GRADWIRE_SECRET",
                                            "GRADWIRE_INTERFACE",
                                            "UCX_TLS"};
    for (int i = 0; i < COUNT(inherited); i++)
        unsetenv(inherited[i]);
    setenv("UCX_NET_DEVICES", "lo", 1);
}

#ifdef __SANITIZE_ADDRESS__
/* GCC 12's leak checker misreads the thread-local blocks of a library opened late, and crashes. */
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "intercept_tls_get_addr=0";
}

/*
 * UCX 1.13 now and then loses 100 bytes in its transport layer when both ends close at once. A
 * context or worker of ours that leaked would still show: those are allocated in libucp.
 */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libuct.so\n";
}
#endif
