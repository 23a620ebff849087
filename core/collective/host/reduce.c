/*
 * Each rank sums its own shard from every rank's raw values, in rank order. So the bits depend on
 * neither size nor timing, and 16-bit values are rounded once.
 */
#include "core/collective/host/host.h"
#include "core/collective/host/poller.h"

enum { TASK_BYTES = 1 << 20 };

typedef struct {
    const gwi_kernels *kernels;
    gwi_reduce_job job;
    size_t elements, task_elements;
} direct_pass;

static void run_task(void *user, size_t task) {
    const direct_pass *pass = user;
    const size_t begin = task * pass->task_elements;
    pass->kernels->reduce(&pass->job, begin, GWI_MIN(begin + pass->task_elements, pass->elements));
}

static void reduce_shard(gw_group *group, const gwi_op *op, const gwi_operand *operand) {
    gwi_team *team = group->team;
    gw_context *context = group->context;
    const bool to_all = op->kind == GWI_ALL_REDUCE;
    const gwi_interval shard = gwi_operand_shard(operand, group->rank);
    char *own = operand->data + shard.begin * operand->element_bytes;
    int targets = 0;
    team->sources[group->rank] = own;
    team->targets[targets++] = operand->own ? operand->own : own;
    GWI_EACH_PEER (group, rank) {
        char *theirs = team->peers[rank].mapped + (own - op->shared);
        team->sources[rank] = theirs;
        if (to_all)
            team->targets[targets++] = theirs;
    }
    direct_pass pass = {context->kernels, gwi_team_reduce_job(group, op->arithmetic, targets),
                        gwi_length(shard), TASK_BYTES / operand->element_bytes};
    gwi_thread_pool_run(context->pool, gwi_divide_up(pass.elements, pass.task_elements), run_task,
                        &pass);
    const size_t moved = pass.elements * operand->element_bytes * (size_t)(group->size - 1);
    gwi_count(&context->bytes_received, moved);
    gwi_count(&context->bytes_sent, to_all ? moved : 0);
}

gw_status gwi_direct_reduce(gw_group *group, const gwi_op *op) {
    if (op->written_since_header)
        GWI_TRY(gwi_fence(group));
    for (size_t i = 0; i < op->count; i++)
        reduce_shard(group, op, &op->operands[i]);
    /* Until all are done, others are using this rank's memory. */
    return gwi_fence(group);
}

/* Sums the next `bytes` of this rank's shards with the team's `sources`, into its `targets`. */
static void sum_spans(gw_group *group, const gwi_op *op, gwi_iovec *own, size_t bytes,
                      int targets) {
    gwi_team *team = group->team;
    const gwi_reduce_job job = gwi_team_reduce_job(group, op->arithmetic, targets);
    while (bytes) {
        char *data;
        const size_t length = gwi_iovec_take(own, bytes, &data);
        team->sources[group->rank] = data;
        char *elsewhere = op->operands[own->entered - 1].own;
        team->targets[0] = elsewhere ? elsewhere + own->taken - length : data;
        group->context->kernels->reduce(&job, 0, length / op->operands->element_bytes);
        GWI_EACH_PEER (group, rank)
            team->sources[rank] = (const char *)team->sources[rank] + length;
        for (int i = 1; i < targets; i++)
            team->targets[i] = (char *)team->targets[i] + length;
        bytes -= length;
    }
}

/* Sums straight from one frame of each peer's. An all-reduce sends the sum while it is in cache. */
static void reduce_frame(gwi_poller *poller, const gwi_op *op, gwi_iovec *own) {
    gw_group *group = poller->group;
    gwi_team *team = group->team;
    const size_t bytes = gwi_next_frame(group, own);
    const bool to_all = op->kind == GWI_ALL_REDUCE;
    int targets = 1;
    GWI_EACH_PEER (group, rank)
        if (!(team->sources[rank] = gwi_poller_peek(poller, rank, GWI_MAIN, bytes)) ||
            (to_all && !(team->targets[targets++] = gwi_poller_reserve(poller, rank, GWI_RESULTS))))
            return;
    /* In shared memory, copying the sum is faster than summing into another core's frame. */
    const gwi_iovec start = *own;
    sum_spans(group, op, own, bytes, group->shares_memory ? 1 : targets);
    GWI_EACH_PEER (group, rank)
        gwi_poller_consume(poller, rank, GWI_MAIN, bytes);
    GWI_EACH_PEER (group, rank) {
        gwi_iovec sum = start;
        if (to_all && group->shares_memory)
            gwi_poller_send(poller, rank, GWI_RESULTS, &sum, bytes);
        else if (to_all)
            gwi_poller_commit(poller, rank, GWI_RESULTS, bytes);
    }
}

gw_status gwi_pipelined_reduce(gw_group *group, const gwi_op *op) {
    gwi_team *team = group->team;
    gwi_iovec own = gwi_iovec_of_shards(op, group->rank);
    GWI_EACH_PEER (group, rank) {
        team->sends[rank] = gwi_iovec_of_shards(op, rank);
        if (op->kind == GWI_ALL_REDUCE)
            team->receives[rank] = team->sends[rank];
    }
    for (gwi_poller poller = {.group = group};;) {
        GWI_EACH_PEER (group, rank)
            gwi_poller_send(&poller, rank, GWI_MAIN, &team->sends[rank],
                            gwi_next_frame(group, &team->sends[rank]));
        if (own.left)
            reduce_frame(&poller, op, &own);
        bool any_left = own.left;
        GWI_EACH_PEER (group, rank) {
            gwi_iovec *results = &team->receives[rank];
            gwi_poller_receive(&poller, rank, GWI_RESULTS, results, gwi_next_frame(group, results));
            any_left |= team->sends[rank].left || results->left;
        }
        if (!any_left)
            return GW_OK;
        GWI_TRY(gwi_poller_pause(&poller));
    }
}
