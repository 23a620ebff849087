#include "core/base/eventcount.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HAS_WAITERS = 1, FUTEX_WAITV_CALL = 449 };

uint32_t gwi_eventcount_prepare(gwi_eventcount *eventcount) {
    const uint32_t ticket = atomic_fetch_or(eventcount, HAS_WAITERS) | HAS_WAITERS;
    atomic_thread_fence(memory_order_seq_cst);
    return ticket;
}

void gwi_eventcount_wait(gwi_eventcount *eventcount, uint32_t ticket, double seconds) {
    const struct timespec limit = gwi_timespec(seconds);
    syscall(SYS_futex, eventcount, FUTEX_WAIT, ticket, seconds < 0 ? NULL : &limit, NULL, 0);
}

void gwi_eventcount_notify(gwi_eventcount *eventcount) {
    atomic_thread_fence(memory_order_seq_cst);
    uint32_t state = atomic_load_explicit(eventcount, memory_order_relaxed);
    /* Adding one clears the flag and outdates every ticket. If that fails, another has notified. */
    if ((state & HAS_WAITERS) && atomic_compare_exchange_strong(eventcount, &state, state + 1))
        syscall(SYS_futex, eventcount, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

int gwi_eventcount_most_tickets(void) {
    return syscall(FUTEX_WAITV_CALL, NULL, 0, 0, NULL, 0) < 0 && errno == EINVAL ? GWI_MOST_TICKETS
                                                                                 : 1;
}

void gwi_eventcount_wait_any(const gwi_ticket *tickets, int count, double seconds) {
    if (count == 1) {
        gwi_eventcount_wait(tickets->eventcount, (uint32_t)tickets->ticket, seconds);
        return;
    }
    const struct timespec until = gwi_timespec(gwi_now() + seconds);
    syscall(FUTEX_WAITV_CALL, tickets, count, 0, &until, CLOCK_MONOTONIC);
}
