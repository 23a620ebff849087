/* Time, and what ends a wait: a deadline, or the calling thread's interrupt callback. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <time.h>

enum { GWI_DEFAULT_TIMEOUT = 600 };
/* How long a thread may sleep without looking for dead ranks and for an interrupt. */
#define GWI_WATCH_SECONDS 0.05

/* Seconds on the monotonic clock. */
double gwi_now(void);
/*
 * Whether GWI_WATCH_SECONDS have passed, give or take a tick of the kernel's, since it last said so
 * for this `checked_at`, which starts as 0. It costs a fifth of gwi_now().
 */
bool gwi_watch_is_due(_Atomic double *checked_at);
static inline struct timespec gwi_timespec(double seconds) {
    const time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

/* A signal may end it early. */
void gwi_sleep(double seconds);

void gwi_interrupt_set(gw_interrupt_fn callback, void *user);
/*
 * Call with no mutex held, during a wait that began at `since`. Each time that the thread's waits
 * add up to GWI_WATCH_SECONDS, it runs the callback, and fails if that says so.
 */
gw_status gwi_interrupt_check(double since);
bool gwi_interrupt_is_running(void);
/* Keeps the callback from running, or lets it run again. Returns the setting before. */
bool gwi_interrupt_mask(bool masked);

/* Bounds a wait in a layer that does not know whom it waits for. */
typedef struct {
    double seconds;
    gw_status (*check)(void *user, double since); /* may be null; its failure cancels the wait */
    void *user;
} gwi_deadline;

/* Only time ends this wait: for a device that must let go of the caller's memory first. */
static inline gwi_deadline gwi_within(double seconds) {
    return (gwi_deadline){.seconds = seconds};
}

/* An interrupt ends this one too. */
gwi_deadline gwi_within_or_interrupt(double seconds);
