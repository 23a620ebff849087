/* What the launcher's environment variables say about this process. */
#pragma once

#include "core/base/error.h"

typedef struct {
    int rank, ranks;
    enum { GWI_HOSTS_UNKNOWN, GWI_ONE_HOST, GWI_SEVERAL_HOSTS } hosts;
} gwi_launch;

/* With no launcher, this is rank 0 of 1. */
gw_status gwi_launch_read(gwi_launch *launch);

/* A number that the ranks of this job share and other jobs on the host do not. */
uint64_t gwi_launch_job(void);
