/*
 * The bootstrap's all-gather when the caller supplies none. The sockets form a star: every rank is
 * connected to rank 0, the root, which collects their parts and sends the whole back.
 */
#pragma once

#include "transport/rendezvous/address.h"
#include "transport/rendezvous/job_name.h"

typedef struct {
    int rank, ranks;
    double timeout, notice;
    int *connections;       /* by rank, or -1; the others have one only to rank 0 */
    gwi_job_name *job_name; /* rank 0's, until the caller takes it over */
} gwi_star;

/* Returns once all ranks of the job have connected. Close it also after a failure. */
gw_status gwi_star_open(gwi_star *star, const gwi_address *address, int rank, int ranks,
                        double timeout);
gw_status gwi_star_gather(gwi_star *star, const void *mine, size_t bytes, void *all);
/* How many closing it will free. */
int gwi_star_descriptors(const gwi_star *star);
void gwi_star_close(gwi_star *star);
