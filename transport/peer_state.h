/* Whether a rank is alive, and its last operation: others can read both while it is stopped. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    GWI_ALIVE,
    GWI_UNRESPONSIVE, /* given up on, but it may be running still */
    GWI_ENDED         /* its process, or its context, is no more */
} gwi_liveness;

typedef struct {
    char name[44]; /* empty before any work; need not end in a zero */
    int32_t dtype; /* or 0 */
    uint64_t count;
    int64_t awaited;   /* the job's rank that the work stands still for, or -1 */
    double awaited_at; /* when that was last so: a rank that is stopped cannot take it back */
} gwi_last_operation;

enum { GWI_LAST_OPERATION_WORDS = sizeof(gwi_last_operation) / sizeof(uint64_t) };

/* Writers take no lock, so a reader may see a mix of two. It only ever goes into a message. */
typedef struct {
    _Atomic uint64_t words[GWI_LAST_OPERATION_WORDS];
    _Atomic double claimed_at; /* the one part that other ranks write */
} gwi_last_operation_cell;

static inline void gwi_last_operation_store(gwi_last_operation_cell *cell,
                                            const gwi_last_operation *last) {
    uint64_t words[GWI_LAST_OPERATION_WORDS];
    memcpy(words, last, sizeof words);
    for (int i = 0; i < GWI_LAST_OPERATION_WORDS; i++)
        atomic_store_explicit(&cell->words[i], words[i], memory_order_relaxed);
}

static inline void gwi_last_operation_clear_awaited(gwi_last_operation_cell *cell) {
    atomic_store_explicit(&cell->words[offsetof(gwi_last_operation, awaited) / sizeof(uint64_t)],
                          (uint64_t)-1, memory_order_relaxed);
}

static inline gwi_last_operation gwi_last_operation_load(const gwi_last_operation_cell *cell) {
    uint64_t words[GWI_LAST_OPERATION_WORDS];
    for (int i = 0; i < GWI_LAST_OPERATION_WORDS; i++)
        words[i] = atomic_load_explicit(&cell->words[i], memory_order_relaxed);
    gwi_last_operation last;
    memcpy(&last, words, sizeof words);
    return last;
}

typedef enum { GWI_CLAIM_OPEN, GWI_CLAIM_GRANTED, GWI_CLAIM_REFUSED } gwi_claim_answer;

/* Grants a claim if none, granted or not, has come for `quiet` seconds. */
static inline gwi_claim_answer gwi_claim_decide(gwi_last_operation_cell *cell, double now,
                                                double quiet) {
    const double before = atomic_exchange(&cell->claimed_at, now);
    return before == 0 || now - before > quiet ? GWI_CLAIM_GRANTED : GWI_CLAIM_REFUSED;
}
