#include "core/base/bell.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { ARMED = 1 };

double gwi_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint32_t gwi_bell_arm(gwi_bell *bell) {
    const uint32_t ticket = atomic_fetch_or(bell, ARMED) | ARMED;
    atomic_thread_fence(memory_order_seq_cst);
    return ticket;
}

void gwi_bell_sleep(gwi_bell *bell, uint32_t ticket, double seconds) {
    const time_t whole = (time_t)seconds;
    const struct timespec limit = {whole, (long)((seconds - (double)whole) * 1e9)};
    syscall(SYS_futex, bell, FUTEX_WAIT, ticket, seconds < 0 ? NULL : &limit, NULL, 0);
}

void gwi_bell_ring(gwi_bell *bell) {
    atomic_thread_fence(memory_order_seq_cst);
    uint32_t state = atomic_load_explicit(bell, memory_order_relaxed);
    /* Adding one disarms the bell and outdates every ticket. If that fails, another rang it. */
    if ((state & ARMED) && atomic_compare_exchange_strong(bell, &state, state + 1))
        syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
