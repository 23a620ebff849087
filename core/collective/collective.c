#include "core/collective/collective.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(gwi_header) == GWI_CACHE_LINE, "payloads must stay aligned");

enum { NEW, MEETING, SETTLING, READY };

/* Above this, sending everything to everyone costs more than the extra hop saves. */
enum { ONE_HOP_BYTES = 96 << 10 };

bool gwi_fits_header(const gw_group *group, size_t bytes) {
    return bytes <= group->frame_bytes - sizeof(gwi_header) &&
           bytes * (size_t)(group->size - 1) <= ONE_HOP_BYTES;
}

static gwi_text describe(const gwi_header *header) {
    static const char *const reductions[] = {"", "sum", "mean", "min", "max"};
    gwi_text text = {0};
    gwi_text_add(&text, "%.31s", header->name);
    if (header->reduction >= GW_SUM && header->reduction <= GW_MAX)
        gwi_text_add(&text, " (%s)", reductions[header->reduction]);
    if (header->dtype)
        gwi_text_add(&text, " of %" PRIu64 " %s", header->count, gwi_dtype_name(header->dtype));
    if (header->root >= 0)
        gwi_text_add(&text, " from root %d", header->root);
    return text;
}

static size_t shown_bytes(const gwi_collective *self, const gwi_header *header) {
    const size_t shown = (size_t)GWI_MIN(self->group->size, GWI_SHOWN_COUNTS);
    return self->count_of && header->digest ? shown * sizeof(int64_t) : 0;
}

static size_t pack_counts(const gwi_collective *self, char *target) {
    const size_t bytes = shown_bytes(self, &self->header);
    for (size_t at = 0; at < bytes; at += sizeof(int64_t)) {
        const int64_t count = self->count_of(self, (int)(at / sizeof count));
        memcpy(target + at, &count, sizeof count);
    }
    return bytes;
}

static void describe_counts(const gw_group *group, const char *packed, size_t bytes,
                            gwi_text *text) {
    int64_t counts[GWI_SHOWN_COUNTS];
    const int shown = (int)(gwi_copy(counts, packed, bytes) / sizeof *counts);
    if (shown)
        gwi_text_add(text, " with counts %s%s", shown < group->size ? "that start " : "",
                     gwi_text_numbers(shown, counts).data);
    else
        gwi_text_add(text, " in equal parts");
}

static gw_status report_mismatch(const gwi_collective *self, int rank, const gwi_header *theirs,
                                 size_t bytes) {
    gwi_text mine = describe(&self->header), other = describe(theirs);
    const size_t shown = shown_bytes(self, theirs);
    if (self->count_of && theirs->digest != self->header.digest &&
        memcmp(theirs->name, self->header.name, sizeof theirs->name) == 0 &&
        bytes >= sizeof *theirs + shown) {
        char own[GWI_SHOWN_COUNTS * sizeof(int64_t)];
        describe_counts(self->group, own, pack_counts(self, own), &mine);
        describe_counts(self->group, (const char *)theirs + bytes - shown, shown, &other);
    }
    const bool alike = strcmp(mine.data, other.data) == 0;
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "ranks disagree on collective %" PRIu64
                    ": rank %d calls %s, but rank %d calls %s%s",
                    self->header.sequence, self->group->context->link.rank, mine.data,
                    self->group->members[rank].job_rank, other.data,
                    alike ? " with other counts or shapes" : "");
}

static gw_status report_absent(const gwi_collective *self) {
    const gw_group *group = self->group;
    gwi_text absent = {0}, doing = {0};
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_member *member = &group->members[rank];
        if (rank == group->rank || (member->announced && member->payload))
            continue;
        gwi_text_list(&absent, "rank %d", member->job_rank);
        gwi_last_operation_describe(group->context, member->job_rank, &doing);
    }
    return GWI_FAIL(GW_ERROR_TIMEOUT,
                    "rank %d waited %g s for %s to reach collective %" PRIu64 ", %s%s",
                    group->context->link.rank, group->context->timeout, absent.data,
                    self->header.sequence, describe(&self->header).data, doing.data);
}

static void note_last_operation(const gwi_collective *self, int awaited) {
    const gwi_header *header = &self->header;
    gwi_last_operation_note(self->group->context, header->name, sizeof header->name, header->dtype,
                            header->count, awaited);
}

static gw_status keep_waiting(gwi_collective *self) {
    gw_group *group = self->group;
    const double now = self->looked_at = gwi_now();
    /* The first look at a request is no wait: its caller may go on to compute. */
    if (self->waiting_since == 0 && (self->since != 0 || group->queue.callers))
        self->waiting_since = now;
    if (self->since == 0)
        self->since = now;
    if (now - self->since < GWI_WATCH_SECONDS)
        return GW_OK;
    note_last_operation(self, self->laggard);
    GWI_TRY(gwi_group_check_stall(group, self->since, false));
    return now - self->since < group->context->timeout ? GW_OK : report_absent(self);
}

/* A caller that is spinning looked a moment ago, and the clock would slow a small collective. */
static void count_wait(const gwi_collective *self) {
    gw_context *context = self->group->context;
    const bool spins = self->looked_at - self->waiting_since < GWI_BUSY_SECONDS / 2 &&
                       self->group->queue.callers && !context->crowded;
    const double seconds = (spins ? self->looked_at : gwi_now()) - self->waiting_since;
    if (seconds > 0)
        gwi_count(&context->nanoseconds_waited[self->laggard], (size_t)(1e9 * seconds));
}

static bool announce(gwi_collective *self, int rank) {
    gwi_lane *lane = self->group->members[rank].lane;
    gwi_header *frame = lane->ops->reserve(lane);
    if (!frame)
        return false;
    *frame = self->header;
    size_t payload = self->algorithm->pack ? self->algorithm->pack(self, rank, frame + 1) : 0;
    payload += pack_counts(self, (char *)(frame + 1) + payload);
    gwi_member_commit(self->group, rank, sizeof *frame + payload);
    return true;
}

static gw_status listen_to(gwi_collective *self, int rank) {
    gwi_member *member = &self->group->members[rank];
    size_t bytes;
    const gwi_header *theirs = member->lane->ops->peek(member->lane, &bytes);
    if (!theirs)
        return GW_OK;
    if (bytes < sizeof *theirs)
        return gwi_member_check_frame(self->group, rank, bytes, sizeof *theirs);
    if (memcmp(theirs, &self->header, sizeof *theirs) != 0)
        return report_mismatch(self, rank, theirs, bytes);
    member->payload = (const char *)(theirs + 1);
    gwi_count(&self->group->context->bytes_received, bytes);
    return GW_OK;
}

static gw_status meet(gwi_collective *self, gwi_progress *progress) {
    gw_group *group = self->group;
    bool announced = true, complete = true;
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->announced = member->announced || announce(self, rank);
        announced &= member->announced;
    }
    GWI_EACH_PEER (group, rank) {
        const gwi_member *member = &group->members[rank];
        if (!member->payload)
            GWI_TRY(listen_to(self, rank));
        if (!member->payload || !member->announced) {
            GWI_TRY(gwi_member_check(group, rank));
            complete = false;
            self->laggard = member->job_rank;
        }
    }
    if (!complete) {
        *progress = announced && !self->algorithm->run ? GWI_POSTED : GWI_WAITING;
        return keep_waiting(self);
    }
    if (self->waiting_since != 0)
        count_wait(self);
    if (self->algorithm->unpack)
        GWI_TRY(self->algorithm->unpack(self));
    GWI_EACH_PEER (group, rank) {
        gwi_member_consume(group, rank, 0);
        group->members[rank].announced = false;
        group->members[rank].payload = NULL;
    }
    self->stage = self->algorithm->run ? READY : SETTLING;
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
    if (self->stage == NEW) {
        /* A rank that gave up may have left its header behind, which must not count as a meeting.
         */
        GWI_TRY(gwi_group_check(self->group));
        self->header.sequence = ++self->group->sequence;
        self->stage = MEETING;
        note_last_operation(self, -1);
    }
    if (self->stage == MEETING)
        GWI_TRY(meet(self, progress));
    if (self->stage == READY)
        *progress = GWI_RUNNABLE;
    return self->stage == SETTLING ? settle(self, progress) : GW_OK;
}

static gw_status run_collective(gwi_work *work) {
    gwi_collective *self = (gwi_collective *)work;
    GWI_TRY(self->algorithm->run(self));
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
    *name = describe(&self->header);
    gwi_text_add(row, "group %04x of %d", (unsigned)(self->group->id & 0xffff), self->group->size);
}

void gwi_collective_init(gwi_collective *collective, gw_group *group,
                         const gwi_algorithm *algorithm, const char *name, gw_dtype dtype,
                         size_t count) {
    *collective = (gwi_collective){
        .work = {.poll = poll_collective, .run = run_collective, .describe = describe_collective},
        .group = group,
        .algorithm = algorithm,
        .header = {.count = count, .root = -1, .dtype = (int16_t)dtype}};
    memcpy(collective->header.name, name, strnlen(name, sizeof collective->header.name - 1));
}

gw_status gwi_collective_submit(gwi_collective *collective, size_t bytes, void *first, void *second,
                                gw_request **request) {
    gw_group *group = collective->group;
    GWI_TRY(gwi_group_status(group));
    return gwi_request_submit(&group->queue, &collective->work, bytes,
                              (gwi_held){{group, first, second}}, request);
}

gw_status gwi_barrier(gw_group *group, gw_request **request) {
    static const gwi_algorithm header_only = {0};
    gwi_collective barrier;
    gwi_collective_init(&barrier, group, &header_only, "barrier", 0, 0);
    return gwi_collective_submit(&barrier, sizeof barrier, NULL, NULL, request);
}
