/*
 * Large reductions across hosts. Consecutive ranks of one host form a node, and the nodes a chain.
 * Each node adds its own values, through shared memory, to the sum so far and hands that on
 * unrounded. The last node rounds it and sends it round again. So the bits are those of one host,
 * and a host sends the data at most twice however many ranks it has.
 *
 * The data goes in chunks, of which every rank of a node carries a slice. Where nodes differ in
 * size, a frame holds what the sender's slice and the receiver's have in common.
 */
#pragma once

#include "core/collective/op.h"

typedef struct {
    int first, size; /* ranks of the group */
} gwi_node;

typedef struct {
    gw_group *group;
    const gwi_op *op;
    const gwi_operand *operand;
    bool saves_bytes;                    /* against sending each shard straight to its owner */
    size_t element_bytes, partial_bytes; /* of an element of the data, and of the sum so far */
    size_t chunk;                        /* in elements */
    int nodes, place;                    /* how many there are, and which is this rank's */
    gwi_node own, previous, next, last;  /* the first follows the last */
} gwi_chain;

gwi_chain gwi_chain_plan(gw_group *group, const gwi_op *op, const gwi_operand *operand);
gw_status gwi_chain_reduce(const gwi_chain *chain);
