/* Choosing, opening and closing a group's carrier. */
#include "core/base/settings.h"
#include "core/carrier/state.h"

/* An abort gets this long to empty the flow, even if the deadline is shorter. */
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
static gw_status choose(const gwi_carrier *carrier, offer *offers, bool *nccl) {
    gw_group *group = carrier->group;
    offer *mine = &offers[group->rank];
    GWI_TRY(read_wish(&mine->wish));
    memcpy(mine->card, carrier->device->identity.uuid, sizeof mine->card);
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

static gw_status open_carrier(gwi_carrier *carrier) {
    gw_group *group = carrier->group;
    const gwi_device *device = carrier->device;
    const size_t size = (size_t)group->size;
    carrier->routes = gwi_allocate(size, sizeof *carrier->routes, "a group's GPU transport");
    carrier->spans = gwi_allocate(2 * size, sizeof *carrier->spans, "a group's GPU transport");
    if (!carrier->routes || !carrier->spans)
        return GW_ERROR_MEMORY;
    GWI_TRY(device->ops->stream_create(device->index, &carrier->flow));
    carrier->has_flow = true;
    offer *offers = gwi_allocate(size, sizeof *offers, "a group's GPU transport");
    bool nccl = false;
    const gw_status status = offers ? choose(carrier, offers, &nccl) : GW_ERROR_MEMORY;
    free(offers);
    GWI_TRY(status);
    gwi_log("GPU %d reaches a group of %d through %s", device->index, group->size,
            nccl ? "NCCL" : "the host");
    return nccl ? gwi_guard_open(group, device, carrier->flow, &carrier->guard) : GW_OK;
}

gw_status gwi_carrier_of(gw_group *group, const gwi_device *device, gwi_carrier **carrier) {
    if (!group->carrier) {
        gwi_carrier *made = gwi_allocate(1, sizeof *made, "a group's GPU transport");
        if (!made)
            return gwi_group_fail(group, GW_ERROR_MEMORY);
        *made = (gwi_carrier){.group = group, .device = device};
        group->carrier = made;
        GWI_TRY(gwi_carrier_outcome(made, open_carrier(made)));
    }
    if (group->carrier->device != device)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "rank %d gave memory of GPU %d to a group or channel that it has used with "
                        "GPU %d: each GPU needs its own",
                        group->context->link.rank, device->index, group->carrier->device->index);
    *carrier = group->carrier;
    return GW_OK;
}

gwi_flow gwi_carrier_flow(const gwi_carrier *carrier) {
    return carrier->flow;
}

gw_status gwi_carrier_drain(gwi_carrier *carrier) {
    if (carrier->guard)
        return gwi_guard_drain(carrier->guard);
    return gwi_device_drain(carrier->device, carrier->flow, carrier->group,
                            carrier->group->context->timeout);
}

/* The fence keeps a rank from exiting while NCCL still reads or sends its memory for another. */
gw_status gwi_carrier_finish(gwi_carrier *carrier) {
    gw_status status = gwi_carrier_drain(carrier);
    if (status == GW_OK && carrier->guard)
        status = gwi_fence(carrier->group);
    return gwi_carrier_outcome(carrier, status);
}

static void empty_flow(gwi_carrier *carrier) {
    const double seconds = GWI_MAX(carrier->group->context->timeout, LEAST_DRAIN_SECONDS);
    if (carrier->has_flow && !carrier->stuck)
        carrier->stuck =
            gwi_device_drain(carrier->device, carrier->flow, NULL, seconds) == GW_ERROR_TIMEOUT;
}

gw_status gwi_carrier_outcome(gwi_carrier *carrier, gw_status status) {
    if (status == GW_OK)
        return GW_OK;
    (void)gwi_group_fail(carrier->group, status);
    if (!carrier->given_up) {
        carrier->given_up = true;
        if (carrier->guard)
            gwi_guard_abort(carrier->guard);
        empty_flow(carrier);
    }
    return gwi_group_status(carrier->group);
}

gw_status gwi_carrier_reserve(gwi_carrier *carrier, int which, size_t bytes, char **memory) {
    gwi_device_block *scratch = &carrier->scratch[which];
    /* With slack, since the rows of sparse tensors vary. */
    if (!scratch->data || scratch->bytes < bytes)
        GWI_TRY(gwi_device_block_grow(scratch, carrier->device, carrier->flow,
                                      bytes + bytes / 8 + 1, 0, "a collective's scratch"));
    *memory = scratch->data;
    return GW_OK;
}

static void free_device_side(gwi_carrier *carrier) {
    const gwi_device_ops *ops = carrier->device->ops;
    for (int i = 0; i < GWI_SCRATCHES; i++)
        gwi_device_block_free(&carrier->scratch[i], carrier->device, carrier->flow);
    for (int half = 0; half < 2; half++)
        if (carrier->staged[half])
            ops->event_destroy(carrier->staged[half]);
    gwi_pinned_give_back(carrier->staging);
    ops->stream_destroy(carrier->flow);
}

void gwi_carrier_destroy(gwi_carrier *carrier) {
    if (!carrier)
        return;
    /* A step that is only queued still needs its sums. The guard bounds the wait. */
    empty_flow(carrier);
    const bool closed = !carrier->guard || gwi_guard_close(carrier->guard);
    if (carrier->has_flow && closed && !carrier->stuck)
        free_device_side(carrier);
    free(carrier->routes);
    free(carrier->spans);
    free(carrier);
}
