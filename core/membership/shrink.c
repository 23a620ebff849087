/*
 * Survivors agree on who they are, though more may die meanwhile and none is special. In rounds,
 * each sends the others its view of every member and merges theirs. A rank that hears only its own
 * view back has decided. It says so in a last round, and whoever hears that adopts its view.
 */
#include "core/base/hash.h"
#include "core/base/settings.h"
#include "core/collective/collective.h"
#include "core/membership/membership.h"

enum { SEND = 1, HEAR = 2, SETTLE = 4 };

typedef struct {
    gw_group *old, *group; /* the second has the same members, and new lanes */
    /* A gwi_liveness for each member. `said` travels, and one more byte tells if it is final. */
    uint8_t *view, *said;
    uint8_t *duties, *has_decided; /* by member */
    bool decided, unanimous;
    const gwi_member *dissenter; /* who has decided otherwise, having given up on this rank */
} census;

static bool is_last_round(const census *self) {
    return self->said[self->group->size];
}

static void absorb(census *self, int rank, const uint8_t *theirs) {
    const size_t size = (size_t)self->group->size;
    self->has_decided[rank] = theirs[size];
    const bool agrees = memcmp(theirs, self->said, size) == 0;
    self->unanimous &= agrees;
    if (is_last_round(self) && theirs[size] && !agrees)
        self->dissenter = &self->group->members[rank];
    for (size_t i = 0; i < size && !self->decided; i++)
        self->view[i] = theirs[size] ? theirs[i] : GWI_MAX(self->view[i], theirs[i]);
    self->decided |= theirs[size];
}

static gw_status converse(census *self, int rank) {
    gw_group *group = self->group;
    gwi_lane *lane = group->members[rank].lane;
    uint8_t *duties = &self->duties[rank];
    const size_t bytes = (size_t)group->size + 1;
    void *out = *duties & SEND ? lane->ops->reserve(lane) : NULL;
    if (out) {
        gwi_member_commit(group, rank, gwi_copy(out, self->said, bytes));
        *duties &= ~SEND;
    }
    size_t arrived;
    for (const void *in; *duties & HEAR && (in = lane->ops->peek(lane, &arrived));) {
        GWI_TRY(gwi_member_check_frame(group, rank, arrived, bytes));
        absorb(self, rank, in);
        gwi_member_consume(group, rank, bytes);
        if (!is_last_round(self) || self->has_decided[rank])
            *duties &= ~HEAR;
    }
    if (*duties == SETTLE && gwi_member_is_settled(group, rank))
        *duties = 0;
    return GW_OK;
}

static gw_status drop_if_gone(census *self, int rank, bool is_late) {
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
    self->duties[rank] = 0;
    return GW_OK;
}

static gw_status hold_round(census *self, double patience) {
    gw_group *group = self->group;
    memcpy(self->said, self->view, (size_t)group->size);
    self->said[group->size] = self->decided;
    self->unanimous = true;
    GWI_EACH_PEER (group, rank) {
        const int duties =
            SEND | (self->has_decided[rank] ? 0 : HEAR) | (self->decided ? SETTLE : 0);
        self->duties[rank] = self->said[rank] == GWI_ALIVE ? (uint8_t)duties : 0;
    }
    const double until = gwi_now() + patience;
    for (gwi_wait wait = {0};;) {
        const bool is_late = gwi_now() > until;
        bool busy = false;
        GWI_EACH_PEER (group, rank) {
            GWI_TRY(converse(self, rank));
            if (self->duties[rank])
                GWI_TRY(drop_if_gone(self, rank, is_late));
            busy |= self->duties[rank] != 0;
        }
        if (!busy)
            return GW_OK;
        gwi_wait_pause(&wait, group->context, GWI_SPIN_BACKGROUND, GWI_WATCH_SECONDS);
    }
}

/* Silent ranks may be forming a group of their own. Of two such sides, at most one passes this. */
static gw_status check_majority(const census *self) {
    const gw_group *group = self->group;
    if (self->dissenter)
        return GWI_FAIL(GW_ERROR_PEER,
                        "rank %d is not among a majority of survivors: rank %d has given up on it",
                        group->context->link.rank, self->dissenter->job_rank);
    gwi_text silent = {0};
    int lead = 0, first = -1;
    for (int rank = group->size - 1; rank >= 0; rank--) {
        lead += (self->view[rank] == GWI_ALIVE) - (self->view[rank] == GWI_UNRESPONSIVE);
        first = self->view[rank] == GWI_ENDED ? first : rank;
    }
    if (lead > 0 || (lead == 0 && self->view[first] == GWI_ALIVE))
        return GW_OK;
    for (int rank = 0; rank < group->size; rank++)
        if (self->view[rank] == GWI_UNRESPONSIVE)
            gwi_text_list(&silent, "rank %d", group->members[rank].job_rank);
    return GWI_FAIL(GW_ERROR_PEER,
                    "rank %d is not among a majority of survivors: %s did not answer, and may be "
                    "going on without it",
                    group->context->link.rank, silent.data);
}

static gw_status open_survivors(const census *self, gw_group **survivors) {
    const gw_group *group = self->group;
    int *job_ranks = gwi_allocate((size_t)group->size, sizeof *job_ranks, "a group");
    if (!job_ranks)
        return GW_ERROR_MEMORY;
    int size = 0;
    for (int rank = 0; rank < group->size; rank++)
        if (self->view[rank] == GWI_ALIVE)
            job_ranks[size++] = group->members[rank].job_rank;
    gwi_log("rank %d counts %d survivors of %d", group->context->link.rank, size, group->size);
    /* Ranks that cannot hear each other may decide differently. Their lanes then never meet. */
    const uint64_t id = gwi_hash(group->id, job_ranks, (size_t)size * sizeof *job_ranks);
    const gw_status status = gwi_group_open(group->context, id, size, job_ranks, survivors);
    free(job_ranks);
    return status;
}

static gw_status take_census(census *self, gw_group **survivors) {
    /* After the first round, a rank may be waiting for one that came a whole timeout later. */
    const double timeout = self->group->context->timeout;
    for (int round = 0; !self->decided; round++) {
        GWI_TRY(hold_round(self, round ? 2 * timeout : timeout));
        self->decided |= self->unanimous;
    }
    /* The last round then also shows that the new group is open everywhere, and can be aborted. */
    GWI_TRY(open_survivors(self, survivors));
    return hold_round(self, 2 * timeout);
}

static gw_status finish_at_once(gwi_work *work, gwi_progress *progress) {
    (void)work;
    *progress = GWI_FINISHED;
    return GW_OK;
}

/* Frees ranks that still wait in the group, and waits until this one touches no peer's memory. */
static void retire(gw_group *group) {
    gw_status cause = gwi_group_check(group);
    const gwi_text lost = gwi_group_lost(group, -1);
    const int rank = group->context->link.rank;
    if (cause == GW_OK && lost.data[0])
        cause =
            GWI_FAIL(GW_ERROR_PEER, "rank %d shrank the group, having lost %s", rank, lost.data);
    else if (cause == GW_OK)
        cause = GWI_FAIL(GW_ERROR_ABORTED, "rank %d shrank the group", rank);
    (void)gwi_group_fail(group, cause);
    gwi_work last = {.poll = finish_at_once};
    (void)gwi_request_submit(&group->queue, &last, sizeof last, (gwi_held){0}, NULL);
}

static gw_status open_census(census *self) {
    gw_group *old = self->old;
    const size_t size = (size_t)old->size;
    int *job_ranks = gwi_allocate(size, sizeof *job_ranks, "shrinking a group");
    self->view = gwi_allocate(4, size + 1, "shrinking a group");
    gw_status status = GW_ERROR_MEMORY;
    if (job_ranks && self->view) {
        self->duties = self->view + size;
        self->has_decided = self->duties + size;
        self->said = self->has_decided + size;
        for (size_t rank = 0; rank < size; rank++)
            job_ranks[rank] = old->members[rank].job_rank;
        const uint64_t id = gwi_hash_number(gwi_hash(old->id, "shrink", 6), old->shrinks);
        status = gwi_group_open(old->context, id, old->size, job_ranks, &self->group);
    }
    free(job_ranks);
    return status;
}

gw_status gwi_group_shrink(gw_group *group, gw_group **survivors) {
    if (group->closed)
        return gwi_group_status(group);
    retire(group);
    census self = {.old = group};
    gw_group *made = NULL;
    gw_status status = open_census(&self);
    if (status == GW_OK) {
        group->shrinks++;
        gwi_group_set_failed_parent(self.group, group);
        status = take_census(&self, &made);
        status = status == GW_OK ? check_majority(&self) : gwi_group_fail(self.group, status);
    }
    if (status == GW_OK)
        *survivors = made;
    else
        gwi_release(made);
    gwi_release(self.group);
    free(self.view);
    return status;
}
