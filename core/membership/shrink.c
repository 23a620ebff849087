/*
 * Survivors agree on who they are by flooding consensus, which needs no leader, since any of them
 * may die meanwhile. In rounds, each sends the others its view of every member and merges theirs. A
 * rank that receives only its own view has decided. It announces that in a last round, and whoever
 * receives the announcement adopts its view.
 */
#include "core/base/hash.h"
#include "core/base/settings.h"
#include "core/collective/op.h"
#include "core/membership/membership.h"
#include "core/runtime/request.h"

/* What a round still has to do with a peer. FLUSH waits until what was sent is sure to arrive. */
enum { SEND = 1, RECEIVE = 2, FLUSH = 4 };

typedef struct {
    gw_group *old, *group; /* the second has the same members, and new lanes */
    uint8_t *view;         /* a gwi_liveness for each member */
    uint8_t *message;      /* the view as this round began, and a byte for whether it is final */
    uint8_t *pending, *has_decided; /* by member */
    bool decided, unanimous;
    const gwi_member *dissenter; /* a peer that has decided otherwise, without this rank */
} consensus;

static bool is_last_round(const consensus *self) {
    return self->message[self->group->size];
}

static void merge_view(consensus *self, int rank, const uint8_t *theirs) {
    const size_t size = (size_t)self->group->size;
    const bool is_final = theirs[size], agrees = memcmp(theirs, self->message, size) == 0;
    self->has_decided[rank] = is_final;
    self->unanimous &= agrees;
    if (is_last_round(self) && is_final && !agrees)
        self->dissenter = &self->group->members[rank];
    for (size_t i = 0; i < size && !self->decided; i++)
        self->view[i] = is_final ? theirs[i] : GWI_MAX(self->view[i], theirs[i]);
    self->decided |= is_final;
}

/* Does what it can without blocking. */
static gw_status exchange_views(consensus *self, int rank) {
    gw_group *group = self->group;
    gwi_lane *lane = group->members[rank].lane;
    uint8_t *pending = &self->pending[rank];
    const size_t bytes = (size_t)group->size + 1;
    void *out = *pending & SEND ? lane->ops->reserve(lane) : NULL;
    if (out) {
        gwi_member_commit(group, rank, gwi_copy(out, self->message, bytes));
        *pending &= ~SEND;
    }
    size_t arrived;
    for (const void *in; *pending & RECEIVE && (in = lane->ops->peek(lane, &arrived));) {
        GWI_TRY(gwi_member_check_frame(group, rank, arrived, bytes));
        merge_view(self, rank, in);
        gwi_member_consume(group, rank, bytes);
        if (!is_last_round(self) || self->has_decided[rank])
            *pending &= ~RECEIVE;
    }
    if (*pending == FLUSH && gwi_member_is_settled(group, rank))
        *pending = 0;
    return GW_OK;
}

static gw_status drop_if_gone(consensus *self, int rank, bool is_late) {
    gw_group *group = self->group;
    const bool has_left = gwi_member_has_left(self->old, rank);
    if (gwi_member_check(group, rank) == GW_OK && !has_left && !is_late)
        return GW_OK;
    GWI_TRY(gwi_group_check(group));
    const gwi_liveness seen =
        gwi_link_liveness(&group->context->link, group->members[rank].job_rank);
    if (is_last_round(self) && !self->has_decided[rank] && gwi_member_has_left(group, rank))
        self->dissenter = &group->members[rank];
    /* A loss in the last round stays in the new group, but no longer counts toward a majority. */
    if (!self->decided || is_last_round(self))
        self->view[rank] =
            GWI_MAX(self->view[rank], has_left || seen == GWI_ENDED ? GWI_ENDED : GWI_UNRESPONSIVE);
    self->unanimous = false;
    self->pending[rank] = 0;
    return GW_OK;
}

static gw_status run_round(consensus *self, double timeout) {
    gw_group *group = self->group;
    memcpy(self->message, self->view, (size_t)group->size);
    self->message[group->size] = self->decided;
    self->unanimous = true;
    GWI_EACH_PEER (group, rank) {
        const int todo =
            SEND | (self->has_decided[rank] ? 0 : RECEIVE) | (self->decided ? FLUSH : 0);
        self->pending[rank] = self->view[rank] == GWI_ALIVE ? (uint8_t)todo : 0;
    }
    const double until = gwi_now() + timeout;
    for (gwi_wait wait = {0};;) {
        const bool is_late = gwi_now() > until;
        bool busy = false;
        GWI_EACH_PEER (group, rank) {
            GWI_TRY(exchange_views(self, rank));
            if (self->pending[rank])
                GWI_TRY(drop_if_gone(self, rank, is_late));
            busy |= self->pending[rank] != 0;
        }
        /* An interrupt may have come in the pause before the last message. */
        if (!busy)
            return gwi_group_status(group);
        gwi_wait_pause(&wait, group, GWI_SPIN_BACKGROUND, GWI_WATCH_SECONDS);
    }
}

/* Silent ranks may be forming a group of their own. Of two such sides, at most one passes this. */
static gw_status check_majority(const consensus *self) {
    const gw_group *group = self->group;
    if (self->dissenter)
        return GWI_FAIL(GW_ERROR_PEER,
                        "rank %d is not among a majority of survivors: rank %d has given up on it",
                        group->context->link.rank, self->dissenter->job_rank);
    gwi_text silent = {0};
    int lead = 0, first = -1; /* the first rank that may still be running breaks a tie */
    for (int rank = 0; rank < group->size; rank++) {
        lead += (self->view[rank] == GWI_ALIVE) - (self->view[rank] == GWI_UNRESPONSIVE);
        if (first < 0 && self->view[rank] != GWI_ENDED)
            first = rank;
        if (self->view[rank] == GWI_UNRESPONSIVE)
            gwi_text_list(&silent, "rank %d", group->members[rank].job_rank);
    }
    if (lead > 0 || (lead == 0 && self->view[first] == GWI_ALIVE))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_PEER,
                    "rank %d is not among a majority of survivors: %s did not answer, and may be "
                    "going on without it",
                    group->context->link.rank, silent.data);
}

/* Opens a group of the members that are alive in `view`. */
static gw_status open_view(const gw_group *old, const uint8_t *view, uint64_t seed,
                           gw_group **group) {
    GWI_SCOPED_FREE int *job_ranks =
        gwi_allocate((size_t)old->size, sizeof *job_ranks, "shrinking a group");
    if (!job_ranks)
        return GW_ERROR_MEMORY;
    int size = 0;
    for (int rank = 0; rank < old->size; rank++)
        if (view[rank] == GWI_ALIVE)
            job_ranks[size++] = old->members[rank].job_rank;
    /* The id depends on the members, so ranks that decided differently can exchange no data. */
    const uint64_t id = gwi_hash(seed, job_ranks, (size_t)size * sizeof *job_ranks);
    return gwi_group_open(old->context, id, size, job_ranks, group);
}

static gw_status agree_on_survivors(consensus *self, gw_group **survivors) {
    GWI_TRY(gwi_group_contact_all(self->group));
    /* After the first round, a rank may be waiting for one that came a whole timeout later. */
    const gw_context *context = self->group->context;
    for (int round = 0; !self->decided; round++) {
        GWI_TRY(run_round(self, round ? 2 * context->timeout : context->timeout));
        self->decided |= self->unanimous;
    }
    /* The last round then also shows that the new group is open everywhere, and can be aborted. */
    GWI_TRY(open_view(self->old, self->view, self->group->id, survivors));
    gwi_log("rank %d counts %d survivors of %d", context->link.rank, (*survivors)->size,
            self->old->size);
    return run_round(self, 2 * context->timeout);
}

/* Frees ranks that still wait in the group, and waits until this one touches no peer's memory. */
static void fail_and_drain(gw_group *group) {
    gw_status cause = gwi_group_check(group);
    const gwi_text lost = gwi_group_lost(group, -1);
    const int rank = group->context->link.rank;
    if (cause == GW_OK && lost.data[0])
        cause =
            GWI_FAIL(GW_ERROR_PEER, "rank %d shrank the group, having lost %s", rank, lost.data);
    else if (cause == GW_OK && (cause = gwi_group_loss_below(group)) == GW_OK)
        cause = GWI_FAIL(GW_ERROR_ABORTED, "rank %d shrank the group", rank);
    (void)gwi_group_fail(group, cause);
    gwi_group_tell_all(group);
    /* It ends after all earlier work. It needs no functions: a failed group's queue calls none. */
    gwi_work last = {0};
    (void)gwi_request_submit(&group->queue, &last, sizeof last, (gwi_held){0}, NULL);
}

gw_status gwi_group_shrink(gw_group *group, gw_group **survivors) {
    if (group->closed)
        return gwi_group_status(group);
    fail_and_drain(group);
    const size_t size = (size_t)group->size;
    GWI_SCOPED_FREE uint8_t *arrays = gwi_allocate(4, size + 1, "shrinking a group");
    if (!arrays)
        return GW_ERROR_MEMORY;
    consensus self = {.old = group,
                      .view = arrays, /* zero is GWI_ALIVE */
                      .pending = arrays + size,
                      .has_decided = arrays + 2 * size,
                      .message = arrays + 3 * size};
    gw_group *made = NULL;
    const uint64_t seed = gwi_hash_number(gwi_hash(group->id, "shrink", 6), group->shrinks);
    GWI_TRY(open_view(group, self.view, seed, &self.group));
    group->shrinks++;
    gwi_group_set_failed_parent(self.group, group);
    gw_status status = agree_on_survivors(&self, &made);
    status = status == GW_OK ? check_majority(&self) : gwi_group_fail(self.group, status);
    gwi_release(self.group);
    return GWI_KEEP_IF_OK(status, made, survivors);
}
