#include "core/table/exchange.h"

#include "core/collective/collective.h"
#include "core/collective/host/host.h"

static const char purpose[] = "an exchange of a table's rows";
/* In bytes. It lets a kernel use its widest loads. */
enum { ALIGNMENT = 64 };

/* ---- The first collective: a message of any length to each rank, or else a failure to all ---- */

typedef struct {
    uint64_t digest, bytes;
    gwi_error failure; /* its message is sent only if there is one */
} announcement;

typedef struct {
    gwi_collective collective;
    uint64_t digest;
    gwi_error failure; /* this rank's, and then the lowest rank's */
    /* Null if this rank has failed. */
    gwi_arena *arena;
    const char *sent;
    const size_t *sent_bounds;
    size_t *received_bounds;
    char *received;
} messaging;

static size_t pack(gwi_collective *collective, int rank, void *payload) {
    const messaging *self = (messaging *)collective;
    const announcement mine = {
        self->digest, self->sent ? self->sent_bounds[rank + 1] - self->sent_bounds[rank] : 0,
        self->failure};
    return gwi_copy(payload, &mine,
                    self->sent ? offsetof(announcement, failure.message) : sizeof mine);
}

static gw_status unpack(gwi_collective *collective) {
    messaging *self = (messaging *)collective;
    const gw_group *group = collective->group;
    for (int rank = group->size; rank-- > 0;) {
        const announcement *theirs = (const announcement *)group->team->peers[rank].payload;
        if (rank != group->rank && theirs->failure.status != GW_OK &&
            (self->sent || rank < group->rank))
            self->failure = theirs->failure;
    }
    for (int rank = 0; self->failure.status == GW_OK && rank < group->size; rank++) {
        const announcement *theirs = (const announcement *)group->team->peers[rank].payload;
        if (rank != group->rank && theirs->digest != self->digest)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on %s: rank %d and rank %d have different shardings",
                            collective->header.name, group->context->link.rank,
                            group->members[rank].job_rank);
        self->received_bounds[rank + 1] =
            self->received_bounds[rank] +
            (rank == group->rank ? self->sent_bounds[rank + 1] - self->sent_bounds[rank]
                                 : theirs->bytes);
    }
    return GW_OK;
}

static gwi_op all_to_all(gwi_operand operands[2], const char *sent, const size_t *sent_bounds,
                         char *received, const size_t *received_bounds) {
    operands[0] = (gwi_operand){(char *)sent, 1, .bounds = sent_bounds};
    operands[1] = (gwi_operand){received, 1, .bounds = received_bounds};
    return (gwi_op){.kind = GWI_ALL_TO_ALL, .operands = operands, .count = 2};
}

static gw_status run(gwi_collective *collective) {
    messaging *self = (messaging *)collective;
    if (self->failure.status != GW_OK)
        return GW_OK;
    self->received =
        gwi_arena_take(self->arena, self->received_bounds[collective->group->size], 1, purpose);
    if (!self->received)
        return GW_ERROR_MEMORY;
    gwi_operand operands[2];
    const gwi_op op =
        all_to_all(operands, self->sent, self->sent_bounds, self->received, self->received_bounds);
    return gwi_op_run(collective->group, &op);
}

static void start_messaging(messaging *self, gw_sharding *sharding, const char *name,
                            gw_status status) {
    static const gwi_phases phases = {pack, unpack, run};
    *self = (messaging){.digest = sharding->digest};
    /* Every rank will report it, and only a bad id or offset says by itself whose it is. */
    if (status != GW_OK && status != GW_ERROR_ARGUMENT && sharding->group->size > 1)
        gwi_error_attribute(GWI_NAMES_RANK,
                            gwi_text_of("rank %d", sharding->group->context->link.rank).data);
    if (status != GW_OK)
        gwi_error_save(&self->failure, status);
    gwi_collective_init(&self->collective, sharding->group, &phases, name, 0, 0);
    self->collective.payloads_differ = true;
}

/* ---- Messages: for each plan that has slots at the owner, this and then three arrays ---- */

typedef struct {
    int32_t table, has_weights;
    uint32_t count, length;
    double max_norm, norm_type;
} slots_header;

/* The slots of a plan that `rank` owns. */
static gwi_interval slots_at(const gwi_table_plan *plan, int rank) {
    const size_t place = gwi_table_place(plan->table, rank);
    return (gwi_interval){plan->first_slots[place], plan->first_slots[place + 1]};
}

static size_t slot_bytes(const gwi_sharded_tensor *table) {
    return gwi_table_row_bytes(table, gwi_dtype_widened(table->form->dtype));
}

static size_t append(char *message, size_t used, const void *data, size_t bytes) {
    const size_t padded = gwi_round_up(bytes, sizeof(int64_t));
    if (message)
        memset(message + used + gwi_copy(message + used, data, bytes), 0, padded - bytes);
    return used + padded;
}

/* Appends the message for `rank`, or with a null `message` only measures it. */
static size_t write_message(const gwi_table_exchange *self, int rank, char *message, size_t used) {
    for (const gwi_table_plan *plan = self->plans; plan < self->plans + self->plan_count; plan++) {
        const gwi_interval slots = slots_at(plan, rank);
        if (!gwi_length(slots))
            continue;
        const uint32_t first = plan->starts[slots.begin], length = plan->starts[slots.end] - first;
        const slots_header header = {(int32_t)(plan->table - self->call->sharding->tensors),
                                     plan->weights != NULL,
                                     (uint32_t)gwi_length(slots),
                                     length,
                                     plan->max_norm,
                                     plan->norm_type};
        used = append(message, used, &header, sizeof header);
        used = append(message, used, plan->positions + first, length * sizeof(int64_t));
        if (plan->weights)
            used = append(message, used, plan->weights + first, length * sizeof(double));
        used = append(message, used, plan->starts + slots.begin,
                      (gwi_length(slots) + 1) * sizeof(uint32_t));
    }
    return used;
}

static gwi_owned_slots read_slots(const gw_sharding *sharding, char **message) {
    const slots_header *header = gwi_carve(message, sizeof *header);
    gwi_owned_slots slots = {&sharding->tensors[header->table], header->max_norm, header->norm_type,
                             .count = header->count, .length = header->length};
    slots.positions = gwi_carve(message, slots.length * sizeof(int64_t));
    if (header->has_weights)
        slots.weights = gwi_carve(message, slots.length * sizeof(double));
    slots.starts =
        gwi_carve(message, gwi_round_up((slots.count + 1) * sizeof(uint32_t), sizeof(int64_t)));
    return slots;
}

static gw_status write_messages(const gwi_table_exchange *self, size_t *bounds, char **messages) {
    const int ranks = self->call->sharding->group->size;
    for (size_t i = 0; i < self->plan_count; i++)
        GWI_TRY(gwi_table_plan_make(self->call, &self->plans[i]));
    for (int rank = 0; rank < ranks; rank++)
        bounds[rank + 1] = write_message(self, rank, NULL, bounds[rank]);
    *messages = gwi_arena_take(self->call->arena, bounds[ranks], 1, purpose);
    for (int rank = 0; *messages && rank < ranks; rank++)
        write_message(self, rank, *messages, bounds[rank]);
    return *messages ? GW_OK : GW_ERROR_MEMORY;
}

/* ---- The slots' memory. Each function runs twice: to measure, and then to place. ---- */

static void place_plans(gwi_table_exchange *self, int ranks) {
    size_t used = 0;
    for (int rank = 0; rank < ranks; self->plan_bounds[++rank] = used)
        for (gwi_table_plan *plan = self->plans; plan < self->plans + self->plan_count; plan++) {
            const gwi_interval slots = slots_at(plan, rank);
            const size_t bytes = slot_bytes(plan->table);
            for (size_t i = 0; self->plan_rows && i < gwi_length(slots); i++)
                plan->addresses[slots.begin + i] = self->plan_rows->data + used + i * bytes;
            used += gwi_round_up(gwi_length(slots) * bytes, ALIGNMENT);
        }
}

static void place_owned(gwi_table_exchange *self, int ranks, const size_t *message_bounds) {
    size_t used = 0, number = 0;
    char *message = self->received;
    for (int rank = 0; rank < ranks; self->owned_bounds[++rank] = used)
        for (; message < self->received + message_bounds[rank + 1]; number++) {
            gwi_owned_slots slots = read_slots(self->call->sharding, &message);
            if (self->owned) {
                slots.rows = self->owned_rows->data + used;
                slots.number = number;
                self->owned[number] = slots;
            }
            used += gwi_round_up(slots.count * slot_bytes(slots.table), ALIGNMENT);
        }
    self->owned_count = number;
}

static int by_table(const void *left, const void *right) {
    const gwi_owned_slots *a = left, *b = right;
    if (a->table != b->table)
        return a->table < b->table ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static gw_status place_slots(gwi_table_exchange *self, const size_t *message_bounds) {
    const int ranks = self->call->sharding->group->size;
    place_plans(self, ranks);
    place_owned(self, ranks, message_bounds);
    GWI_TRY(gwi_table_storage(self->call, self->plan_bounds[ranks], &self->plan_rows));
    GWI_TRY(gwi_table_storage(self->call, self->owned_bounds[ranks], &self->owned_rows));
    self->owned =
        gwi_arena_take(self->call->arena, self->owned_count, sizeof *self->owned, purpose);
    if (!self->owned)
        return GW_ERROR_MEMORY;
    place_plans(self, ranks);
    place_owned(self, ranks, message_bounds);
    qsort(self->owned, self->owned_count, sizeof *self->owned, by_table);
    return GW_OK;
}

gw_status gwi_table_exchange_begin(gwi_table_exchange *self, const char *name, gw_status status) {
    gw_group *group = self->call->sharding->group;
    const size_t each = (size_t)group->size + 1;
    size_t *bounds = NULL;
    char *messages = NULL;
    if (status == GW_OK) {
        bounds = self->plan_bounds =
            gwi_arena_zeros(self->call->arena, 4 * each, sizeof *bounds, purpose);
        status = bounds ? write_messages(self, bounds + 2 * each, &messages) : GW_ERROR_MEMORY;
    }
    messaging told;
    start_messaging(&told, self->call->sharding, name, status);
    if (messages) {
        self->owned_bounds = bounds + each;
        told.arena = self->call->arena;
        told.sent = messages;
        told.sent_bounds = bounds + 2 * each;
        told.received_bounds = bounds + 3 * each;
    }
    status = gwi_collective_submit(&told.collective, 0, NULL, NULL, NULL);
    self->received = told.received;
    GWI_TRY(status);
    if (!messages || told.failure.status != GW_OK)
        return gwi_error_raise(&told.failure);
    status = place_slots(self, told.received_bounds);
    return status == GW_OK ? GW_OK : gwi_group_fail(group, status);
}

gw_status gwi_table_exchange_rows(gwi_table_exchange *self, const char *name, bool to_owners,
                                  gw_status status) {
    const gw_sharding *sharding = self->call->sharding;
    char *here = self->plan_rows->data, *there = self->owned_rows->data;
    gwi_operand operands[2];
    gwi_op op = to_owners
                    ? all_to_all(operands, here, self->plan_bounds, there, self->owned_bounds)
                    : all_to_all(operands, there, self->owned_bounds, here, self->plan_bounds);
    op.device = sharding->device;
    if (status == GW_OK)
        status = gwi_call_queue(sharding->group, name, &op, self->call->stream);
    return status == GW_OK ? GW_OK : gwi_group_fail(sharding->group, status);
}

void gwi_table_exchange_free(gwi_table_exchange *self) {
    gwi_release(self->plan_rows);
    gwi_release(self->owned_rows);
}

const gwi_owned_slots *gwi_table_exchange_next(const gwi_table_exchange *self,
                                               const gwi_owned_slots *first) {
    const gwi_owned_slots *end = first;
    while (end < self->owned + self->owned_count && end->table == first->table)
        end++;
    return end;
}
