/* A collective that is one operation: the header check, and then the operation. */
#include "core/collective/collective.h"

#include "core/collective/host/host.h"

/* ---- Eager: the data travels behind the header ---- */

static size_t pack_data(gwi_collective *collective, int rank, void *payload) {
    gw_group *group = collective->group;
    const gwi_route route = gwi_op_route(group, &((gwi_call *)collective)->op, rank);
    return gwi_copy_to_frame(&group->members[rank].copier, payload, route.send, route.send_bytes);
}

static bool reduces(const gwi_op *op) {
    return op->kind == GWI_ALL_REDUCE || op->kind == GWI_REDUCE_SCATTER;
}

static gw_status unpack_data(gwi_collective *collective) {
    const gwi_op *op = &((gwi_call *)collective)->op;
    gw_group *group = collective->group;
    gwi_team *team = group->team;
    const gwi_route own = gwi_op_route(group, op, group->rank);
    for (int rank = 0; rank < group->size; rank++)
        team->sources[rank] = rank == group->rank ? own.send : team->peers[rank].payload;
    if (reduces(op)) {
        if (!own.receive_bytes)
            return GW_OK;
        team->targets[0] = own.receive;
        const gwi_reduce_job job = gwi_team_reduce_job(group, op->arithmetic, 1);
        group->context->kernels->reduce(&job, 0, own.receive_bytes / op->operands->element_bytes);
        return GW_OK;
    }
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_route route = gwi_op_route(group, op, rank);
        gwi_copy(route.receive, team->sources[rank], route.receive_bytes);
    }
    return GW_OK;
}

/* ---- Larger data: the header carries only a preamble, for choosing an algorithm ---- */

typedef struct {
    gwi_place place;
    size_t bytes; /* that an all-to-all is going to send */
} preamble;

static gwi_place place_of(const gwi_call *call) {
    return call->storage
               ? gwi_place_of(call->collective.group, call->storage, call->op.operands->data)
               : (gwi_place){0};
}

static size_t pack_preamble(gwi_collective *collective, int rank, void *payload) {
    const gwi_call *call = (gwi_call *)collective;
    preamble mine = {place_of(call), 0};
    if (call->op.kind == GWI_ALL_TO_ALL)
        mine.bytes = gwi_op_route(collective->group, &call->op, rank).send_bytes;
    return gwi_copy(payload, &mine, sizeof mine);
}

static gw_status unpack_preamble(gwi_collective *collective) {
    const gwi_call *call = (gwi_call *)collective;
    const gw_group *group = collective->group;
    gwi_peer *peers = group->team->peers;
    peers[group->rank].place = place_of(call);
    GWI_EACH_PEER (group, rank) {
        const preamble *theirs = (const preamble *)peers[rank].payload;
        peers[rank].place = theirs->place;
        if (call->op.kind != GWI_ALL_TO_ALL)
            continue;
        const size_t expected = gwi_op_route(group, &call->op, rank).receive_bytes,
                     element = call->op.operands->element_bytes;
        if (theirs->bytes != expected)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "ranks disagree on all_to_all counts: rank %d sends %zu elements to "
                            "rank %d, which expects %zu",
                            group->members[rank].job_rank, theirs->bytes / element,
                            group->context->link.rank, expected / element);
    }
    return GW_OK;
}

static gw_status run(gwi_collective *collective) {
    gwi_call *call = (gwi_call *)collective;
    gwi_op *op = &call->op;
    gw_group *group = collective->group;
    bool shared;
    GWI_TRY(gwi_team_map(group, &shared));
    op->shared = shared ? op->operands->data : NULL;
    /* Only two ranks can see that their counts differ. This makes it everyone's error. */
    if (op->kind == GWI_ALL_TO_ALL && op->operands->bounds)
        GWI_TRY(gwi_fence(group));
    GWI_TRY(gwi_ops_begin(group, op->device, call->ready, &(gwi_stream){0}));
    if (call->only_opens)
        return GW_OK;
    gw_status status = gwi_op_run(group, op);
    if (status == GW_OK && op->device)
        status = call->follower ? gwi_ops_hold_back(group, *call->follower)
                                : gwi_ops_completion(group, &collective->work.completion);
    return gwi_ops_end(group, op->device, status);
}

void gwi_call_init(gwi_call *call, gw_group *group, const char *name, gw_dtype dtype, size_t count,
                   const gwi_op *op) {
    gwi_collective_init(&call->collective, group, NULL, name, dtype, count);
    call->op = *op;
    call->storage = NULL;
    call->ready = NULL;
    call->follower = NULL;
    call->only_opens = false;
    call->operands = NULL;
    /* In the name, so that host memory on another rank is a mismatch like any other. */
    char *shown = call->collective.header.name;
    if (op->device)
        strncat(shown, " on a GPU", sizeof call->collective.header.name - 1 - strlen(shown));
    if (op->kind == GWI_BROADCAST)
        call->collective.header.root = op->root;
}

/* A request outlives the caller's label, and its arrays of operands and bounds. */
static gw_status copy_operands(gwi_call *call) {
    gwi_op *op = &call->op;
    const size_t bounds = op->count && op->operands->bounds
                              ? ((size_t)call->collective.group->size + 1) * sizeof(size_t)
                              : 0;
    const gwi_text *label = call->collective.label;
    const size_t bytes = op->count * (sizeof(gwi_operand) + bounds);
    gwi_operand *copies = call->operands =
        gwi_allocate(1, bytes + (label ? sizeof *label : 0), "a collective");
    if (!copies)
        return GW_ERROR_MEMORY;
    if (label)
        call->collective.label = memcpy((char *)copies + bytes, label, sizeof *label);
    for (size_t i = 0; i < op->count; i++) {
        copies[i] = op->operands[i];
        if (bounds)
            copies[i].bounds =
                memcpy((char *)(copies + op->count) + i * bounds, copies[i].bounds, bounds);
    }
    op->operands = copies;
    return GW_OK;
}

static void end(gwi_work *work) {
    gwi_call *call = (gwi_call *)work;
    gwi_event_destroy(call->op.device, &call->ready);
    free(call->operands);
    if (call->op.result)
        call->op.result->reductions--;
}

/* Which thread may run a call depends on the transport. So a group's first is checked twice. */
static gw_status open_device(gwi_call call) {
    call.only_opens = call.collective.work.on_caller = true;
    call.collective.work.end = NULL;
    return gwi_collective_submit(&call.collective, 0, NULL, NULL, NULL);
}

static gw_status prepare(gwi_call *call, gw_stream stream, bool has_request) {
    const gwi_device *device = call->op.device;
    gw_group *group = call->collective.group;
    GWI_TRY(gwi_group_status(group));
    if (device && !group->team->comm)
        GWI_TRY(open_device(*call));
    call->collective.work.on_caller = device && gwi_ops_use_nccl(group);
    if (has_request)
        GWI_TRY(copy_operands(call));
    return device ? gwi_device_mark(device, gwi_device_stream(device, stream), &call->ready)
                  : GW_OK;
}

gw_status gwi_call_submit(gwi_call *call, gw_stream stream, void *first, void *second,
                          gw_request **request) {
    static const gwi_phases eager = {pack_data, unpack_data, NULL},
                            rendezvous = {pack_preamble, unpack_preamble, run};
    gwi_collective *collective = &call->collective;
    const size_t trailer = (collective->header.digest ? sizeof(gwi_digested) : 0) +
                           (collective->label ? sizeof(gwi_text) : 0);
    collective->phases =
        gwi_op_is_eager(collective->group, &call->op, trailer) ? &eager : &rendezvous;
    const gwi_op_kind kind = call->op.kind;
    collective->payloads_differ =
        kind == GWI_ALL_TO_ALL ||
        (collective->phases == &eager && (kind == GWI_REDUCE_SCATTER || kind == GWI_SEND_RECEIVE));
    collective->work.end = request ? end : NULL;
    if (call->op.result)
        call->op.result->reductions++;
    gw_status status = prepare(call, stream, request);
    if (status == GW_OK)
        status = gwi_collective_submit(collective, sizeof *call, first, second, request);
    if (status != GW_OK || !request)
        end(&collective->work);
    return status;
}

gw_status gwi_call_run(gw_group *group, const char *name, const gwi_op *op, gw_stream stream) {
    gwi_call call;
    gwi_call_init(&call, group, name, 0, 0, op);
    return gwi_call_submit(&call, stream, NULL, NULL, NULL);
}

gw_status gwi_call_queue(gw_group *group, const char *name, const gwi_op *op, gwi_stream stream) {
    gwi_call call;
    gwi_call_init(&call, group, name, 0, 0, op);
    call.follower = &stream;
    return gwi_call_submit(&call, stream.handle, NULL, NULL, NULL);
}

gw_status gwi_call_open_device(gw_group *group, const char *name, const gwi_device *device) {
    if (!device || (group->team && group->team->comm))
        return GW_OK;
    return gwi_call_run(group, name, &(gwi_op){.kind = GWI_BROADCAST, .device = device},
                        GW_STREAM_NONE);
}
