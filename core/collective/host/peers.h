/* Where the other ranks' weights and buckets lie in this process, for a sharded step on one host.
 */
#ifndef GWI_COLLECTIVE_HOST_PEERS_H
#define GWI_COLLECTIVE_HOST_PEERS_H

#include "core/runtime/group.h"

/* An entry is some memory that each rank has a counterpart of. */
typedef struct {
    const void *address;
    uint64_t generation; /* the context's, when the address was looked up */
    bool direct;         /* it is shared on every rank */
} gwi_peer_entry;

/* Starts as zeros. */
typedef struct {
    size_t count;
    bool moved;        /* an entry's place has changed since gwi_peers_connect() */
    gwi_block entries; /* count gwi_peer_entry */
    gwi_block places;  /* count gwi_place: this rank's */
    gwi_block mapped;  /* count * ranks addresses */
    gwi_block regions; /* region_count mappings, behind those addresses */
    size_t region_count;
} gwi_peers;

/* The number of entries never falls. */
gw_status gwi_peers_resize(gwi_peers *peers, const gw_group *group, size_t count);
/* Says where this rank's entry is now. Cheap unless that has changed. */
void gwi_peers_locate(gwi_peers *peers, const gw_group *group, size_t entry, const void *address,
                      size_t bytes);
/* Maps every entry anew. Collective: needed once `moved` is set on any rank. */
gw_status gwi_peers_connect(gwi_peers *peers, gw_group *group);
/* An entry's address for each rank, with null for this one; or null unless it is shared on all. */
char *const *gwi_peers_addresses(const gwi_peers *peers, const gw_group *group, size_t entry);
void gwi_peers_free(gwi_peers *peers);

#endif
