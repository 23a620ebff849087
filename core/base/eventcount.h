/* Sleeping until a condition holds, without a lock. */
#ifndef GWI_BASE_EVENTCOUNT_H
#define GWI_BASE_EVENTCOUNT_H

#include "core/base/deadline.h"

#include <stdatomic.h>
#include <stdint.h>

static inline void gwi_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/*
 * An event count: a futex that works across processes. A waiter prepares, checks its condition once
 * more, and waits on the ticket. Notifying costs no system call unless a waiter has prepared.
 */
typedef _Atomic uint32_t gwi_eventcount;

uint32_t gwi_eventcount_prepare(gwi_eventcount *eventcount);
/* Returns after a notification, after `seconds` (never, if negative), or for no reason. */
void gwi_eventcount_wait(gwi_eventcount *eventcount, uint32_t ticket, double seconds);
void gwi_eventcount_notify(gwi_eventcount *eventcount);

#endif
