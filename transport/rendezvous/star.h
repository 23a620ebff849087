/* The exchange for ranks that bring none: rank 0 relays it, during start-up only. */
#ifndef GWI_STAR_H
#define GWI_STAR_H

#include "transport/rendezvous/job_name.h"
#include "transport/rendezvous/venue.h"

typedef struct {
    int rank, ranks;
    double timeout;
    int *connections;       /* by rank, or -1; the others have one only to rank 0 */
    gwi_job_name *job_name; /* rank 0's, until the caller takes it over */
} gwi_star;

/* Returns once all ranks of the job have connected. Close it also after a failure. */
gw_status gwi_star_open(gwi_star *star, const gwi_venue *venue, int rank, int ranks,
                        double timeout);
gw_status gwi_star_gather(gwi_star *star, const void *mine, size_t bytes, void *all);
/* How many closing it will free. */
int gwi_star_descriptors(const gwi_star *star);
void gwi_star_close(gwi_star *star);

#endif
