#include "core/table/plan.h"

#include "core/tensor/sort.h"

static const char purpose[] = "the plan of a look-up";

/* First counts, and then the next free places. An owner's own slots come before its bags'. */
typedef struct {
    uint32_t own_slots, bag_slots, entries;
    uint32_t first_entry;
    size_t last_bag; /* 1 more than the last one that has a slot here */
} owner;

typedef struct {
    const gwi_table_call *call;
    gwi_table_plan *plan;
    int64_t *positions; /* of each id */
    uint16_t *places;
    owner *owners;
    /* How many positions have each hash, up to 255. Most ids are rare, and need no sorting. */
    uint8_t *tallies;
    int hash_bits;
} planning;

/* How often an id must come to save bytes with a slot of its own. */
static size_t frequent_count(const gwi_table_plan *plan) {
    const gwi_sharded_tensor *table = plan->table;
    const double row_bytes =
                     (double)gwi_table_row_bytes(table, gwi_dtype_widened(table->form->dtype)),
                 pairs = (double)(plan->ids->count * table->order.ranks),
                 slots_per_id = pairs / (pairs + (double)plan->ids->length + 1);
    return (size_t)ceil(row_bytes / (sizeof(int64_t) + row_bytes * slots_per_id));
}

static uint8_t *tally_of(planning self, int64_t position) {
    return &self.tallies[(uint64_t)position * UINT64_C(0x9e3779b97f4a7c15) >>
                         (64 - self.hash_bits)];
}

static void locate(planning self) {
    const gwi_table_plan plan = *self.plan;
    const gwi_ids ids = *plan.ids;
    const gwi_interleaving order = plan.table->order;
    for (size_t at = 0; at < ids.length; at++) {
        size_t place;
        self.positions[at] = (int64_t)gwi_position_of_row(order, (size_t)ids.ids[at], &place);
        self.places[at] = (uint16_t)place;
        plan.slot_of[at] = GWI_NO_SLOT;
        uint8_t *tally = tally_of(self, self.positions[at]);
        *tally += *tally < UINT8_MAX;
    }
}

/* Numbers the own slots of each owner from 0. */
static gw_status find_frequent(planning self) {
    const gwi_table_plan plan = *self.plan;
    const gwi_ids ids = *plan.ids;
    const size_t least = plan.needs_rows ? 1 : GWI_MAX(frequent_count(&plan), 2);
    int64_t *positions = gwi_arena_take(self.call->arena, ids.length, sizeof *positions, purpose);
    uint32_t *ats = gwi_arena_take(self.call->arena, ids.length, sizeof *ats, purpose);
    if (!positions || !ats)
        return GW_ERROR_MEMORY;
    gwi_rows candidates = {0, positions, ats};
    for (size_t at = 0; at < ids.length; at++) {
        positions[candidates.count] = self.positions[at];
        ats[candidates.count] = (uint32_t)at;
        candidates.count += (*tally_of(self, self.positions[at]) >= GWI_MIN(least, UINT8_MAX)) &
                            (ids.ids[at] != plan.skipped);
    }
    GWI_TRY(gwi_merge_plan(&self.call->sharding->merge, &candidates, 1, sizeof *ats,
                           plan.table->form->shape[0]));
    const gwi_merge runs = self.call->sharding->merge;
    for (size_t run = 0; run < runs.count; run++) {
        const size_t first = runs.starts[run], end = runs.starts[run + 1];
        if (end - first < least)
            continue;
        const uint32_t slot =
            self.owners[self.places[*(const uint32_t *)runs.rows[first]]].own_slots++;
        for (size_t i = first; i < end; i++)
            plan.slot_of[*(const uint32_t *)runs.rows[i]] = slot << GWI_SLOT_SHIFT | GWI_OWN_SLOT;
    }
    return GW_OK;
}

/* Without branches, since skewed ids have their own slots at random. */
static void count_bag_slots(planning self) {
    const gwi_table_plan plan = *self.plan;
    const gwi_ids ids = *plan.ids;
    for (size_t bag = 0; bag < ids.count; bag++)
        for (size_t at = ids.starts[bag], end = ids.starts[bag + 1]; at < end; at++) {
            const bool shares = (plan.slot_of[at] == GWI_NO_SLOT) & (ids.ids[at] != plan.skipped);
            owner *its = &self.owners[self.places[at]];
            const bool opens = shares & (its->last_bag != bag + 1);
            its->entries += shares;
            its->bag_slots += opens;
            its->last_bag += opens * (bag + 1 - its->last_bag);
        }
}

static gw_status lay_out(const planning *self) {
    gwi_table_plan *plan = self->plan;
    uint32_t slots = 0, entries = 0;
    for (size_t place = 0; place < plan->table->order.ranks; place++) {
        const owner counted = self->owners[place];
        self->owners[place] = (owner){.bag_slots = slots + counted.own_slots,
                                      .entries = entries + counted.own_slots,
                                      .first_entry = entries};
        plan->first_slots[place + 1] = slots += counted.own_slots + counted.bag_slots;
        entries += counted.own_slots + counted.entries;
    }
    plan->slot_count = slots;
    plan->starts =
        gwi_arena_take(self->call->arena, (size_t)slots + 1, sizeof *plan->starts, purpose);
    plan->addresses =
        (char **)gwi_arena_take(self->call->arena, slots, sizeof *plan->addresses, purpose);
    plan->positions = gwi_arena_take(self->call->arena, entries, sizeof *plan->positions, purpose);
    if (plan->ids->weights)
        plan->weights = gwi_arena_take(self->call->arena, entries, sizeof *plan->weights, purpose);
    if (!plan->starts || !plan->addresses || !plan->positions ||
        (plan->ids->weights && !plan->weights))
        return GW_ERROR_MEMORY;
    plan->starts[slots] = entries;
    return GW_OK;
}

static void place_id(const planning *self, size_t bag, size_t at) {
    const gwi_table_plan *plan = self->plan;
    owner *its = &self->owners[self->places[at]];
    const bool has_own_slot = plan->slot_of[at] != GWI_NO_SLOT;
    uint32_t entry;
    if (has_own_slot) {
        entry = its->first_entry + (plan->slot_of[at] >> GWI_SLOT_SHIFT);
        plan->slot_of[at] += plan->first_slots[self->places[at]] << GWI_SLOT_SHIFT;
        plan->starts[plan->slot_of[at] >> GWI_SLOT_SHIFT] = entry;
    } else {
        entry = its->entries++;
        if (its->last_bag != bag + 1) {
            its->last_bag = bag + 1;
            plan->slot_of[at] = its->bag_slots << GWI_SLOT_SHIFT;
            plan->starts[its->bag_slots++] = entry;
        }
    }
    plan->positions[entry] = self->positions[at];
    if (plan->weights)
        plan->weights[entry] = has_own_slot ? 1 : plan->ids->weights[at];
}

gw_status gwi_table_plan_make(const gwi_table_call *call, gwi_table_plan *plan) {
    const gwi_ids *ids = plan->ids;
    const size_t ranks = plan->table->order.ranks;
    int64_t *positions = gwi_arena_take(call->arena, ids->length, sizeof *positions, purpose);
    uint16_t *places = gwi_arena_take(call->arena, ids->length, sizeof *places, purpose);
    owner *owners = gwi_arena_zeros(call->arena, ranks, sizeof *owners, purpose);
    plan->slot_of = gwi_arena_take(call->arena, ids->length, sizeof *plan->slot_of, purpose);
    plan->first_slots = gwi_arena_zeros(call->arena, ranks + 1, sizeof *plan->first_slots, purpose);
    const int hash_bits = gwi_bit_length(ids->length | 1);
    uint8_t *tallies = gwi_arena_zeros(call->arena, (size_t)1 << hash_bits, 1, purpose);
    if (!positions || !places || !owners || !plan->slot_of || !plan->first_slots || !tallies)
        return GW_ERROR_MEMORY;
    const planning self = {call, plan, positions, places, owners, tallies, hash_bits};
    locate(self);
    const size_t used = call->arena->used;
    GWI_TRY(find_frequent(self));
    call->arena->used = used;
    count_bag_slots(self);
    GWI_TRY(lay_out(&self));
    for (size_t bag = 0; bag < ids->count; bag++)
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++)
            if (ids->ids[at] != plan->skipped)
                place_id(&self, bag, at);
    return GW_OK;
}
