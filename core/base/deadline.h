/* Time, and what ends a wait. */
#ifndef GWI_BASE_DEADLINE_H
#define GWI_BASE_DEADLINE_H

#include "core/base/error.h"

enum { GWI_DEFAULT_TIMEOUT = 600 };

/* Seconds on the monotonic clock. */
double gwi_now(void);
/* A signal may end it early. */
void gwi_sleep(double seconds);

/* Bounds a wait in a layer that does not know whom it waits for. */
typedef struct {
    double seconds;
    gw_status (*check)(void *user); /* may be null; its failure cancels the wait */
    void *user;
} gwi_deadline;

static inline gwi_deadline gwi_within(double seconds) {
    return (gwi_deadline){.seconds = seconds};
}

#endif
