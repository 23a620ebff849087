/* Finds the one network interface through which this host reaches the job's other hosts. */
#ifndef GWI_INTERFACE_H
#define GWI_INTERFACE_H

#include "transport/rendezvous/bootstrap.h"
#include "transport/rendezvous/ip.h"

/*
 * Collective. `hosts` is as gwi_host_exchange_heaps() gave it. `chosen` is the user's list of
 * devices, or null. Such a rank still takes part, and the others follow rank 0's choice.
 */
gw_status gwi_interface_find(gwi_bootstrap *bootstrap, const int32_t *hosts, const char *chosen,
                             char interface[IF_NAMESIZE]);

#endif
