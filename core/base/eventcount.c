#include "core/base/eventcount.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HAS_WAITERS = 1 };

uint32_t gwi_eventcount_prepare(gwi_eventcount *eventcount) {
    const uint32_t ticket = atomic_fetch_or(eventcount, HAS_WAITERS) | HAS_WAITERS;
    atomic_thread_fence(memory_order_seq_cst);
    return ticket;
}

void gwi_eventcount_wait(gwi_eventcount *eventcount, uint32_t ticket, double seconds) {
    const time_t whole = (time_t)seconds;
    const struct timespec limit = {whole, (long)((seconds - (double)whole) * 1e9)};
    syscall(SYS_futex, eventcount, FUTEX_WAIT, ticket, seconds < 0 ? NULL : &limit, NULL, 0);
}

void gwi_eventcount_notify(gwi_eventcount *eventcount) {
    atomic_thread_fence(memory_order_seq_cst);
    uint32_t state = atomic_load_explicit(eventcount, memory_order_relaxed);
    /* Adding one clears the flag and outdates every ticket. If that fails, another has notified. */
    if ((state & HAS_WAITERS) && atomic_compare_exchange_strong(eventcount, &state, state + 1))
        syscall(SYS_futex, eventcount, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
