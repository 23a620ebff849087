#include "core/checkpoint/meter.h"

#include "core/base/deadline.h"
#include "core/base/settings.h"

#include <stdio.h>
#include <unistd.h>

static const double QUIET_SECONDS = 2;

/* gradwire run stands between its ranks and the terminal, and sets the variable. */
gwi_meter gwi_meter_start(const char *doing, const char *path, size_t total) {
    if (!isatty(STDERR_FILENO) && !gwi_setting("GRADWIRE_TERMINAL"))
        return (gwi_meter){0};
    return (gwi_meter){doing, path, total, .due = gwi_now() + QUIET_SECONDS};
}

/* Whole lines, since launchers pass output on by the line. */
void gwi_meter_add(gwi_meter *self, size_t bytes) {
    if (!self || !self->total)
        return;
    self->done += bytes;
    const double share = self->done < self->total ? (double)self->done / (double)self->total : 1;
    const bool ends = share == 1 && self->tenths;
    if ((int)(10 * share) <= self->tenths || (!ends && gwi_now() < self->due))
        return;
    self->tenths = (int)(10 * share);
    self->due = gwi_now() + QUIET_SECONDS;
    (void)fprintf(stderr, "gradwire: %s %.400s: %.0f%%\n", self->doing, self->path, 100 * share);
}
