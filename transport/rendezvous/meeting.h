/* Start-up: rounds in which all ranks exchange a few bytes, before any transport exists. */
#ifndef GWI_MEETING_H
#define GWI_MEETING_H

#include "transport/rendezvous/star.h"

typedef struct {
    int rank, ranks;
    double timeout;
    gw_exchange_fn exchange;
    void *exchange_user;
    gwi_star star;
    gwi_error *outcomes;
    gw_status verdict; /* once a round fails, all ranks know, and no more rounds are held */
} gwi_meeting;

/* `options->timeout` must be set. Close the meeting also after a failure. */
gw_status gwi_meeting_open(gwi_meeting *meeting, const gw_context_options *options);
void gwi_meeting_close(gwi_meeting *meeting);

/* Succeeds only if `status` is GW_OK on every rank; otherwise all return the same failure. */
gw_status gwi_meeting_agree(gwi_meeting *meeting, gw_status status);

/* Agrees on `status`, then gathers every rank's bytes into memory for free(). */
gw_status gwi_meeting_gather(gwi_meeting *meeting, gw_status status, const void *mine, size_t bytes,
                             void **all);

#endif
