/* Opening a communicator, and ending its work. */
#include "core/collective/device/comm.h"

#include "core/base/settings.h"
#include "core/collective/agree.h"
#include "core/collective/host/host.h"

/* An abort gets this long to empty the stream, even if the deadline is shorter. */
static const double LEAST_DRAIN_SECONDS = 5;

typedef struct {
    uint8_t gpu[sizeof((gwi_device_identity){0}).uuid];
    uint8_t setting;
} candidate;

static bool share_a_gpu(const candidate *candidates, int ranks) {
    for (int rank = 1; rank < ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(candidates[rank].gpu, candidates[other].gpu, sizeof candidates->gpu) == 0)
                return true;
    return false;
}

/* Ranks with a GPU each would crawl through the host, so they take that way only if told to. */
static gw_status require_nccl(gw_group *group, bool was_asked_for) {
    const char *version;
    if (gwi_nccl_probe(&version) == GW_OK)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                    "%s, but on rank %d: %s. Set GRADWIRE_NCCL_LIBRARY to its path, or "
                    "GRADWIRE_DEVICE_TRANSPORT=host to go without it, slowly",
                    was_asked_for ? "GRADWIRE_DEVICE_TRANSPORT is nccl"
                                  : "ranks with a GPU each need NCCL",
                    group->context->link.rank, gwi_error_message());
}

static gw_status choose(const gwi_device_comm *comm, candidate *candidates, bool *nccl) {
    gw_group *group = comm->group;
    candidate *mine = &candidates[group->rank];
    int setting;
    GWI_TRY(gwi_setting_device_transport(&setting));
    mine->setting = (uint8_t)setting;
    memcpy(mine->gpu, comm->device->identity.uuid, sizeof mine->gpu);
    GWI_TRY(gwi_exchange_equal(group, candidates, sizeof *candidates));
    const int other = GWI_FIRST_TO_DIFFER(group, candidates, setting);
    if (other)
        return gwi_refuse_difference(
            group, "GRADWIRE_DEVICE_TRANSPORT",
            gwi_device_transport_names[candidates->setting % GWI_DEVICE_TRANSPORTS], other,
            gwi_device_transport_names[candidates[other].setting % GWI_DEVICE_TRANSPORTS]);
    *nccl = setting == GWI_DEVICE_NCCL || (setting == GWI_DEVICE_AUTO && group->size > 1 &&
                                           !share_a_gpu(candidates, group->size));
    if (!*nccl)
        return GW_OK;
    GWI_TRY(require_nccl(group, setting == GWI_DEVICE_NCCL));
    /* Opening cannot be cut short, so none starts unless all can. */
    return gwi_fence(group);
}

static gw_status open_comm(gwi_device_comm *comm) {
    gw_group *group = comm->group;
    const gwi_device *device = comm->device;
    const size_t size = (size_t)group->size;
    GWI_TRY(device->ops->stream_create(device->index, &comm->stream));
    GWI_TRY(device->ops->event_create(device->index, &comm->tail));
    candidate *candidates = gwi_allocate(size, sizeof *candidates, "a group's GPU transport");
    bool nccl = false;
    const gw_status status = candidates ? choose(comm, candidates, &nccl) : GW_ERROR_MEMORY;
    free(candidates);
    GWI_TRY(status);
    gwi_log("GPU %d reaches a group of %d through %s", device->index, group->size,
            nccl ? "NCCL" : "the host");
    return nccl ? gwi_watchdog_open(group, device, comm->stream, &comm->watchdog) : GW_OK;
}

gw_status gwi_comm_drain(gwi_device_comm *comm) {
    gwi_completion completion = {0};
    gw_status status = gwi_ops_completion(comm->group, &completion);
    if (status == GW_OK)
        status = gwi_completion_wait(&completion, GW_UNTIL_DONE);
    gwi_completion_free(&completion);
    return status;
}

static void empty_stream(gwi_device_comm *comm) {
    const double seconds = GWI_MAX(comm->group->context->timeout, LEAST_DRAIN_SECONDS);
    if (comm->stream.handle && !comm->stuck)
        comm->stuck =
            gwi_device_drain(comm->device, comm->stream, gwi_within(seconds)) == GW_ERROR_TIMEOUT;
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

static void destroy(gwi_object *object) {
    gwi_device_comm *comm = (gwi_device_comm *)object;
    /* A step that is only queued still needs its sums. The watchdog bounds the wait. */
    if (comm->watchdog && comm->group->failed)
        gwi_watchdog_abort(comm->watchdog);
    empty_stream(comm);
    const bool closed = !comm->watchdog || gwi_watchdog_close(comm->watchdog);
    if (closed && !comm->stuck) {
        for (int i = 0; i < GWI_SCRATCHES; i++)
            gwi_device_block_free(&comm->scratch[i], comm->device, comm->stream);
        gwi_pinned_give_back(comm->staging[0]);
        gwi_pinned_give_back(comm->staging[1]);
        gwi_stream_destroy(comm->device, comm->stream);
    }
    gwi_event_destroy(comm->device, &comm->tail);
    gwi_block_free(&comm->calls);
    gwi_block_free(&comm->small_operands);
    free(comm);
}

/* Every rank of the group gets here in the same collective. */
static gw_status create(gw_group *group, const gwi_device *device) {
    static const gwi_kind kind = {"device communicator", destroy};
    const size_t size = (size_t)group->size;
    gwi_device_comm *comm = group->team->comm =
        gwi_object_create(&kind, sizeof *comm + 2 * size * sizeof(gwi_iovec));
    if (!comm)
        return GW_ERROR_MEMORY;
    comm->group = group;
    comm->device = device;
    comm->packing = (gwi_iovec *)(comm + 1);
    comm->unpacking = comm->packing + size;
    return gwi_ops_end(group, device, open_comm(comm));
}

gw_status gwi_ops_begin(gw_group *group, const gwi_device *device, gwi_event *ready,
                        gwi_stream *stream) {
    if (!device)
        return GW_OK;
    if (!group->team->comm)
        GWI_TRY(create(group, device));
    gwi_device_comm *comm = group->team->comm;
    if (comm->device != device)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "rank %d gave memory of GPU %d to a group or channel that it has used with "
                        "GPU %d: each GPU needs its own",
                        group->context->link.rank, device->index, comm->device->index);
    *stream = comm->stream;
    return ready ? device->ops->wait(comm->stream, ready) : GW_OK;
}

gw_status gwi_ops_end(gw_group *group, const gwi_device *device, gw_status status) {
    if (!device || status == GW_OK)
        return status;
    gwi_device_comm *comm = group->team->comm;
    (void)gwi_group_fail(group, status);
    if (comm && !comm->aborted) {
        comm->aborted = true;
        if (comm->watchdog)
            gwi_watchdog_abort(comm->watchdog);
        empty_stream(comm);
    }
    return gwi_group_status(group);
}

bool gwi_ops_use_nccl(const gw_group *group) {
    return group->team && group->team->comm && group->team->comm->watchdog;
}

gwi_launch_mark gwi_ops_last_launch(const gw_group *group) {
    return gwi_ops_use_nccl(group) ? gwi_watchdog_mark(group->team->comm->watchdog)
                                   : (gwi_launch_mark){0};
}

static const gwi_device_comm *confirmed(const gw_group *group) {
    if (gwi_ops_use_nccl(group))
        gwi_watchdog_confirm(group->team->comm->watchdog);
    return group->team->comm;
}

gw_status gwi_ops_completion(gw_group *group, gwi_completion *completion) {
    const gwi_device_comm *comm = confirmed(group);
    GWI_TRY(gwi_device_mark(comm->device, comm->stream, &completion->event));
    completion->device = comm->device;
    completion->group = group;
    completion->launch = gwi_ops_last_launch(group);
    return GW_OK;
}

gw_status gwi_ops_hold_back(gw_group *group, gwi_stream stream) {
    const gwi_device_comm *comm = confirmed(group);
    GWI_TRY(comm->device->ops->record(comm->stream, comm->tail));
    return comm->device->ops->wait(stream, comm->tail);
}
