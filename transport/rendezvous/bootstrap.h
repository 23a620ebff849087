/* Start-up: rounds in which all ranks exchange a few bytes, before any transport exists. */
#pragma once

#include "transport/rendezvous/star.h"

typedef struct {
    int rank, ranks;
    double timeout;
    gw_exchange_fn exchange;
    void *exchange_user;
    gwi_star star;
    gwi_error *outcomes; /* room for each rank's part in a round */
    const char *address; /* rank 0's "host:port", or null */
    gw_status status;    /* once a round fails, all ranks know, and no more rounds are held */
} gwi_bootstrap;

/* `options->timeout` must be set. Close it also after a failure. */
gw_status gwi_bootstrap_open(gwi_bootstrap *bootstrap, const gw_context_options *options);
void gwi_bootstrap_close(gwi_bootstrap *bootstrap);

/* Succeeds only if `status` is GW_OK on every rank; otherwise all return the same failure. */
gw_status gwi_bootstrap_agree(gwi_bootstrap *bootstrap, gw_status status);

/*
 * The same, and in the same round shares up to GWI_MESSAGE_BYTES with all ranks. Until the next
 * round, gwi_bootstrap_read() copies out what a rank shared. No rank may have returned early since
 * the last round: its gwi_bootstrap_agree() would pair with this round, which has another size.
 */
gw_status gwi_bootstrap_share(gwi_bootstrap *bootstrap, gw_status status, const void *mine,
                              size_t bytes);
void gwi_bootstrap_read(const gwi_bootstrap *bootstrap, int rank, void *theirs, size_t bytes);

/* Agrees on `status`, then gathers every rank's bytes into memory to free() even on failure. */
gw_status gwi_bootstrap_gather(gwi_bootstrap *bootstrap, gw_status status, const void *mine,
                               size_t bytes, void **all);
