/* The backward pass of look-ups, as far as the owners. */
#pragma once

#include "core/table/exchange.h"
#include "core/table/lookup.h"

gw_status gwi_lookup_gradients(gw_lookup *lookup, const gw_tensor *output_gradient,
                               gw_tensor *table_gradient, gw_tensor *weight_gradient,
                               gw_stream stream);

/* A rank's gradient from one backward pass. Set the first three, and start the rest from zeros. */
typedef struct {
    const gwi_sharded_tensor *table;
    gw_lookup *lookup;         /* or null */
    const gw_tensor *gradient; /* of its output, or else a sparse one of the table */

    gw_tensor *rows; /* one for each id, where a bag's gradient is not enough; release it */
    gwi_ids ids;     /* of a sparse gradient's rows */
} gwi_table_term;

/*
 * Sends terms to their owners, divided by the number of ranks. It takes a `status`, and fails, as
 * gwi_table_exchange_begin() does. Collective.
 */
gw_status gwi_table_terms_send(gwi_table_exchange *exchange, gwi_table_term *terms, size_t count,
                               gw_status status);
