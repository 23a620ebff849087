/*
 * Which rank owns which row of a table. Each `ranks` consecutive rows make a stripe, and go to one
 * owner each, rotated by a hash of the stripe's number. A last, shorter stripe is not rotated.
 *
 * Owners are numbered by their "place", as in gwi_shard_spec. With their shards laid end to end, a
 * row's number is its "position". In that order a table is sharded like any other tensor.
 * Checkpoints hold this order, so it can never change.
 */
#pragma once

#include "kernels/anywhere.h"

#include <stddef.h>
#include <stdint.h>

/* All zeros for rows in their natural order. */
typedef struct {
    size_t ranks, width;
    size_t stripes, extra; /* the whole stripes, and the rows after them */
} gwi_interleaving;

GWI_ANYWHERE gwi_interleaving gwi_interleaving_of(size_t rows, size_t width, size_t ranks) {
    const gwi_interleaving order = {ranks, width, rows / ranks, rows % ranks};
    return order;
}

GWI_ANYWHERE size_t gwi_rotation(gwi_interleaving order, size_t stripe) {
    uint64_t hash = stripe * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return stripe < order.stripes ? (hash >> 32) * order.ranks >> 32 : 0;
}

GWI_ANYWHERE size_t gwi_first_position(gwi_interleaving order, size_t place) {
    return place * order.stripes + (place < order.extra ? place : order.extra);
}

/* Also gives its owner's place. */
GWI_ANYWHERE size_t gwi_position_of_row(gwi_interleaving order, size_t row, size_t *place) {
    const size_t stripe = row / order.ranks,
                 turned = row % order.ranks + gwi_rotation(order, stripe);
    *place = turned < order.ranks ? turned : turned - order.ranks;
    return gwi_first_position(order, *place) + stripe;
}

/* The row that an owner has of a stripe. */
GWI_ANYWHERE size_t gwi_row_of_stripe(gwi_interleaving order, size_t place, size_t stripe) {
    const size_t rotation = gwi_rotation(order, stripe);
    return stripe * order.ranks + place - rotation + (place < rotation ? order.ranks : 0);
}

/* The number in its table of row `row` of a shard, which starts at `first` unless interleaved. */
GWI_ANYWHERE size_t gwi_natural_row(gwi_interleaving order, size_t place, size_t first,
                                    size_t row) {
    return order.ranks ? gwi_row_of_stripe(order, place, row) : first + row;
}

/* Where an element of the row-major table lies in this order, and the other way round. */
GWI_ANYWHERE size_t gwi_interleaved_offset(gwi_interleaving order, size_t natural) {
    size_t place;
    return order.ranks ? gwi_position_of_row(order, natural / order.width, &place) * order.width +
                             natural % order.width
                       : natural;
}

GWI_ANYWHERE size_t gwi_natural_offset(gwi_interleaving order, size_t interleaved) {
    if (!order.ranks)
        return interleaved;
    const size_t position = interleaved / order.width,
                 place = position < gwi_first_position(order, order.extra)
                             ? position / (order.stripes + 1)
                             : (position - order.extra) / order.stripes;
    return gwi_row_of_stripe(order, place, position - gwi_first_position(order, place)) *
               order.width +
           interleaved % order.width;
}
