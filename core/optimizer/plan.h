/* A step is planned first, which may fail and changes nothing, and then swept once or twice. */
#ifndef GWI_OPTIMIZER_PLAN_H
#define GWI_OPTIMIZER_PLAN_H

#include "core/collective/iovec.h"
#include "core/optimizer/agree.h"

/* This rank's slice of one parameter: `count` rows of `job.width` elements, which is 1 if flat. */
typedef struct {
    gwi_update_job job;
    gwi_parameter *parameter;
    gwi_trained *trained;
    size_t start, count;
    gwi_rows rows;        /* of the whole sparse gradient, without repeats */
    const void **sources; /* each rank's gradient of this slice, until they have been summed */
    char *const *copies;  /* the other ranks' weights, if this one can write to them */
    atomic_bool non_finite;
    bool streams_gradient; /* if offloaded: it comes down with the weights */
} gwi_part;

/* The host's parts lie end to end on one line of elements, which tasks divide evenly. */
typedef struct {
    gw_optimizer *optimizer;
    gw_group *group;
    gwi_part *parts;
    size_t count, elements;
    size_t task_elements, tasks, tasks_done;
    gwi_byte_run *runs; /* one for each rank, if sharded */
    gwi_ballot ballot;
    bool shards_on_host, shards_on_device; /* it updates slices there, which all ranks then need */
    bool may_differ; /* a gradient may not be the same on all ranks: one may be alone in a NaN */

    /* If the optimizer has a `resident`. */
    gwi_stream stream;
    gwi_part *device_parts;
    size_t device_count;
    bool device_decides; /* the host does not learn the decision */
} gwi_plan;

/* Whether the host updates the device's parts, which the device then only measures. */
static inline bool gwi_plan_offloads(const gwi_plan *plan) {
    return plan->optimizer->options.offload && plan->device_count;
}

/* Even a plan that failed has a ballot. */
gw_status gwi_plan_make(gw_optimizer *optimizer, gwi_stream stream, gwi_plan *plan);
/* Points a sharded plan at the other ranks' memory, after a vote. Collective. */
gw_status gwi_plan_connect(gwi_plan *plan);
/* Which of a part's sparse `rows` lie in a rank's slice. */
gwi_interval gwi_part_rows(const gwi_part *part, int rank);

/* The first pass: averages what is not yet averaged, and puts squares and non-finites on the
 * ballot. */
void gwi_sweep_measure(gwi_plan *plan);
/* The second pass, or its next stretch: updates at least the line's first `elements`. */
void gwi_sweep_update(gwi_plan *plan, size_t elements);

/* The second pass of a sharded step, which also brings each slice to every rank. Collective. */
gw_status gwi_update_and_publish(gwi_plan *plan);

/* Merges all sparse gradients on the device, and waits once to learn whether their rows fit. */
gw_status gwi_device_rows_merge(const gwi_plan *plan);
/* Sets a part's `rows` from that. Their indices are the host's copy, made only if sharded. */
gw_status gwi_device_rows_take(const gwi_plan *plan, gwi_part *part);

/* Describes the device's parts to it. */
gw_status gwi_device_sweep_prepare(gwi_plan *plan);
gw_status gwi_device_sweep_measure(gwi_plan *plan);
/* Waits for that, and puts what it found on the ballot. */
gw_status gwi_device_sweep_collect(gwi_plan *plan);
/* Has the device take or reach the decision, and act on it. */
gw_status gwi_device_sweep_update(gwi_plan *plan);
/* Brings each slice on the device to every rank, and waits for that. Collective. */
gw_status gwi_device_publish(gwi_plan *plan);

#endif
