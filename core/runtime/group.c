#include "core/runtime/group.h"

#include "core/base/hash.h"
#include "core/base/settings.h"
#include "core/runtime/cause.h"

/*
 * Frames in shared memory are small enough to stay in cache; on a network they are large enough to
 * hide the system calls. Both shrink as a node grows, to keep staging within the budget.
 */
enum {
    SHARED_FRAME = 128 << 10,
    NETWORK_FRAME = 256 << 10,
    STAGING_BUDGET = 16 << 20,
};

static size_t choose_frame_bytes(const gw_group *group, size_t network_frame) {
    const gwi_topology *topology = &group->topology;
    /* Two lanes to each. One over a network has slots for both directions on this side. */
    const int local = topology->largest_node - 1, remote = GWI_MIN(topology->nodes - 1, 2);
    const size_t slots = (size_t)(local + 2 * remote) * 2 * GWI_LANE_SLOTS;
    size_t bytes = group->shares_memory ? SHARED_FRAME : network_frame;
    while (bytes > GWI_SMALLEST_FRAME && bytes * slots > STAGING_BUDGET)
        bytes /= 2;
    return bytes;
}

static gw_status find_nodes(gw_group *group) {
    gwi_topology *topology = &group->topology;
    gwi_member *members = group->members;
    int *starts = topology->starts = gwi_allocate((size_t)group->size + 1, sizeof(int), "a group");
    if (!starts)
        return GW_ERROR_MEMORY;
    for (int rank = 0; rank < group->size; rank++) {
        if (!rank || !gwi_link_are_neighbours(&group->context->link, members[rank - 1].job_rank,
                                              members[rank].job_rank))
            starts[topology->nodes++] = rank;
        members[rank].node = topology->nodes - 1;
    }
    starts[topology->nodes] = topology->rails = group->size;
    topology->node = members[group->rank].node;
    for (int node = 0; node < topology->nodes; node++) {
        topology->rails = GWI_MIN(topology->rails, gwi_node_size(topology, node));
        topology->largest_node = GWI_MAX(topology->largest_node, gwi_node_size(topology, node));
    }
    topology->is_flat = group->size - topology->rails < GWI_RADIX;
    return GW_OK;
}

gw_status gwi_member_contact(gw_group *group, int rank) {
    gwi_member *member = &group->members[rank];
    if (member->is_contact || !member->lane)
        return GW_OK;
    GWI_TRY(member->lane->ops->prepare ? member->lane->ops->prepare(member->lane) : GW_OK);
    member->is_contact = true;
    return GW_OK;
}

gw_status gwi_group_contact_all(gw_group *group) {
    for (int rank = 0; rank < group->size; rank++)
        GWI_TRY(gwi_member_contact(group, rank));
    return GW_OK;
}

gw_status gwi_member_open_results(gw_group *group, int rank) {
    gwi_member *member = &group->members[rank];
    GWI_TRY(gwi_member_contact(group, rank));
    if (!member->results)
        GWI_TRY(gwi_link_open_lane(&group->context->link, member->job_rank,
                                   gwi_hash(group->id, "results", 7), group->frame_bytes,
                                   &member->results));
    return member->results->ops->prepare ? member->results->ops->prepare(member->results) : GW_OK;
}

/* Those whom the header check needs. A failure spreads through them too. */
static gw_status contact_neighbours(gw_group *group) {
    const gwi_topology *topology = &group->topology;
    for (int rank = 0; rank < group->size; rank++)
        if (topology->is_flat || group->members[rank].node == topology->node)
            GWI_TRY(gwi_member_contact(group, rank));
    if (group->rank != topology->starts[topology->node])
        return GW_OK;
    GWI_EACH_ROUND (topology, reach)
        GWI_EACH_DISTANCE (topology, reach, distance) {
            GWI_TRY(gwi_member_contact(group, gwi_rank_ahead(topology, distance, 0)));
            GWI_TRY(gwi_member_contact(group, gwi_rank_ahead(topology, -distance, 0)));
        }
    return GW_OK;
}

static void destroy(gwi_object *object) {
    gw_group *group = (gw_group *)object;
    gw_context *context = group->context;
    gw_group *parent = group->parent;
    gwi_group_destroy(group);
    gwi_release(parent);
    gwi_release(context);
}

const gwi_kind gwi_group_kind = {"group", destroy};

static gw_status connect_members(gw_group *group, const int *job_ranks, size_t network_frame) {
    gwi_link *link = &group->context->link;
    const size_t size = (size_t)group->size;
    group->members = gwi_allocate(size, sizeof *group->members, "a group");
    if (!group->members)
        return GW_ERROR_MEMORY;
    group->shares_memory = true;
    for (int rank = 0; rank < group->size; rank++) {
        const int job_rank = group->members[rank].job_rank = job_ranks ? job_ranks[rank] : rank;
        if (job_rank == link->rank)
            group->rank = rank;
        group->shares_memory &= gwi_link_shares_memory(link, job_rank);
    }
    GWI_TRY(find_nodes(group));
    group->frame_bytes = choose_frame_bytes(group, network_frame);
    for (int rank = 0; rank < group->size; rank++)
        if (rank != group->rank)
            GWI_TRY(gwi_link_open_lane(link, group->members[rank].job_rank, group->id,
                                       group->frame_bytes, &group->members[rank].lane));
    return contact_neighbours(group);
}

static gw_status open_group(gw_context *context, uint64_t id, int size, const int *job_ranks,
                            size_t network_frame, gw_group **group) {
    gw_group *made = gwi_object_create(&gwi_group_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->context = context;
    made->id = id;
    made->size = size;
    gwi_queue_init(&made->queue, made);
    const gw_status status = connect_members(made, job_ranks, network_frame);
    if (status != GW_OK) {
        gwi_group_destroy(made);
        return status;
    }
    gwi_cause_withdraw(context); /* survivors that go on make new groups */
    if (job_ranks)
        gwi_retain(context);
    else
        made->object.owner = &context->object;
    GWI_SCOPED_LOCK(&context->lock);
    /* Oldest first, so a peer that learns of a failure from a child finds it in the parent too. */
    gw_group **end = &context->groups;
    while (*end)
        end = &(*end)->next;
    *end = made;
    *group = made;
    return GW_OK;
}

gw_status gwi_group_open(gw_context *context, uint64_t id, int size, const int *job_ranks,
                         gw_group **group) {
    return open_group(context, id, size, job_ranks, NETWORK_FRAME, group);
}

gw_status gwi_group_open_pair(gw_context *context, uint64_t id, const int *job_ranks,
                              gw_group **group) {
    return open_group(context, id, 2, job_ranks, GWI_LARGEST_FRAME, group);
}

/*
 * A failure spreads from contact to contact, but only through ranks that are in a call. So the rank
 * that meets it first tells all, unless all meet it alike, or that would take too many connections.
 * So does a rank that leaves, since those who shrink the group must know not to wait for it.
 */
static bool must_tell_all(const gw_group *group, gw_status status) {
    enum { MOST_TOLD = 256 };
    bool is_news = status != GW_ERROR_MISMATCH && status != GW_ERROR_TIMEOUT;
    for (int rank = 0; is_news && rank < group->size; rank++) {
        gwi_lane *lane = group->members[rank].lane;
        const gwi_error *notice = lane ? lane->ops->notice(lane) : NULL;
        is_news = !notice || notice->status == GW_OK;
    }
    return is_news && group->size <= MOST_TOLD;
}

/* Tells peers why nothing more will come from this rank. */
static void hang_up(gw_group *group, const gwi_error *cause, bool tells_all) {
    tells_all |= group->members && must_tell_all(group, cause->status);
    for (int rank = 0; group->members && rank < group->size; rank++) {
        gwi_member *member = &group->members[rank];
        if (!member->lane || member->was_told)
            continue;
        member->was_told = tells_all || member->is_contact ||
                           gwi_link_shares_memory(&group->context->link, member->job_rank);
        if (member->was_told)
            member->lane->ops->hang_up(member->lane, cause);
    }
}

void gwi_group_tell_all(gw_group *group) {
    GWI_SCOPED_LOCK(&group->context->lock);
    hang_up(group, &group->failure, true);
}

void gwi_group_destroy(gw_group *group) {
    gw_context *context = group->context;
    gwi_queue_stop(&group->queue);
    gwi_release(group->team);
    pthread_mutex_lock(&context->lock);
    for (gw_group **link = &context->groups; *link; link = &(*link)->next) {
        if (*link == group) {
            *link = group->next;
            break;
        }
    }
    pthread_mutex_unlock(&context->lock);
    if (!group->failed && !group->closed)
        hang_up(group, &(gwi_error){.status = GW_OK}, false);
    for (int rank = 0; group->members && rank < group->size; rank++) {
        gwi_member *member = &group->members[rank];
        if (member->lane)
            member->lane->ops->close(member->lane);
        if (member->results)
            member->results->ops->close(member->results);
    }
    gwi_release(group->channel_names);
    free(group->topology.starts);
    free(group->members);
    free(group);
}

gw_status gwi_group_status(gw_group *group) {
    if (group->failed)
        return gwi_error_raise(&group->failure);
    return group->closed ? GWI_FAIL(GW_ERROR_STATE, "the group has been closed") : GW_OK;
}

static bool descends_from(const gw_group *group, const gw_group *ancestor) {
    while (group && group != ancestor)
        group = group->parent;
    return group != NULL;
}

gw_status gwi_group_loss_below(gw_group *group) {
    GWI_SCOPED_LOCK(&group->context->lock);
    for (const gw_group *each = group->context->groups; each; each = each->next)
        if (each->failed && each->failure.status == GW_ERROR_PEER && descends_from(each, group))
            return gwi_error_raise(&each->failure);
    return GW_OK;
}

/* Fails `target` and its descendants, or every group if it is null. */
static void fail_groups(gw_context *context, gw_group *target, gw_status status) {
    pthread_mutex_lock(&context->lock);
    const gw_group *origin = target;
    while (target && target->fails_parent)
        target = target->parent;
    for (gw_group *group = context->groups; group; group = group->next) {
        if (group->failed || (target && !descends_from(group, target)))
            continue;
        context->failures++;
        gwi_error_save(&group->failure, status);
        gwi_log("%s: %s", gwi_status_name(status), group->failure.message);
        gwi_cause_note(origin ? origin : group, status);
        hang_up(group, &group->failure, false);
    }
    /* Peers hear first: once our callers see the failure, they may reuse shared buffers. */
    for (gw_group *group = context->groups; group; group = group->next) {
        if (target && !descends_from(group, target))
            continue;
        group->failed = true;
        for (int rank = 0; rank < group->size; rank++)
            if (group->members[rank].lane)
                gwi_eventcount_notify(group->members[rank].lane->eventcount);
    }
    pthread_mutex_unlock(&context->lock);
    gwi_eventcount_notify(gwi_link_eventcount(&context->link));
}

gw_status gwi_group_fail(gw_group *group, gw_status status) {
    /* Every rank will report this, so one rank's own trouble must say whose it is, once. */
    if ((status == GW_ERROR_MEMORY || status == GW_ERROR_SYSTEM) && group->size > 1)
        gwi_error_attribute(GWI_NAMES_RANK, gwi_text_of("rank %d", group->context->link.rank).data);
    fail_groups(group->context, group, status);
    return gwi_error_raise(&group->failure);
}

void gwi_group_abort(gw_context *context, gw_group *group, const char *reason) {
    fail_groups(context, group,
                GWI_FAIL(GW_ERROR_ABORTED, "rank %d aborted: %s", context->link.rank,
                         reason ? reason : "no reason given"));
}

void gwi_group_set_failed_parent(gw_group *group, gw_group *parent) {
    pthread_mutex_lock(&parent->context->lock);
    gw_group *former = group->parent;
    group->parent = gwi_retain(parent);
    pthread_mutex_unlock(&parent->context->lock);
    gwi_release(former);
}

void gwi_group_make_part_of(gw_group *group, gw_group *whole) {
    gwi_group_set_parent(group, whole);
    GWI_SCOPED_LOCK(&group->context->lock);
    group->fails_parent = true;
}

void gwi_group_set_parent(gw_group *group, gw_group *parent) {
    gwi_group_set_failed_parent(group, parent);
    if (parent->failed)
        fail_groups(parent->context, group, gwi_error_raise(&parent->failure));
}
