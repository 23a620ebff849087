/*
 * Fully sharded gradients. Each rank's gradient from one backward pass is a "term", which is held
 * where autograd left it until it has been added to the parameter's sum. That happens in one of two
 * ways, and in neither do the bits depend on timing.
 *
 * On the CPUs of one host the ranks share a single copy of each sum, and take turns to add to it:
 * accumulator_turns.c. Anywhere else the sums are scattered, and terms go to their owners in rounds
 * of reduce-scatters: accumulator_rounds.c. The terms of tables are small, so in either layout they
 * are held until the finish, and sent then: core/table/gradients.h.
 */
#pragma once

#include "core/parameters/parameters.h"
#include "core/table/gradients.h"
#include "core/table/sum.h"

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
    int32_t index; /* in the list */
    gwi_shard_spec shards;
    size_t offset;     /* of its sum, in bytes */
    gw_tensor *sum;    /* a single copy in the widened type, or else this rank's shard or rows */
    gwi_position turn; /* of this rank's next term */
    int held;          /* terms */
    bool is_in_pass;   /* it has had a term in this pass */
    bool has_terms;    /* of this rank's, since it was cleared */
    bool has_new;      /* the same, since the last finish */
    bool has_average;  /* from that finish, and not cleared since */
    bool is_lost;      /* another rank has cleared this one's terms */
} gwi_sum_entry;

typedef struct gwi_term {
    gwi_sum_entry *entry;
    gw_tensor *gradient;
    gw_lookup *lookup; /* if set, `gradient` is that of its output */
    gwi_position turn;
    bool is_first; /* of all ranks' terms, so it overwrites the sum */
    TAILQ_ENTRY(gwi_term) listed;
} gwi_term;

struct gw_accumulator {
    gwi_object object;
    gw_parameters *list;
    gw_group *group;          /* the ranks that hold one copy of the sums; null until it is whole */
    gw_sharding *sharding;    /* of its parameters, or null */
    const gwi_device *device; /* of the terms */
    bool has_tables;          /* and nothing else */
    int count, known;
    uint64_t digest;
    gwi_sum_entry *entries;
    gwi_sum_entry **by_index; /* for the list's first `known` parameters */
    gwi_storage *storage;     /* of the sums */
    /* For each entry: 0 if its sum is empty, else 1 more than the clears before its first term. */
    _Atomic uint64_t *filled;

    TAILQ_HEAD(, gwi_term) terms; /* those held, oldest first */
    size_t held_bytes;

    /* In a single copy, for each rank, for each entry. Only that rank writes it, so no lock. */
    _Atomic gwi_position *positions;
    bool has_given_up; /* waiting for a turn, until one comes again */

    struct gwi_rounds *rounds; /* if scattered */
};

static inline gwi_parameter *gwi_sum_parameter(const gw_accumulator *self,
                                               const gwi_sum_entry *entry) {
    return &self->list->items[entry->index];
}

/* Sets `entry` to each in turn. */
#define GWI_EACH_SUM(self)                                                                         \
    for (gwi_sum_entry *entry = (self)->entries; entry < (self)->entries + (self)->count; entry++)

gw_status gwi_accumulator_create(gw_parameters *list, int32_t count, const int32_t *indices,
                                 gw_accumulator **accumulator);
/* `lookup` may be null. */
gw_status gwi_accumulator_add(gw_accumulator *self, int32_t index, gw_lookup *lookup,
                              gw_tensor *gradient);
gw_status gwi_accumulator_flush(gw_accumulator *self, gw_stream stream);
gw_status gwi_accumulator_end_pass(gw_accumulator *self, gw_stream stream);
gw_status gwi_accumulator_clear(gw_accumulator *self, int32_t count, const int32_t *indices);
gw_status gwi_accumulator_shard(gw_accumulator *self, int32_t index, gw_tensor **shard);
gw_status gwi_accumulator_finish(gw_accumulator *self, gw_stream stream);

/* This rank's shard of an entry's sum, in the sum's type. */
gwi_operand gwi_sum_shard(const gw_accumulator *self, const gwi_sum_entry *entry);
/* Sets the turn of an entry's next term. The others see that once the held ones are added. */
void gwi_sum_set_turn(gw_accumulator *self, gwi_sum_entry *entry, gwi_position turn);
/* Stops holding a term. The caller gets the reference to its gradient. */
gw_tensor *gwi_term_take(gw_accumulator *self, gwi_term *term);
/* Releases those of one entry, or with null of all, without adding them. */
void gwi_terms_drop(gw_accumulator *self, const gwi_sum_entry *entry);

/* ---- accumulator_turns.c ---- */

static inline _Atomic gwi_position *gwi_position_of(const gw_accumulator *self, int rank,
                                                    const gwi_sum_entry *entry) {
    return &self->positions[(size_t)rank * (size_t)self->count + (size_t)(entry - self->entries)];
}

/* A rank whose turn it is may be waiting for this one, in a collective or in the user's code. */
typedef enum {
    GWI_WHILE_MOVING, /* give up if it is in a collective of the group, or stands still */
    GWI_UNTIL_CALLED, /* only in the first case */
    GWI_UNTIL_ADDED
} gwi_patience;

/* Adds the terms whose turn has come, and waits while more than `most_bytes` are held. */
gw_status gwi_turns_take(gw_accumulator *self, size_t most_bytes, gwi_patience patience);

/* ---- accumulator_rounds.c ---- */

/* How far a rank has got. */
typedef enum { GWI_IN_PASS, GWI_AFTER_PASS, GWI_FINISHING } gwi_pass_stage;

gw_status gwi_rounds_create(gw_accumulator *self);
/* Waits for the last round. */
void gwi_rounds_free(gw_accumulator *self);
/* In a pass, starts one round. Else runs them until all ranks have sent all and got as far. */
gw_status gwi_rounds_run(gw_accumulator *self, gwi_pass_stage stage, gw_stream stream);
