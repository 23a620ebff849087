/*
 * Large reductions across hosts. Consecutive ranks of one host form a team, and the teams a chain.
 * Each team adds its own values, through shared memory, to the sum so far and hands that on
 * unrounded. The last team rounds it and sends it round again. So the bits are those of one host,
 * and a host sends the data at most twice however many ranks it has.
 *
 * The data goes in chunks, of which every rank of a team carries a slice. Where teams differ in
 * size, a frame holds what the sender's slice and the receiver's have in common.
 */
#ifndef GWI_COLLECTIVE_HOST_CHAIN_H
#define GWI_COLLECTIVE_HOST_CHAIN_H

#include "core/collective/collective.h"
#include "core/collective/shard_spec.h"

typedef struct {
    int first, size; /* ranks of the group */
} gwi_team;

typedef struct {
    /* The caller sets these as for gwi_reduce_slices(), and leaves the rest zero. */
    gw_group *group;
    gwi_arithmetic arithmetic;
    char *input, *output;
    size_t first;
    const gwi_shard_spec *shards; /* of the input among its owners; null for the group's `bounds` */

    size_t element_bytes, partial_bytes; /* of an element of the data, and of the sum so far */
    size_t count, chunk;                 /* in elements */
    int teams, place;                    /* how many there are, and which is this rank's */
    gwi_team own, previous, next, last;  /* the first follows the last */
} gwi_chain;

/* Returns whether a chain beats sending each slice straight to its owner. All ranks agree. */
bool gwi_chain_plan(gwi_chain *chain);
gw_status gwi_chain_reduce(const gwi_chain *chain);

#endif
