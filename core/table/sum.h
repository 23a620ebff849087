/*
 * The sum of a table's gradient on an owner: a sparse tensor in the widened type, with this rank's
 * rows by ascending position.
 *
 * Its rows are many times the pooled gradients that they are sums of. So on the host they are not
 * written out until somebody needs them so: a step sums each block as it uses it. Until then the
 * tensor has no values, and keeps the addends alive.
 */
#pragma once

#include "core/table/exchange.h"

/* A step sums this much at a time. A wider row is written out at once. */
enum { GWI_SUMMED_BLOCK_BYTES = 64 << 10 };

/* Adds what has come for a table to `sum`, in rank order. */
gw_status gwi_table_sum_add(const gwi_table_exchange *exchange, const gwi_sharded_tensor *table,
                            gw_tensor *sum);
/* The job that would write its values, or null if it has them. */
const gwi_row_sum_job *gwi_table_sum_addends(const gw_tensor *sum);
/* Writes them, unless it has them. */
gw_status gwi_table_sum_write(gw_sharding *sharding, const gwi_sharded_tensor *table,
                              gw_tensor *sum);
