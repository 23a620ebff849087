/* Choosing, opening and closing a group's comm. */
#include "core/base/settings.h"
#include "core/collective/device/state.h"

/* An abort gets this long to empty the stream, even if the deadline is shorter. */
static const double LEAST_DRAIN_SECONDS = 5;

enum { AUTO, NCCL, HOST, WISHES };
static const char *const wish_names[WISHES] = {"auto", "nccl", "host"};

typedef struct {
    uint8_t card[sizeof((gwi_device_identity){0}).uuid];
    uint8_t wish, has_nccl;
} offer;

static gw_status read_wish(uint8_t *wish) {
    int chosen = AUTO;
    const gw_status status =
        gwi_setting_choice("GRADWIRE_DEVICE_TRANSPORT", wish_names, WISHES, &chosen);
    *wish = (uint8_t)chosen;
    return status;
}

static bool share_a_card(const offer *offers, int ranks) {
    for (int rank = 1; rank < ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(offers[rank].card, offers[other].card, sizeof offers->card) == 0)
                return true;
    return false;
}

/* NCCL is loaded only where it could be used. */
static gw_status choose(const gwi_device_comm *comm, offer *offers, bool *nccl) {
    gw_group *group = comm->group;
    offer *mine = &offers[group->rank];
    GWI_TRY(read_wish(&mine->wish));
    memcpy(mine->card, comm->device->identity.uuid, sizeof mine->card);
    GWI_TRY(gwi_exchange_equal(group, offers, sizeof *offers));
    GWI_EACH_PEER (group, rank) {
        if (offers[rank].wish != mine->wish)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on GRADWIRE_DEVICE_TRANSPORT: rank %d has %s, but rank "
                            "%d has %s",
                            group->context->link.rank, wish_names[mine->wish],
                            group->members[rank].job_rank, wish_names[offers[rank].wish % WISHES]);
    }
    *nccl = mine->wish == NCCL ||
            (mine->wish == AUTO && group->size > 1 && !share_a_card(offers, group->size));
    if (!*nccl)
        return GW_OK;
    const char *version;
    mine->has_nccl = gwi_nccl_probe(&version) == GW_OK;
    if (!mine->has_nccl && mine->wish == NCCL)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "GRADWIRE_DEVICE_TRANSPORT is nccl, but on rank %d: %s",
                        group->context->link.rank, gwi_error_message());
    if (!mine->has_nccl)
        gwi_log("%s", gwi_error_message());
    GWI_TRY(gwi_exchange_equal(group, offers, sizeof *offers));
    for (int rank = 0; rank < group->size; rank++)
        *nccl &= offers[rank].has_nccl != 0;
    return GW_OK;
}

static gw_status open_comm(gwi_device_comm *comm) {
    gw_group *group = comm->group;
    const gwi_device *device = comm->device;
    const size_t size = (size_t)group->size;
    comm->routes = gwi_allocate(size, sizeof *comm->routes, "a group's GPU transport");
    comm->spans = gwi_allocate(2 * size, sizeof *comm->spans, "a group's GPU transport");
    if (!comm->routes || !comm->spans)
        return GW_ERROR_MEMORY;
    GWI_TRY(device->ops->stream_create(device->index, &comm->stream));
    comm->has_stream = true;
    offer *offers = gwi_allocate(size, sizeof *offers, "a group's GPU transport");
    bool nccl = false;
    const gw_status status = offers ? choose(comm, offers, &nccl) : GW_ERROR_MEMORY;
    free(offers);
    GWI_TRY(status);
    gwi_log("GPU %d reaches a group of %d through %s", device->index, group->size,
            nccl ? "NCCL" : "the host");
    return nccl ? gwi_watchdog_open(group, device, comm->stream, &comm->watchdog) : GW_OK;
}

gwi_stream gwi_comm_stream(const gwi_device_comm *comm) {
    return comm->stream;
}

gw_status gwi_comm_drain(gwi_device_comm *comm) {
    if (comm->watchdog)
        return gwi_watchdog_drain(comm->watchdog);
    return gwi_device_drain(comm->device, comm->stream, gwi_group_deadline(comm->group));
}

/* The fence keeps a rank from exiting while NCCL still reads or sends its memory for another. */
gw_status gwi_comm_finish(gwi_device_comm *comm) {
    gw_status status = gwi_comm_drain(comm);
    if (status == GW_OK && comm->watchdog)
        status = gwi_fence(comm->group);
    return gwi_comm_outcome(comm, status);
}

static void empty_stream(gwi_device_comm *comm) {
    const double seconds = GWI_MAX(comm->group->context->timeout, LEAST_DRAIN_SECONDS);
    if (comm->has_stream && !comm->stuck)
        comm->stuck =
            gwi_device_drain(comm->device, comm->stream, gwi_within(seconds)) == GW_ERROR_TIMEOUT;
}

gw_status gwi_comm_outcome(gwi_device_comm *comm, gw_status status) {
    if (status == GW_OK)
        return GW_OK;
    (void)gwi_group_fail(comm->group, status);
    if (!comm->given_up) {
        comm->given_up = true;
        if (comm->watchdog)
            gwi_watchdog_abort(comm->watchdog);
        empty_stream(comm);
    }
    return gwi_group_status(comm->group);
}

gw_status gwi_comm_reserve(gwi_device_comm *comm, int which, size_t bytes, char **memory) {
    gwi_device_block *scratch = &comm->scratch[which];
    /* With slack, since the rows of sparse tensors vary. */
    if (!scratch->data || scratch->bytes < bytes)
        GWI_TRY(gwi_device_block_grow(scratch, comm->device, comm->stream, bytes + bytes / 8 + 1, 0,
                                      "a collective's scratch"));
    *memory = scratch->data;
    return GW_OK;
}

static void free_device_side(gwi_device_comm *comm) {
    const gwi_device_ops *ops = comm->device->ops;
    for (int i = 0; i < GWI_SCRATCHES; i++)
        gwi_device_block_free(&comm->scratch[i], comm->device, comm->stream);
    for (int half = 0; half < 2; half++)
        if (comm->staged[half])
            ops->event_destroy(comm->staged[half]);
    gwi_pinned_give_back(comm->staging);
    ops->stream_destroy(comm->stream);
}

static void destroy(gwi_object *object) {
    gwi_device_comm *comm = (gwi_device_comm *)object;
    /* A step that is only queued still needs its sums. The watchdog bounds the wait. */
    empty_stream(comm);
    const bool closed = !comm->watchdog || gwi_watchdog_close(comm->watchdog);
    if (comm->has_stream && closed && !comm->stuck)
        free_device_side(comm);
    free(comm->routes);
    free(comm->spans);
    free(comm);
}

gw_status gwi_comm_of(gw_group *group, const gwi_device *device, gwi_device_comm **comm) {
    static const gwi_kind kind = {"device communicator", destroy};
    if (!group->comm) {
        gwi_device_comm *made = gwi_object_create(&kind, sizeof *made);
        if (!made)
            return gwi_group_fail(group, GW_ERROR_MEMORY);
        made->group = group;
        made->device = device;
        group->comm = made;
        GWI_TRY(gwi_comm_outcome(made, open_comm(made)));
    }
    if (group->comm->device != device)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "rank %d gave memory of GPU %d to a group or channel that it has used with "
                        "GPU %d: each GPU needs its own",
                        group->context->link.rank, device->index, group->comm->device->index);
    *comm = group->comm;
    return GW_OK;
}
