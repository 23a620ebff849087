/* Time, and sleeping until something changes. */
#ifndef GWI_BELL_H
#define GWI_BELL_H

#include <stdatomic.h>
#include <stdint.h>

/* Seconds on the monotonic clock. */
double gwi_now(void);

static inline void gwi_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/*
 * A futex that works across processes. A sleeper arms it, checks its condition once more, and
 * sleeps on the ticket. Ringing costs no system call unless someone has armed it.
 */
typedef _Atomic uint32_t gwi_bell;

uint32_t gwi_bell_arm(gwi_bell *bell);
/* Returns after a ring, after `seconds` (never, if negative), or for no reason. */
void gwi_bell_sleep(gwi_bell *bell, uint32_t ticket, double seconds);
void gwi_bell_ring(gwi_bell *bell);

#endif
