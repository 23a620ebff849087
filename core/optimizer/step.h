/* What the phases of a step, in step.c, share with the back ends that carry them out. */
#pragma once

#include "core/optimizer/agree.h"

/* This rank's shard of one parameter: `count` rows of `job.width` elements, which is 1 if flat. */
typedef struct {
    gwi_update_job job;
    gwi_parameter *parameter;
    gwi_trained *trained;
    int32_t index; /* in the list */
    size_t count;
    gwi_rows rows; /* of the whole sparse gradient, without repeats */

    /* On the host. */
    size_t start;                   /* with all parts laid end to end, in elements */
    const gwi_row_sum_job *addends; /* of a table's gradient that has not been written out */
    gwi_fused_source source;
    gwi_fused_sink sink;
    atomic_bool non_finite;
    bool needs_rounding; /* its gradient is an accumulator's float32 sum, for 16-bit weights */

    bool downloads_gradient; /* if offloaded: it comes down with the weights */
} gwi_part;

typedef struct {
    gwi_part *parts;
    size_t count;
    bool has_shards; /* which all ranks need once they are updated */
} gwi_parts;

typedef struct {
    gw_optimizer *optimizer;
    gw_group *group;
    gw_stream callers_stream;
    gwi_parts host, device; /* by where their weights are */
    gwi_norm_exchange norm;
    bool has_single_copy; /* of any part's weights */

    size_t elements, task_elements, tasks, tasks_done; /* the host's parts, divided among threads */

    gwi_stream stream;
    bool has_entered; /* that stream */
} gwi_step;

/*
 * Call before updating a part's rows on the host. In its first step, this moves their state to the
 * thread's NUMA node, in case a load has put it elsewhere. Untouched state will come there anyway.
 */
void gwi_part_fetch_state(const gw_optimizer *optimizer, const gwi_part *part, size_t begin,
                          size_t end);

/* A back end's share of each phase. Any but `refresh` may be null. */
typedef struct {
    /* Merges sparse rows, and makes all the room that the step takes. It changes no result. */
    gw_status (*plan)(gwi_step *step);
    /* Once all ranks have agreed, if they do so first. Collective. */
    gw_status (*connect)(gwi_step *step);
    /* Adds to the step's `norm`. A device does so in `collect`, once the host has measured too. */
    gw_status (*measure)(gwi_step *step), (*collect)(gwi_step *step);
    /* Takes over the host's decision, or reaches one if `device_decides`. */
    gw_status (*decide)(gwi_step *step);
    /* Updates its parts; the host also gathers the others' shards. A failure fails the group. */
    gw_status (*update)(gwi_step *step);
    /* Ends every step. Takes its status so far, and returns the final one. */
    gw_status (*finish)(gwi_step *step, gw_status status);
    /* Outside a step: runs a part whose formula is GWI_REFRESH, and waits for it. */
    gw_status (*refresh)(gw_optimizer *optimizer, const gwi_part *part);
} gwi_backend;

/* Weights and state on the host; both on a device; weights on a device and state on the host. */
extern const gwi_backend gwi_host_backend, gwi_device_backend, gwi_offload_backend;

/* For weights on `device`, or with null on the host. */
static inline const gwi_backend *gwi_backend_for(const gw_optimizer *optimizer,
                                                 const gwi_device *device) {
    if (!device)
        return &gwi_host_backend;
    return optimizer->options.offload ? &gwi_offload_backend : &gwi_device_backend;
}

static inline bool gwi_has_other_stages(const gw_optimizer *optimizer) {
    return optimizer->options.stages && optimizer->options.stages->size > 1;
}

/* Whether the ranks compare their plans before they measure. All of them answer alike. */
static inline bool gwi_agrees_first(const gw_optimizer *optimizer) {
    return optimizer->sharded || optimizer->has_replicated_on_device;
}

/* In host/rows.c: merges the repeated rows of a sparse gradient on the host. */
gw_status gwi_host_merge_rows(const gwi_step *step, gwi_part *part);

/* ---- parts.c ---- */

/* Lists a part for each member that has a gradient. A sparse one has no rows yet. */
gw_status gwi_step_list_parts(gwi_step *step);

/* Whether it has a whole sparse gradient, whose rows the step must merge. */
static inline bool gwi_part_is_sparse(const gwi_part *part) {
    const gwi_parameter *parameter = part->parameter;
    return parameter->gradient_layout == GW_SPARSE && parameter->tensor->elements &&
           !parameter->table;
}

static inline size_t gwi_part_row_bytes(const gwi_part *part) {
    return part->job.width * gwi_dtype_size(part->job.dtype);
}

/*
 * Once its `rows` are merged, narrows a sparse part to those of this rank's shard. The kernel reads
 * their indices from `indices`, which may be a device's copy.
 */
void gwi_part_take_rows(gwi_step *step, gwi_part *part, const int64_t *indices);

/* The all-gather of the parts' new weights, if they are sharded. `produce` is as in gwi_op. */
gw_status gwi_step_all_gather(gwi_step *step, const gwi_parts *parts, const gwi_device *device,
                              void (*produce)(void *step, size_t part, size_t bytes));
