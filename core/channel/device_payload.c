#include "core/channel/device_payload.h"

#include "core/base/hash.h"

static gw_status open_group(gwi_cargo *cargo, gw_group *pair, int sender) {
    const int job_ranks[] = {pair->members[0].job_rank, pair->members[1].job_rank};
    GWI_TRY(gwi_group_open_counted(pair->context, gwi_hash_number(pair->id, (uint64_t)sender), 2,
                                   job_ranks, &cargo->group));
    gwi_group_follow(cargo->group, pair);
    return GW_OK;
}

gw_status gwi_cargo_open(gwi_cargo *cargo, gw_group *pair, int sender, const gwi_device *device) {
    if (cargo->device && cargo->device != device)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "this end has %s tensors on GPU %d, and needs another channel for GPU %d",
                        sender == pair->rank ? "sent" : "received", cargo->device->index,
                        device->index);
    if (cargo->group)
        return GW_OK;
    cargo->device = device;
    cargo->sends = sender == pair->rank;
    if (!cargo->has_stream)
        GWI_TRY(device->ops->stream_create(device->index, &cargo->stream));
    cargo->has_stream = true;
    if (!cargo->pinned)
        GWI_TRY(gwi_pinned_take(device, GWI_MOST_IN_LANE, "a channel", &cargo->pinned));
    return open_group(cargo, pair, sender);
}

void gwi_cargo_close(gwi_cargo *cargo) {
    gwi_release(cargo->group);
    if (!cargo->stuck)
        gwi_pinned_give_back(cargo->pinned);
    if (cargo->has_stream)
        cargo->device->ops->stream_destroy(cargo->stream);
}

void gwi_cargo_load(gwi_cargo *cargo, gwi_packer *packer, gwi_event *ready) {
    const gw_message *message = cargo->message = packer->message;
    cargo->part = packer->part;
    cargo->parts = packer->parts;
    cargo->ready = ready;
    cargo->bytes = 0;
    for (int number = 0; number < 2 * message->count; number++) {
        const gwi_message_span piece =
            gwi_message_piece(message, number, cargo->part, cargo->parts);
        cargo->bytes += piece.on_device ? gwi_round_up(piece.bytes, GWI_CACHE_LINE) : 0;
    }
    packer->tail = cargo->pinned->data;
    packer->tail_bytes = gwi_cargo_fits_lane(cargo) ? cargo->bytes : 0;
}

bool gwi_cargo_is_called_for(const gwi_cargo *cargo) {
    gwi_lane *lane = cargo->group->members[!cargo->group->rank].lane;
    size_t bytes;
    return cargo->errand || lane->ops->peek(lane, &bytes);
}

static gw_status run_collective(gwi_collective *collective) {
    gwi_cargo *cargo = (gwi_cargo *)collective;
    return cargo->errand(cargo);
}

static gw_status poll_alone(gwi_work *work, gwi_progress *progress) {
    (void)work;
    *progress = GWI_RUNNABLE;
    return GW_OK;
}

static gw_status run_alone(gwi_work *work) {
    return run_collective((gwi_collective *)work);
}

/* With a `name` the errand is a collective of `group`; without, it only borrows the thread. */
static gw_status send_on_errand(gwi_cargo *cargo, gw_group *group, gwi_errand errand,
                                const char *name, size_t bytes) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_collective};
    if (!cargo->errand) {
        GWI_TRY(gwi_queue_prepare(&group->queue));
        gwi_collective_init(&cargo->work, group, &algorithm, name ? name : "", GW_UINT8, bytes);
        if (!name)
            cargo->work.work = (gwi_work){.poll = poll_alone, .run = run_alone};
        cargo->errand = errand;
        gwi_queue_start(&group->queue, &cargo->work.work);
    }
    const gw_status status = gwi_queue_wait(&group->queue, &cargo->work.work, 0);
    if (status != GW_PENDING)
        cargo->errand = NULL;
    return status;
}

gw_status gwi_cargo_move(gwi_cargo *cargo) {
    if (gwi_cargo_fits_lane(cargo))
        return send_on_errand(cargo, cargo->group, gwi_errand_stage, NULL, 0);
    return send_on_errand(cargo, cargo->group, gwi_errand_carry, "a message's GPU tensors",
                          cargo->bytes);
}

gw_status gwi_cargo_gather(gwi_cargo *cargo, gw_group *gatherers) {
    return send_on_errand(cargo, gatherers, gwi_errand_gather, "gathering slices on a GPU", 0);
}

void gwi_cargo_recall(gwi_cargo *cargo, gw_group *pair) {
    if (cargo->errand) {
        gw_group *group = cargo->work.group;
        (void)gwi_group_fail(group, gwi_group_status(pair));
        (void)gwi_queue_wait(&group->queue, &cargo->work.work, GW_UNTIL_DONE);
        cargo->errand = NULL;
    }
    /* The caller is about to get its memory back. */
    if (!cargo->stuck)
        cargo->stuck = gwi_device_drain(cargo->device, cargo->stream,
                                        gwi_within(pair->context->timeout)) == GW_ERROR_TIMEOUT;
}
