#include "core/collective/collective.h"

#include <inttypes.h>

_Static_assert(sizeof(gwi_header) == GWI_CACHE_LINE, "payloads must stay aligned");

enum { NEW, CHECKING, SETTLING, READY };

/* A wait that sleeps takes its share of the time at each look, and one that spins this often. */
static const double COUNT_SECONDS = 1e-3;

/* Not gwi_hash(), which would show in a small collective. */
static uint32_t kind_of(const char name[GWI_CALL_NAME_BYTES]) {
    uint64_t words[GWI_CALL_NAME_BYTES / sizeof(uint64_t)], hash = 0;
    memcpy(words, name, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ hash >> 32 ^ words[i]) * 0x9e3779b97f4a7c15;
    return (uint32_t)(hash >> 32);
}

/* As other ranks get it. */
static void show_header(const gwi_collective *self, gwi_header *shown) {
    *shown = self->header;
    if (self->call[0])
        memcpy(shown->name, self->call, sizeof shown->name);
}

static void describe_arguments(const gwi_header *header, gwi_text *text) {
    static const char *const reductions[] = {"", "sum", "mean", "min", "max"};
    if (header->reduction >= GW_SUM && header->reduction <= GW_MAX)
        gwi_text_add(text, " (%s)", reductions[header->reduction]);
    if (header->dtype)
        gwi_text_add(text, " of %" PRIu64 " %s", header->count, gwi_dtype_name(header->dtype));
    if (header->root >= 0)
        gwi_text_add(text, " from root %d", header->root);
}

static bool names_a_call(const gwi_header *header) {
    return kind_of(header->name) != header->kind;
}

/* The arguments of a step inside the user's call are not the user's, so they are left out. */
static gwi_text describe(const gwi_header *header, const gwi_text *label) {
    if (names_a_call(header))
        return label ? gwi_text_of("%.31s (%.360s)", header->name, label->data)
                     : gwi_text_of("%.31s", header->name);
    gwi_text text = label ? gwi_text_of("%.360s", label->data) : gwi_text_of("%.31s", header->name);
    describe_arguments(header, &text);
    return text;
}

static gwi_text describe_own(const gwi_collective *self) {
    gwi_header shown;
    show_header(self, &shown);
    return describe(&shown, self->label);
}

static size_t pack_digested(const gwi_collective *self, char *target) {
    if (!self->list_digested || !self->header.digest)
        return 0;
    gwi_digested numbers = {0};
    self->list_digested(self, &numbers);
    return gwi_copy(target, &numbers, sizeof numbers);
}

/* `end` is that of the frame which starts with `header`. */
static void describe_digested(const gwi_collective *self, const gwi_header *header, const char *end,
                              gwi_text *text) {
    if (!header->digest) {
        gwi_text_add(text, " in equal parts");
        return;
    }
    gwi_digested numbers;
    memcpy(&numbers, end - sizeof numbers, sizeof numbers);
    const uint64_t shown = GWI_MIN((uint64_t)numbers.count, GWI_MOST_DIGESTED);
    gwi_text_add(text, " %s %s%s", self->digested_are,
                 shown < (uint64_t)numbers.count ? "that start " : "",
                 gwi_text_numbers((int)shown, numbers.first).data);
}

static gw_status report_mismatch(const gwi_collective *self, int rank, const gwi_header *theirs,
                                 size_t bytes) {
    const gwi_text *their_label = theirs->has_label && bytes >= sizeof *theirs + sizeof(gwi_text)
                                      ? (const gwi_text *)((const char *)theirs + bytes) - 1
                                      : NULL;
    gwi_text mine = describe_own(self), other = describe(theirs, their_label);
    const bool is_same_kind = theirs->kind == self->header.kind;
    if (is_same_kind && self->call[0])
        describe_arguments(&self->header, &mine);
    if (is_same_kind && names_a_call(theirs))
        describe_arguments(theirs, &other);
    if (self->list_digested && theirs->digest != self->header.digest && is_same_kind &&
        (!theirs->digest || bytes >= sizeof *theirs + sizeof(gwi_digested))) {
        char own[sizeof(gwi_digested)];
        describe_digested(self, &self->header, own + pack_digested(self, own), &mine);
        describe_digested(self, theirs, (const char *)theirs + bytes, &other);
    }
    const bool alike = strcmp(mine.data, other.data) == 0;
    if (alike && !is_same_kind)
        gwi_text_add(&mine, " and is at its %.31s", self->header.name);
    if (alike)
        gwi_text_add(&other,
                     is_same_kind ? " with other counts or shapes" : " and is elsewhere in it");
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "ranks disagree on collective %" PRIu64
                    ": rank %d calls %s, but rank %d calls %s",
                    self->group->team->sequence, self->group->context->link.rank, mine.data,
                    self->group->members[rank].job_rank, other.data);
}

static gw_status report_absent(const gwi_collective *self) {
    const gw_group *group = self->group;
    gwi_text absent = {0}, doing = {0};
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_peer *peer = &group->team->peers[rank];
        const bool is_missing = group->topology.is_flat ? !peer->has_our_header || !peer->payload
                                                        : rank == group->team->relay.awaited;
        if (rank == group->rank || !is_missing)
            continue;
        const int awaited = group->members[rank].job_rank,
                  culprit = group->topology.is_flat
                                ? awaited
                                : gwi_last_operation_culprit(group->context, awaited);
        gwi_text_list(&absent, "rank %d", culprit);
        gwi_last_operation_describe(group->context, culprit, &doing);
    }
    return GWI_FAIL(GW_ERROR_TIMEOUT,
                    "rank %d waited %g s for %s to reach collective %" PRIu64 ", %s%s",
                    group->context->link.rank, group->context->timeout, absent.data,
                    group->team->sequence, describe_own(self).data, doing.data);
}

static void note_last_operation(const gwi_collective *self, int awaited) {
    const gwi_header *header = &self->header;
    const bool is_inside = self->call[0];
    gwi_last_operation_note(self->group->context, is_inside ? self->call : header->name,
                            sizeof header->name, is_inside ? 0 : header->dtype, header->count,
                            awaited);
}

static void count_until(gwi_collective *self, double now) {
    gwi_waited_add(self->group->context, &self->work.waited, self->uncounted_since, now);
    self->uncounted_since = now;
}

static gw_status keep_waiting(gwi_collective *self) {
    gw_group *group = self->group;
    const double now = self->looked_at = gwi_now();
    /* The first look at a request is no wait: its caller may go on to compute. */
    if (self->uncounted_since == 0 && (self->since != 0 || group->queue.callers))
        self->uncounted_since = now;
    if (self->uncounted_since != 0 && now - self->uncounted_since > COUNT_SECONDS)
        count_until(self, now);
    if (self->since == 0)
        self->since = now;
    if (now - self->since < GWI_WATCH_SECONDS)
        return GW_OK;
    note_last_operation(self, self->work.waited.rank);
    const gw_context *context = group->context;
    /* A leader that is not in a call cannot report a death in its node. */
    if (!group->topology.is_flat &&
        now - self->since > GWI_MIN(context->heartbeat, context->timeout) / 4) {
        const int *node = &group->topology.starts[group->members[group->team->relay.awaited].node];
        for (int rank = node[0]; rank < node[1]; rank++)
            GWI_TRY(gwi_member_contact(group, rank));
    }
    GWI_TRY(gwi_group_check_stall(group, self->since, false));
    gwi_stall_watch(group, self->work.waited.rank, now - self->since, describe_own(self).data);
    return now - self->since < context->timeout ? GW_OK : report_absent(self);
}

/* A caller that is spinning looked a moment ago, and the clock would slow a small collective. */
static void count_wait(gwi_collective *self) {
    gw_context *context = self->group->context;
    const bool spins = self->looked_at - self->since < GWI_BUSY_SECONDS / 2 &&
                       self->group->queue.callers && !context->crowded;
    count_until(self, spins ? self->looked_at : gwi_now());
    gwi_waited_count(context, self->work.waited);
}

/* Writes the header, the payload for `rank` unless that is -1, and what explains a mismatch. */
static size_t write_header(gwi_collective *self, int rank, gwi_header *frame) {
    show_header(self, frame);
    size_t payload =
        self->phases->pack && rank >= 0 ? self->phases->pack(self, rank, frame + 1) : 0;
    payload += pack_digested(self, (char *)(frame + 1) + payload);
    if (self->label)
        payload += gwi_copy((char *)(frame + 1) + payload, self->label, sizeof *self->label);
    return sizeof *frame + payload;
}

static gw_status accept_header(gwi_collective *self, int rank, const gwi_header *theirs,
                               size_t bytes) {
    if (bytes < sizeof *theirs)
        return gwi_member_check_frame(self->group, rank, bytes, sizeof *theirs);
    const size_t name = sizeof theirs->name;
    if (memcmp((const char *)theirs + name, (const char *)&self->header + name,
               sizeof *theirs - name) != 0)
        return report_mismatch(self, rank, theirs, bytes);
    self->group->team->peers[rank].payload = (const char *)(theirs + 1);
    return GW_OK;
}

static bool send_header(gwi_collective *self, int rank) {
    gwi_lane *lane = self->group->members[rank].lane;
    gwi_header *frame = lane->ops->reserve(lane);
    if (frame)
        gwi_member_commit(self->group, rank, write_header(self, rank, frame));
    return frame;
}

static gw_status receive_header(gwi_collective *self, int rank) {
    gwi_lane *lane = self->group->members[rank].lane;
    size_t bytes;
    const gwi_header *theirs = lane->ops->peek(lane, &bytes);
    if (!theirs)
        return GW_OK;
    gwi_count(&self->group->context->bytes_received, bytes);
    return accept_header(self, rank, theirs, bytes);
}

/* How far an exchange of headers is. */
typedef struct {
    bool is_complete, has_done_its_part;
} exchange;

static gw_status exchange_directly(gwi_collective *self, exchange *found) {
    gw_group *group = self->group;
    *found = (exchange){true, true};
    GWI_EACH_PEER (group, rank) {
        gwi_peer *peer = &group->team->peers[rank];
        peer->has_our_header = peer->has_our_header || send_header(self, rank);
        found->has_done_its_part &= peer->has_our_header;
    }
    GWI_EACH_PEER (group, rank) {
        const gwi_peer *peer = &group->team->peers[rank];
        if (!peer->payload)
            GWI_TRY(receive_header(self, rank));
        if (!peer->payload || !peer->has_our_header) {
            GWI_TRY(gwi_member_check(group, rank));
            found->is_complete = false;
            self->work.waited.rank = group->members[rank].job_rank;
        }
    }
    return GW_OK;
}

static gw_status begin_relay(gwi_collective *self) {
    gw_group *group = self->group;
    gwi_relay *relay = &group->team->relay;
    void *room;
    GWI_TRY(gwi_relay_begin(group, relay));
    GWI_TRY(gwi_relay_reserve(group, relay, &room));
    gwi_relay_add(group, relay, GWI_TO_ALL,
                  write_header(self, self->payloads_differ ? -1 : group->rank, room));
    for (int rank = 0; self->payloads_differ && rank < group->size; rank++) {
        GWI_TRY(gwi_relay_reserve(group, relay, &room));
        if (rank != group->rank)
            gwi_relay_add(group, relay, rank, self->phases->pack(self, rank, room));
    }
    return GW_OK;
}

static gw_status exchange_by_relay(gwi_collective *self, exchange *found) {
    gw_group *group = self->group;
    gwi_relay *relay = &group->team->relay;
    GWI_TRY(gwi_relay_poll(group, relay, &found->is_complete));
    found->has_done_its_part = false; /* even a leader's reply may be more than a lane holds */
    self->work.waited.rank =
        group->members[found->is_complete ? relay->latest : relay->awaited].job_rank;
    if (!found->is_complete)
        return GW_OK;
    GWI_EACH_PEER (group, rank) {
        size_t bytes;
        const char *theirs = gwi_relay_record(relay, rank, true, &bytes);
        GWI_TRY(accept_header(self, rank, (const gwi_header *)theirs, bytes));
        if (self->payloads_differ)
            group->team->peers[rank].payload = gwi_relay_record(relay, rank, false, &bytes);
    }
    return GW_OK;
}

static gw_status check_headers(gwi_collective *self, gwi_progress *progress) {
    gw_group *group = self->group;
    exchange found;
    GWI_TRY(group->topology.is_flat ? exchange_directly(self, &found)
                                    : exchange_by_relay(self, &found));
    if (!found.is_complete) {
        *progress = found.has_done_its_part && !self->phases->run ? GWI_POSTED : GWI_WAITING;
        return keep_waiting(self);
    }
    if (self->work.waited.rank == group->context->link.rank)
        self->work.waited.seconds = 0; /* it came last, and has waited only for the relay */
    else if (self->uncounted_since != 0)
        count_wait(self);
    if (self->phases->unpack)
        GWI_TRY(self->phases->unpack(self));
    GWI_EACH_PEER (group, rank) {
        if (group->topology.is_flat)
            gwi_member_consume(group, rank, 0);
        group->team->peers[rank].has_our_header = false;
        group->team->peers[rank].payload = NULL;
    }
    self->state = self->phases->run ? READY : SETTLING;
    self->since = 0;
    return GW_OK;
}

/* A collective is complete only when this rank could exit without harming the others. */
static gw_status settle(gwi_collective *self, gwi_progress *progress) {
    gw_group *group = self->group;
    GWI_EACH_PEER (group, rank) {
        if (gwi_member_is_settled(group, rank))
            continue;
        if (self->since == 0)
            self->since = gwi_now();
        *progress = GWI_POSTED;
        return gwi_member_check_deadline(group, rank, self->since);
    }
    gwi_count(&group->context->collectives, 1);
    *progress = GWI_FINISHED;
    return GW_OK;
}

static gw_status poll_collective(gwi_work *work, gwi_progress *progress) {
    gwi_collective *self = (gwi_collective *)work;
    if (self->state == NEW) {
        /* A rank that gave up may have left its header behind, which must not count. */
        GWI_TRY(gwi_group_check(self->group));
        self->header.sequence = (uint32_t)++self->group->team->sequence;
        self->header.kind = kind_of(self->header.name);
        self->header.has_label = self->label;
        self->state = CHECKING;
        note_last_operation(self, -1);
        if (!self->group->topology.is_flat)
            GWI_TRY(begin_relay(self));
    }
    if (self->state == CHECKING)
        GWI_TRY(check_headers(self, progress));
    if (self->state == READY)
        *progress = GWI_RUNNABLE;
    return self->state == SETTLING ? settle(self, progress) : GW_OK;
}

static gw_status run_collective(gwi_work *work) {
    gwi_collective *self = (gwi_collective *)work;
    GWI_TRY(self->phases->run(self));
    for (gwi_wait wait = {0};;) {
        gwi_progress progress;
        GWI_TRY(settle(self, &progress));
        if (progress == GWI_FINISHED)
            return GW_OK;
        gwi_wait_pause(&wait, self->group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    }
}

static void describe_collective(const gwi_work *work, gwi_text *name, gwi_text *row) {
    const gwi_collective *self = (const gwi_collective *)work;
    gwi_header header = self->header;
    header.kind = kind_of(header.name); /* it may have failed before it began */
    *name = describe(&header, self->label);
    gwi_text_add(row, "group %04x of %d", (unsigned)(self->group->id & 0xffff), self->group->size);
}

void gwi_collective_init(gwi_collective *collective, gw_group *group, const gwi_phases *phases,
                         const char *name, gw_dtype dtype, size_t count) {
    *collective = (gwi_collective){
        .work = {.poll = poll_collective, .run = run_collective, .describe = describe_collective},
        .group = group,
        .phases = phases,
        .header = {.count = count, .root = -1, .dtype = (int16_t)dtype}};
    if (!group->team && gwi_team_create(group) != GW_OK)
        (void)gwi_group_fail(group, GW_ERROR_MEMORY);
    memcpy(collective->header.name, name, strnlen(name, sizeof collective->header.name - 1));
    const char *call = gwi_call_name();
    if (call && strcmp(call, name) != 0)
        memcpy(collective->call, call, strnlen(call, sizeof collective->call - 1));
}

gw_status gwi_collective_submit(gwi_collective *collective, size_t bytes, void *first, void *second,
                                gw_request **request) {
    gw_group *group = collective->group;
    GWI_TRY(gwi_group_status(group));
    return gwi_request_submit(&group->queue, &collective->work, bytes,
                              (gwi_held){{group, first, second}}, request);
}
