#include "core/collective/relay.h"

static const char purpose[] = "the headers of a collective";

/* Its data follows, padded to the size of this. */
typedef struct {
    int32_t first, count; /* its senders */
    int32_t to;           /* a rank, GWI_TO_ALL, or PASSED_ON */
    uint32_t bytes;
} record;

enum { PASSED_ON = -2 };

/* Comes before a message's records. */
typedef struct {
    uint64_t bytes;
    int64_t latest;
} prefix;

typedef struct gwi_relayed {
    int rank;
    bool is_sent, has_begun;
    size_t at, left; /* in the outbox, or in `records` */
} message;

static size_t size_of(const record *each) {
    return sizeof *each + gwi_round_up(each->bytes, sizeof *each);
}

static record *record_at(const gwi_relay *self, size_t at) {
    return (record *)((char *)self->records.data + at);
}

static int leader_of(const gw_group *group) {
    return group->topology.starts[group->topology.node];
}

gw_status gwi_relay_begin(gw_group *group, gwi_relay *self) {
    const size_t table = (size_t)group->size * sizeof(size_t),
                 messages = (size_t)group->topology.largest_node + 2 * (size_t)GWI_RADIX;
    GWI_TRY(gwi_block_reserve(&self->tables, 1, 2 * table + messages * sizeof(message), purpose));
    self->for_all = memset(self->tables.data, 0, 2 * table);
    self->for_this_rank = self->for_all + group->size;
    self->messages = (message *)(self->for_this_rank + group->size);
    self->used = self->indexed = 0;
    self->message_count = self->stage = 0;
    self->latest = group->rank;
    self->has_waited = false;
    return GW_OK;
}

static gw_status make_room(gwi_relay *self, size_t bytes) {
    return gwi_block_grow(&self->records, self->used + bytes, 1, self->used, purpose);
}

gw_status gwi_relay_reserve(gw_group *group, gwi_relay *self, void **room) {
    GWI_TRY(make_room(self, 2 * sizeof(record) + group->frame_bytes));
    *room = record_at(self, self->used) + 1;
    return GW_OK;
}

void gwi_relay_add(gw_group *group, gwi_relay *self, int to, size_t bytes) {
    record *added = record_at(self, self->used);
    *added = (record){group->rank, 1, to, (uint32_t)bytes};
    memset((char *)(added + 1) + bytes, 0, size_of(added) - sizeof *added - bytes);
    self->used += size_of(added);
}

/* Notes the records that the last stage has brought. */
static gw_status index_records(const gw_group *group, gwi_relay *self) {
    while (self->indexed < self->used) {
        const record *each = record_at(self, self->indexed);
        if (size_of(each) > self->used - self->indexed || each->first < 0 ||
            each->count > group->size - each->first || each->to >= group->size)
            return GWI_FAIL(GW_ERROR_CORRUPT, "rank %d got a damaged header",
                            group->context->link.rank);
        size_t *table = each->to == GWI_TO_ALL    ? self->for_all
                        : each->to == group->rank ? self->for_this_rank
                                                  : NULL;
        for (int i = 0; table && i < each->count; i++)
            table[each->first + i] = self->indexed + 1;
        self->indexed += size_of(each);
    }
    return GW_OK;
}

/* ---- Writing a stage's messages ---- */

typedef struct {
    gw_group *group;
    gwi_relay *relay;
    size_t used; /* of the outbox */
} writer;

static gw_status append(writer *out, const void *data, size_t bytes) {
    GWI_TRY(gwi_block_grow(&out->relay->outbox, out->used + bytes, 1, out->used, purpose));
    out->used += gwi_copy((char *)out->relay->outbox.data + out->used, data, bytes);
    return GW_OK;
}

static bool are_equal(const gwi_relay *self, size_t a, size_t b) {
    if (a == b || !a || !b)
        return a == b;
    const record *one = record_at(self, a - 1), *other = record_at(self, b - 1);
    return one->bytes == other->bytes && memcmp(one + 1, other + 1, one->bytes) == 0;
}

/* The records for all, of the ranks from `first` up to `end`. */
static gw_status append_common(writer *out, int first, int end) {
    size_t *table = out->relay->for_all;
    for (int next; first < end; first = next) {
        for (next = first + 1; next < end && are_equal(out->relay, table[first], table[next]);)
            table[next++] = table[first];
        if (!table[first])
            continue;
        const record *found = record_at(out->relay, table[first] - 1);
        GWI_TRY(
            append(out, &(record){first, next - first, GWI_TO_ALL, found->bytes}, sizeof *found));
        GWI_TRY(append(out, found + 1, size_of(found) - sizeof *found));
    }
    return GW_OK;
}

/* Whether a record for `to` goes on to `rank`. Between leaders it goes by the digits of its way. */
static bool goes_by(const gw_group *group, int to, int rank, int reach) {
    const gwi_topology *topology = &group->topology;
    if (!reach)
        return to == rank || (rank == leader_of(group) && to != group->rank);
    const int way = (group->members[to].node + topology->nodes - topology->node) % topology->nodes;
    return gwi_node_ahead(topology, way / reach % GWI_RADIX * reach) == group->members[rank].node;
}

/* The common records of the `nodes` up to this one, and the others that go by `rank`. */
static gw_status write_message(writer *out, int rank, int nodes, int reach) {
    gwi_relay *self = out->relay;
    const gwi_topology *topology = &out->group->topology;
    const size_t start = out->used;
    GWI_TRY(append(out, &(prefix){0}, sizeof(prefix)));
    const int first = topology->node + 1 - nodes;
    GWI_TRY(append_common(out, topology->starts[GWI_MAX(first, 0)],
                          topology->starts[topology->node + 1]));
    if (first < 0)
        GWI_TRY(append_common(out, topology->starts[first + topology->nodes], out->group->size));
    for (size_t at = 0; at < self->used; at += size_of(record_at(self, at))) {
        record *each = record_at(self, at);
        if (each->to < 0 || !goes_by(out->group, each->to, rank, reach))
            continue;
        GWI_TRY(append(out, each, size_of(each)));
        each->to = PASSED_ON;
    }
    const prefix head = {out->used - start - sizeof head, self->latest};
    memcpy((char *)self->outbox.data + start, &head, sizeof head);
    self->messages[self->message_count++] = (message){rank, true, true, start, out->used - start};
    return GW_OK;
}

static void expect_message(gwi_relay *self, int rank) {
    self->messages[self->message_count++] = (message){.rank = rank};
}

/* A leader's stages are: from its node, each round, and to its node. Sets none after the last. */
static gw_status begin_stage(gw_group *group, gwi_relay *self, bool *is_done) {
    const gwi_topology *topology = &group->topology;
    const int stage = self->stage++;
    writer out = {group, self, 0};
    self->message_count = 0;
    if (group->rank != leader_of(group)) {
        *is_done = stage > 1;
        if (stage == 1)
            expect_message(self, leader_of(group));
        return stage ? GW_OK : write_message(&out, leader_of(group), 1, 0);
    }
    int round = 1;
    GWI_EACH_ROUND (topology, reach) {
        if (round++ != stage)
            continue;
        GWI_EACH_DISTANCE (topology, reach, distance) {
            GWI_TRY(write_message(&out, gwi_rank_ahead(topology, distance, 0),
                                  gwi_nodes_sent(topology, reach, distance), reach));
            expect_message(self, gwi_rank_ahead(topology, -distance, 0));
        }
    }
    *is_done = stage > round;
    GWI_EACH_LOCAL (topology, rank) {
        if (rank != group->rank && stage == 0)
            expect_message(self, rank);
        if (rank != group->rank && stage == round)
            GWI_TRY(write_message(&out, rank, topology->nodes, 0));
    }
    return GW_OK;
}

/* ---- Moving them ---- */

static void send_frames(gw_group *group, const gwi_relay *self, message *each) {
    gwi_lane *lane = group->members[each->rank].lane;
    for (void *frame; each->left && (frame = lane->ops->reserve(lane));) {
        const size_t bytes = GWI_MIN(each->left, group->frame_bytes);
        gwi_member_commit(group, each->rank,
                          gwi_copy(frame, (const char *)self->outbox.data + each->at, bytes));
        each->at += bytes;
        each->left -= bytes;
    }
}

static gw_status receive_frames(gw_group *group, gwi_relay *self, message *each) {
    gwi_lane *lane = group->members[each->rank].lane;
    size_t bytes;
    for (const char *frame;
         (each->left || !each->has_begun) && (frame = lane->ops->peek(lane, &bytes));) {
        const size_t skipped = each->has_begun ? 0 : sizeof(prefix);
        if (!each->has_begun && bytes >= skipped) {
            const prefix *head = (const prefix *)frame;
            GWI_TRY(make_room(self, head->bytes + 1));
            *each = (message){each->rank, false, true, self->used, head->bytes};
            self->used += head->bytes;
            /* The last to come is behind the last message that had to be waited for. */
            if (self->has_waited && head->latest >= 0 && head->latest < group->size)
                self->latest = (int)head->latest;
        }
        GWI_TRY(gwi_member_check_frame(group, each->rank, bytes,
                                       GWI_MIN(skipped + each->left, group->frame_bytes)));
        each->at += gwi_copy(record_at(self, each->at), frame + skipped, bytes - skipped);
        each->left -= bytes - skipped;
        gwi_member_consume(group, each->rank, bytes);
    }
    return GW_OK;
}

gw_status gwi_relay_poll(gw_group *group, gwi_relay *self, bool *is_done) {
    for (*is_done = false; !*is_done;) {
        self->awaited = -1;
        for (message *each = self->messages; each < self->messages + self->message_count; each++) {
            if (each->is_sent)
                send_frames(group, self, each);
            else
                GWI_TRY(receive_frames(group, self, each));
            if (each->has_begun && !each->left)
                continue;
            self->awaited = each->rank;
            GWI_TRY(gwi_member_check(group, each->rank));
        }
        self->has_waited = self->awaited >= 0;
        if (self->has_waited)
            return GW_OK;
        GWI_TRY(index_records(group, self));
        GWI_TRY(begin_stage(group, self, is_done));
    }
    return GW_OK;
}

gw_status gwi_relay_finish(gw_group *group, gwi_relay *self) {
    for (gwi_wait wait = {0};;) {
        bool is_done;
        GWI_TRY(gwi_relay_poll(group, self, &is_done));
        if (is_done)
            return GW_OK;
        GWI_TRY(gwi_member_check_wait(group, self->awaited, wait.since));
        gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    }
}

const char *gwi_relay_record(const gwi_relay *self, int rank, bool is_for_all, size_t *bytes) {
    const size_t at = (is_for_all ? self->for_all : self->for_this_rank)[rank];
    *bytes = at ? record_at(self, at - 1)->bytes : 0;
    return at ? (const char *)(record_at(self, at - 1) + 1) : NULL;
}

void gwi_relay_free(gwi_relay *self) {
    gwi_block_free(&self->records);
    gwi_block_free(&self->outbox);
    gwi_block_free(&self->tables);
}
