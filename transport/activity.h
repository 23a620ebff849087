/* Whether a rank is there, and what it last did: others can read that even while it is stopped. */
#ifndef GWI_ACTIVITY_H
#define GWI_ACTIVITY_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    GWI_PRESENT,
    GWI_SILENT, /* given up on, but it may be running still */
    GWI_ENDED   /* its process, or its context, is no more */
} gwi_presence;

typedef struct {
    char name[44]; /* empty before any work; need not end in a zero */
    int32_t dtype; /* or 0 */
    uint64_t count;
    int64_t awaited; /* the job's rank that the work stands still for, or -1 */
} gwi_activity;

enum { GWI_ACTIVITY_WORDS = sizeof(gwi_activity) / sizeof(uint64_t) };

/* Writers take no lock, so a reader may see a mix of two. It only ever goes into a message. */
typedef struct {
    _Atomic uint64_t words[GWI_ACTIVITY_WORDS];
} gwi_activity_cell;

static inline void gwi_activity_store(gwi_activity_cell *cell, const gwi_activity *activity) {
    uint64_t words[GWI_ACTIVITY_WORDS];
    memcpy(words, activity, sizeof words);
    for (int i = 0; i < GWI_ACTIVITY_WORDS; i++)
        atomic_store_explicit(&cell->words[i], words[i], memory_order_relaxed);
}

static inline void gwi_activity_set_awaited(gwi_activity_cell *cell, int64_t awaited) {
    atomic_store_explicit(&cell->words[GWI_ACTIVITY_WORDS - 1], (uint64_t)awaited,
                          memory_order_relaxed);
}

static inline gwi_activity gwi_activity_load(const gwi_activity_cell *cell) {
    uint64_t words[GWI_ACTIVITY_WORDS];
    for (int i = 0; i < GWI_ACTIVITY_WORDS; i++)
        words[i] = atomic_load_explicit(&cell->words[i], memory_order_relaxed);
    gwi_activity activity;
    memcpy(&activity, words, sizeof words);
    return activity;
}

#endif
