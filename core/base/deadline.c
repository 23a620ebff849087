#include "core/base/deadline.h"

#include "core/base/memory.h"

static _Thread_local struct {
    gw_interrupt_fn callback;
    void *user;
    double waited, counted_until; /* seconds since the callback last ran, and up to which time */
    bool masked, running;
} interrupt;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double gwi_now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

bool gwi_watch_is_due(_Atomic double *checked_at) {
    /* A thread that has slept for the whole interval must find it due. */
    const double longest_tick = 0.01, now = seconds_on(CLOCK_MONOTONIC_COARSE);
    if (now - *checked_at < GWI_WATCH_SECONDS - longest_tick)
        return false;
    *checked_at = now;
    return true;
}

void gwi_sleep(double seconds) {
    const struct timespec length = gwi_timespec(seconds);
    nanosleep(&length, NULL);
}

void gwi_interrupt_set(gw_interrupt_fn callback, void *user) {
    interrupt.callback = callback;
    interrupt.user = user;
    interrupt.waited = 0;
}

gw_status gwi_interrupt_check(double since) {
    if (!interrupt.callback || interrupt.masked || interrupt.running)
        return GW_OK;
    const double now = gwi_now();
    interrupt.waited += now - GWI_MAX(since, interrupt.counted_until);
    interrupt.counted_until = now;
    if (interrupt.waited < GWI_WATCH_SECONDS)
        return GW_OK;
    /* The waiter may have a failure to report, whose message the callback could overwrite. */
    gwi_error message;
    gwi_error_save(&message, GW_OK);
    interrupt.running = true;
    const bool stop = interrupt.callback(interrupt.user) != 0;
    interrupt.running = false;
    interrupt.waited = 0;
    interrupt.counted_until = gwi_now();
    return stop ? GWI_FAIL(GW_ERROR_ABORTED, "the wait was interrupted")
                : gwi_error_raise(&message);
}

bool gwi_interrupt_is_running(void) {
    return interrupt.running;
}

bool gwi_interrupt_mask(bool masked) {
    const bool before = interrupt.masked;
    interrupt.masked = masked;
    return before;
}

static gw_status check_interrupt(void *user, double since) {
    (void)user;
    return gwi_interrupt_check(since);
}

gwi_deadline gwi_within_or_interrupt(double seconds) {
    return (gwi_deadline){seconds, check_interrupt, NULL};
}
