#include "core/base/nontemporal.h"

#include "core/base/eventcount.h"
#include "core/base/memory.h"

#include <stdbool.h>
#include <string.h>

enum { SMALLEST_BYTES = 32 << 10, COPIES_PER_TRIAL = 31, TOP_SCORE = 2 };

/* Non-temporal stores must win by this much, since the reader then has to go to memory. */
static const double MARGIN = 1.5;

/* Halves of one copy are compared, because sources differ in how much of them is in cache. */
static void time_both_ways(gwi_frame_copier *copier, char *frame, const char *source,
                           size_t bytes) {
    const size_t half = bytes / 2;
    const double start = gwi_now();
    memcpy(frame, source, half);
    const double middle = gwi_now();
    gwi_copy_nontemporal(frame + half, source + half, bytes - half);
    if (middle - start > MARGIN * (gwi_now() - middle))
        copier->score = GWI_MIN(copier->score + 1, TOP_SCORE);
    else
        copier->score = GWI_MAX(copier->score - 1, 1 - TOP_SCORE);
}

size_t gwi_copy_to_frame(gwi_frame_copier *copier, void *frame, const void *source, size_t bytes) {
    const bool is_large = bytes >= SMALLEST_BYTES;
    if (is_large && ++copier->copies % COPIES_PER_TRIAL == 0)
        time_both_ways(copier, frame, source, bytes);
    else if (is_large && copier->score > 0)
        gwi_copy_nontemporal(frame, source, bytes);
    else
        gwi_copy(frame, source, bytes);
    return bytes;
}
