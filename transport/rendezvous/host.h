/*
 * Finds the ranks that share this host and hands them each other's heaps. Two ranks share a host if
 * one can reach the other's Unix socket. Host names do not tell: containers share those.
 */
#ifndef GWI_HOST_H
#define GWI_HOST_H

#include "transport/rendezvous/bootstrap.h"
#include "transport/shm/heap.h"

/*
 * Creates heaps[rank] and opens those of the other local ranks. Gives each rank's host, named by
 * its lowest rank, in memory to free() also after a failure. The outcome is not yet agreed.
 */
gw_status gwi_host_exchange_heaps(gwi_bootstrap *bootstrap, gwi_heap *heaps, int32_t **hosts);

#endif
