/*
 * Fully sharded gradients on one host. The ranks share one sum for each parameter, and each adds
 * its own terms to it, straight from where the backward pass left them. They take turns, by pass
 * and then by rank, so the bits never depend on timing. A term whose turn has not come is held, and
 * the backward pass goes on.
 *
 * Each rank shows the others one position for each parameter: how far it has got. Only that rank
 * writes it, so there are no locks.
 */
#pragma once

#include "core/parameters/parameters.h"

#include <sys/queue.h>

extern const gwi_kind gwi_accumulator_kind;

/*
 * From the top bits down: how often the sum has been cleared, the pass, and the chunks of that
 * pass's term that have been added. A position with no chunks is a "turn". All restart at a finish.
 */
typedef uint64_t gwi_position;
#define GWI_ONE_PASS  (UINT64_C(1) << 24)
#define GWI_ONE_CLEAR (UINT64_C(1) << 44)
#define GWI_LAST_TURN (0 - GWI_ONE_PASS)

typedef struct {
    int32_t index;     /* in the list */
    size_t offset;     /* of its sum, in bytes */
    gw_tensor *sum;    /* in the widened type */
    gwi_position turn; /* of this rank's next term */
    int held;          /* terms */
    bool is_in_pass;   /* it has had a term in this pass */
    bool has_terms;    /* of this rank's, since it was cleared */
    bool is_lost;      /* another rank has cleared those */
} gwi_sum_entry;

typedef struct gwi_term {
    gwi_sum_entry *entry;
    gw_tensor *gradient;
    gwi_position turn;
    bool is_first; /* of all ranks' terms, so it overwrites the sum */
    TAILQ_ENTRY(gwi_term) listed;
} gwi_term;

struct gw_accumulator {
    gwi_object object;
    gw_parameters *list;
    gw_group *group; /* the list's; null until the accumulator is whole */
    int count, known;
    gwi_sum_entry *entries;
    gwi_sum_entry **by_index;        /* for the list's first `known` parameters */
    gwi_storage *storage;            /* a single copy: these two arrays, then the sums */
    _Atomic gwi_position *positions; /* for each rank, for each entry */
    /* For each entry: 0 if its sum is empty, else 1 more than the clears before its first term. */
    _Atomic uint64_t *filled;

    TAILQ_HEAD(, gwi_term) terms; /* those held, oldest first */
    size_t held_bytes;
    bool has_given_up; /* waiting, until a term has its turn again */
};

gw_status gwi_accumulator_create(gw_parameters *list, int32_t count, const int32_t *indices,
                                 gw_accumulator **accumulator);
gw_status gwi_accumulator_add(gw_accumulator *self, int32_t index, gw_tensor *gradient);
gw_status gwi_accumulator_end_pass(gw_accumulator *self);
gw_status gwi_accumulator_clear(gw_accumulator *self, int32_t count, const int32_t *indices);
gw_status gwi_accumulator_finish(gw_accumulator *self);

/* ---- accumulator_terms.c ---- */

/* Holds a term for the entry's next turn. */
gw_status gwi_terms_hold(gw_accumulator *self, gwi_sum_entry *entry, gw_tensor *gradient);
/* Releases those of one entry, or with null of all, without adding them. */
void gwi_terms_drop(gw_accumulator *self, const gwi_sum_entry *entry);
/* Sets the turn of an entry's next term. The others see that once the held ones are added. */
void gwi_terms_set_turn(gw_accumulator *self, gwi_sum_entry *entry, gwi_position turn);

/* A rank whose turn it is may be waiting for this one, in a collective or in the user's code. */
typedef enum {
    GWI_WHILE_MOVING, /* give up if it is in a collective of the group, or stands still */
    GWI_UNTIL_CALLED, /* only in the first case */
    GWI_UNTIL_ADDED
} gwi_patience;

/* Adds the terms whose turn has come, and waits while more than `most_bytes` are held. */
gw_status gwi_terms_add(gw_accumulator *self, size_t most_bytes, gwi_patience patience);
