/*
 * How much a lane keeps in flight: a few times its bandwidth times its delay, both as measured.
 * While slots are the limit, the measured bandwidth grows with them, and so they multiply in each
 * round trip until the link is full.
 */
#pragma once

#include "core/base/deadline.h"
#include "core/base/memory.h"

#include <stdatomic.h>

/* Of slots beyond a lane's first few: in one direction of one lane, and in a whole context. */
enum { GWI_LARGEST_WINDOW = 64 << 20, GWI_MOST_WINDOW_BYTES = 256 << 20 };

/* Starts as zeros. Only `bytes` may be read without the worker's lock. */
typedef struct {
    uint64_t delivered;
    double bandwidth; /* the most that has been seen */
    _Atomic size_t bytes;
} gwi_window;

/* When a send began, and how much had been delivered by then. */
typedef struct {
    double since;
    uint64_t delivered;
} gwi_flight;

static inline gwi_flight gwi_window_depart(const gwi_window *self) {
    return (gwi_flight){gwi_now(), self->delivered};
}

/* `round_trip` is the peer's shortest, or 0. A send that `is_small` takes one, if it need not wait.
 */
static inline void gwi_window_land(gwi_window *self, double *round_trip, gwi_flight flight,
                                   size_t bytes, bool is_small) {
    /* A large frame may hold its slots for two round trips: an offer, and then the data. */
    const double gain = 3, seconds = gwi_now() - flight.since;
    self->delivered += bytes;
    if (is_small)
        *round_trip = *round_trip == 0 ? seconds : GWI_MIN(*round_trip, seconds);
    else if (seconds > 0)
        self->bandwidth =
            GWI_MAX(self->bandwidth, (double)(self->delivered - flight.delivered) / seconds);
    self->bytes = (size_t)GWI_MIN(gain * self->bandwidth * *round_trip, GWI_LARGEST_WINDOW);
}

static inline size_t gwi_window_slots(const gwi_window *self, size_t frame_bytes) {
    return self->bytes / frame_bytes;
}
