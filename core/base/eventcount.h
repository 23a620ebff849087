/* Sleeping until a condition holds, without a lock. */
#pragma once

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

/* A ticket and its event count, laid out for futex_waitv(2), which older headers do not declare. */
typedef struct {
    uint64_t ticket;
    gwi_eventcount *eventcount;
    uint32_t flags, reserved;
} gwi_ticket;

static inline gwi_ticket gwi_ticket_of(gwi_eventcount *eventcount, uint32_t ticket) {
    return (gwi_ticket){ticket, eventcount, .flags = 2 /* 32 bits */};
}

/* On how many one thread can wait at once: this many from Linux 5.16 on, and before that one. */
enum { GWI_MOST_TICKETS = 128 };
int gwi_eventcount_most_tickets(void);
/* With more than one ticket, `seconds` cannot be negative. */
void gwi_eventcount_wait_any(const gwi_ticket *tickets, int count, double seconds);
