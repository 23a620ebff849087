/* Start-up: rounds in which all ranks exchange a few bytes, before any transport exists. */
#ifndef GWI_BOOTSTRAP_H
#define GWI_BOOTSTRAP_H

#include "transport/rendezvous/star.h"

typedef struct {
    int rank, ranks;
    double timeout;
    gw_exchange_fn exchange;
    void *exchange_user;
    gwi_star star;
    gwi_error *outcomes; /* room for each rank's part in a round */
    const char *address; /* the rendezvous at which the ranks met, or null */
    gw_status verdict;   /* once a round fails, all ranks know, and no more rounds are held */
} gwi_bootstrap;

/* `options->timeout` must be set. Close the meeting also after a failure. */
gw_status gwi_bootstrap_open(gwi_bootstrap *meeting, const gw_context_options *options);
void gwi_bootstrap_close(gwi_bootstrap *meeting);

/* Succeeds only if `status` is GW_OK on every rank; otherwise all return the same failure. */
gw_status gwi_bootstrap_agree(gwi_bootstrap *meeting, gw_status status);

/*
 * The same, and in the same round shares up to GWI_MESSAGE_BYTES with all ranks. Until the next
 * round, gwi_bootstrap_read() copies out what a rank shared. No rank may have returned early since
 * the last round: it would meet this one with a gwi_bootstrap_agree(), which is of another size.
 */
gw_status gwi_bootstrap_share(gwi_bootstrap *meeting, gw_status status, const void *mine,
                              size_t bytes);
void gwi_bootstrap_read(const gwi_bootstrap *meeting, int rank, void *theirs, size_t bytes);

/* Agrees on `status`, then gathers every rank's bytes into memory for free(). */
gw_status gwi_bootstrap_gather(gwi_bootstrap *meeting, gw_status status, const void *mine,
                               size_t bytes, void **all);

#endif
