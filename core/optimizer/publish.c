/*
 * The collective in which a sharded step updates. Weights in shared memory are written to every
 * rank by the sweep itself. The others go through the lanes, a frame as soon as it is updated.
 */
#include "core/optimizer/plan.h"

#include "core/optimizer/device/state.h"

typedef struct {
    gwi_collective collective;
    gwi_plan *plan;
} publication;

static void set_span(gwi_byte_run *run, const gwi_part *part, size_t first, size_t elements) {
    const size_t element = gwi_dtype_size(part->job.dtype);
    run->data = (char *)part->parameter->weights + first * element;
    run->bytes = elements * element;
}

/* Every rank has a sparse gradient's indices, so only the rows' values travel. */
static bool next_row(gwi_byte_run *run, const gwi_part *part) {
    const size_t width = part->job.width;
    const gwi_interval slice = gwi_shard_of(&part->trained->shards, run->rank);
    const size_t row = run->position ? run->position : gwi_part_rows(part, run->rank).begin;
    if (row == part->rows.count || (size_t)part->rows.indices[row] * width >= slice.end)
        return false;
    set_span(run, part, (size_t)part->rows.indices[row] * width, width);
    run->position = row + 1;
    return true;
}

static bool next_slice(gwi_byte_run *run, const gwi_part *part) {
    const gwi_interval slice = gwi_shard_of(&part->trained->shards, run->rank);
    if (run->position || slice.begin == slice.end)
        return false;
    set_span(run, part, slice.begin, slice.end - slice.begin);
    run->position = 1;
    return true;
}

/* The run's `item` is the part that its span lies in, and `position` is 0 on entering one. */
static bool next_span(gwi_byte_run *run) {
    const gwi_plan *plan = run->source;
    for (; run->item < plan->count; run->item++, run->position = 0) {
        const gwi_part *part = &plan->parts[run->item];
        const bool sparse = part->parameter->gradient_layout == GW_SPARSE;
        if (!part->copies && !part->parameter->local &&
            (sparse ? next_row(run, part) : next_slice(run, part)))
            return true;
    }
    return false;
}

/* How far along the plan's line this rank's run has come. */
static size_t reach(const gwi_plan *plan, const gwi_byte_run *own) {
    const gwi_part *part = &plan->parts[own->item];
    if (part->job.indices)
        return part->start +
               (own->position - (size_t)(part->job.indices - part->rows.indices)) * part->job.width;
    return part->start +
           (size_t)(own->data - (char *)part->job.weights) / gwi_dtype_size(part->job.dtype);
}

static gw_status update_and_send_frame(gwi_plan *plan, gwi_byte_run *own) {
    gw_group *group = plan->group;
    if (!own->left)
        return GW_OK;
    const gwi_byte_run start = *own;
    char *passed;
    for (size_t bytes = gwi_byte_run_frame(own, group); bytes;)
        bytes -= gwi_byte_run_take(own, bytes, &passed);
    gwi_sweep_update(plan, reach(plan, own));
    GWI_EACH_PEER (group, rank) {
        gwi_byte_run frame = start;
        GWI_TRY(gwi_byte_run_send(&frame, group, rank));
    }
    return GW_OK;
}

static gw_status run(gwi_collective *collective) {
    gwi_plan *plan = ((publication *)collective)->plan;
    gw_group *group = plan->group;
    gwi_byte_run *runs = plan->runs;
    size_t longest = 0;
    for (int rank = 0; rank < group->size; rank++) {
        runs[rank] = gwi_byte_run_open(next_span, plan, rank);
        longest = GWI_MAX(longest, runs[rank].left);
    }
    /* Receiving runs a round behind, so that a frame travels while the next is updated. */
    for (size_t round = 0; round <= gwi_divide_up(longest, group->frame_bytes); round++) {
        GWI_TRY(update_and_send_frame(plan, &runs[group->rank]));
        GWI_EACH_PEER (group, rank)
            GWI_TRY(round ? gwi_byte_run_receive(&runs[rank], group, rank) : GW_OK);
    }
    gwi_sweep_update(plan, plan->elements);
    /* Until all are done, others may be reading this rank's buckets and writing its weights. */
    return group->shares_memory ? gwi_fence(group) : GW_OK;
}

static gw_status run_on_device(gwi_collective *collective) {
    const gwi_plan *plan = ((publication *)collective)->plan;
    gw_group *group = plan->group;
    gwi_resident *resident = plan->optimizer->resident;
    const gwi_plan device_side = {.parts = plan->device_parts, .count = plan->device_count};
    for (int rank = 0; rank < group->size; rank++)
        plan->runs[rank] = gwi_byte_run_open(next_span, &device_side, rank);
    gwi_device_comm *comm;
    GWI_TRY(gwi_comm_of(group, resident->device, &comm));
    GWI_TRY(gwi_device_order(resident->device, plan->stream, gwi_comm_stream(comm)));
    GWI_TRY(gwi_runs_all_gather(comm, group, resident->device, plan->runs, &resident->publishing));
    return gwi_comm_finish(comm);
}

static gw_status submit(gwi_plan *plan, const gwi_algorithm *algorithm, const char *name) {
    publication self = {.plan = plan};
    gwi_collective_init(&self.collective, plan->group, algorithm, name, 0, 0);
    return gwi_collective_submit(&self.collective, sizeof self, NULL, NULL, NULL);
}

gw_status gwi_update_and_publish(gwi_plan *plan) {
    static const gwi_algorithm algorithm = {NULL, NULL, run};
    return submit(plan, &algorithm, "optimizer_publish");
}

gw_status gwi_device_publish(gwi_plan *plan) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_on_device};
    return submit(plan, &algorithm, "optimizer_publish on a GPU");
}
