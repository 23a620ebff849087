/*
 * Finds the ranks that share this host, and the way to the others. Two ranks share a host if one
 * can reach the other's Unix socket. Host names do not tell: containers share those.
 */
#pragma once

#include "transport/rendezvous/bootstrap.h"
#include "transport/shm/heap.h"

#include <net/if.h>

/*
 * Creates heaps[rank] and opens those of the other local ranks. Gives each rank's host, named by
 * its lowest rank, in memory to free() also after a failure. The outcome is not yet agreed.
 */
gw_status gwi_host_exchange_heaps(gwi_bootstrap *bootstrap, gwi_heap *heaps, int32_t **hosts);

/*
 * Finds the one network interface through which this host reaches the job's others. Collective.
 * A rank with a `chosen` list of devices still takes part, and the others follow rank 0's choice.
 */
gw_status gwi_interface_find(gwi_bootstrap *bootstrap, const int32_t *hosts, const char *chosen,
                             char interface[IF_NAMESIZE]);
