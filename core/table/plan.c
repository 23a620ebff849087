#include "core/table/plan.h"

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
    int64_t *positions; /* of each id; a skipped one's is past the table */
    uint16_t *places;
    owner *owners;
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

static void locate(const planning *self) {
    const gwi_table_plan *plan = self->plan;
    const gwi_interleaving order = plan->table->order;
    for (size_t at = 0; at < plan->ids->length; at++) {
        const int64_t id = plan->ids->ids[at];
        size_t place;
        const size_t position = gwi_position_of_row(order, (size_t)id, &place);
        self->positions[at] = id == plan->skipped ? plan->table->form->shape[0] : (int64_t)position;
        self->places[at] = (uint16_t)place;
        plan->slot_of[at] = GWI_NO_SLOT;
    }
}

/* Numbers the own slots of each owner from 0. */
static gw_status find_frequent(const planning *self) {
    const gwi_table_plan *plan = self->plan;
    const int64_t rows = plan->table->form->shape[0];
    const size_t least = plan->needs_rows ? 1 : GWI_MAX(frequent_count(plan), 2);
    const gwi_rows all = {plan->ids->length, self->positions, plan->slot_of};
    GWI_TRY(gwi_merge_plan(&self->call->sharding->merge, &all, 1, sizeof *plan->slot_of, rows + 1));
    const gwi_merge runs = self->call->sharding->merge;
    for (size_t run = 0; run < runs.count && runs.indices[run] < rows; run++) {
        const size_t first = runs.starts[run], end = runs.starts[run + 1];
        if (end - first < least)
            continue;
        owner *its =
            &self->owners[self->places[(const uint32_t *)runs.rows[first] - plan->slot_of]];
        for (size_t i = first; i < end; i++)
            *(uint32_t *)runs.rows[i] = its->own_slots << GWI_SLOT_SHIFT | GWI_OWN_SLOT;
        its->own_slots++;
    }
    return GW_OK;
}

static void count_bag_slots(const planning *self) {
    const gwi_ids *ids = self->plan->ids;
    for (size_t bag = 0; bag < ids->count; bag++)
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (self->plan->slot_of[at] != GWI_NO_SLOT || ids->ids[at] == self->plan->skipped)
                continue;
            owner *its = &self->owners[self->places[at]];
            its->entries++;
            its->bag_slots += its->last_bag != bag + 1;
            its->last_bag = bag + 1;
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
    if (!positions || !places || !owners || !plan->slot_of || !plan->first_slots)
        return GW_ERROR_MEMORY;
    const planning self = {call, plan, positions, places, owners};
    locate(&self);
    GWI_TRY(find_frequent(&self));
    count_bag_slots(&self);
    GWI_TRY(lay_out(&self));
    for (size_t bag = 0; bag < ids->count; bag++)
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++)
            if (ids->ids[at] != plan->skipped)
                place_id(&self, bag, at);
    return GW_OK;
}
