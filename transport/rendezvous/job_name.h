/*
 * Rank 0 holds its job's name for as long as it has a context, as torch's store holds its port.
 * Otherwise a second job of that name could start after the first's bootstrap, each with the
 * other's ranks. One process may hold a name several times.
 */
#pragma once

#include "core/base/error.h"

typedef struct gwi_job_name gwi_job_name;

/* Gives null and GW_OK if another process of this host holds the name. */
gw_status gwi_job_name_take(uint64_t name, gwi_job_name **held);
/* Accepts null. */
void gwi_job_name_release(gwi_job_name *held);
