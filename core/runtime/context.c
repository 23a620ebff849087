#include "core/runtime/context.h"

#include "core/base/cgroup.h"
#include "core/base/cores.h"
#include "core/base/notice.h"
#include "core/base/settings.h"
#include "core/runtime/group.h"
#include "core/runtime/siblings.h"

#include <math.h>

enum { MAX_THREADS = 1024 };

static int cores_per_rank(int local_ranks, int core_sharers) {
    const cpu_set_t cores = gwi_process_cores();
    const int share = CPU_COUNT(&cores) / core_sharers, quota = gwi_cgroup_cores();
    return quota ? GWI_MIN(share, quota / local_ranks) : share;
}

/* OpenMP binds the main threads of ranks that share their cores to the same one. */
static bool is_crowded(const gwi_link *link) {
    const cpu_set_t own = gwi_thread_cores();
    return cores_per_rank(link->local_ranks, link->core_sharers) == 0 ||
           CPU_COUNT(&own) < link->core_sharers;
}

gw_status gwi_threads_default(int local_ranks, int core_sharers, int *threads) {
    const int cores = cores_per_rank(local_ranks, core_sharers);
    *threads = GWI_MAX(cores, 1);
    return gwi_setting_integer("GRADWIRE_THREADS", 1, MAX_THREADS, threads);
}

const char *const gwi_transport_names[] = {
    [GW_TRANSPORT_AUTO] = "auto", [GW_TRANSPORT_SHM] = "shm", [GW_TRANSPORT_UCX] = "ucx"};

gw_status gwi_transport_default(gw_transport *transport) {
    return gwi_setting_choice("GRADWIRE_TRANSPORT", gwi_transport_names,
                              sizeof gwi_transport_names / sizeof *gwi_transport_names, transport);
}

/* An option of 0 leaves it to the variable, and that to the default. */
static gw_status complete_seconds(const char *option, const char *variable, double by_default,
                                  double *seconds) {
    if (!isfinite(*seconds) || *seconds < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be a finite number of seconds",
                        option, *seconds);
    if (*seconds > 0)
        return GW_OK;
    *seconds = by_default;
    return gwi_setting_seconds(variable, seconds);
}

static gw_status complete_options(gw_context_options *options) {
    if ((options->rank != -1 || options->ranks != -1) &&
        (options->rank < 0 || options->rank >= options->ranks || options->ranks > GW_MAX_RANKS))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "rank %d of %d ranks is not possible: give -1 for both, or a rank below at "
                        "most %d ranks",
                        options->rank, options->ranks, GW_MAX_RANKS);
    if (options->transport < GW_TRANSPORT_AUTO || options->transport > GW_TRANSPORT_UCX)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "transport %d does not exist", options->transport);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "threads is %d, but must be from 0 to %d",
                        options->threads, MAX_THREADS);
    if (options->transport == GW_TRANSPORT_AUTO)
        GWI_TRY(gwi_transport_default(&options->transport));
    if (!options->network_interface)
        options->network_interface = gwi_setting("GRADWIRE_INTERFACE");
    GWI_TRY(
        complete_seconds("timeout", "GRADWIRE_TIMEOUT", GWI_DEFAULT_TIMEOUT, &options->timeout));
    return complete_seconds("heartbeat", "GRADWIRE_HEARTBEAT", GWI_DEFAULT_HEARTBEAT,
                            &options->heartbeat);
}

static gw_status initialize(gw_context *context, gwi_bootstrap *bootstrap,
                            const gw_context_options *options) {
    gwi_link *link = &context->link;
    GWI_TRY(gwi_link_open(link, bootstrap, options));
    GWI_TRY(gwi_notice_seconds(&context->stall_notice));
    context->last_operation = &gwi_heap_header(gwi_link_heap(link))->last_operation;
    context->nanoseconds_waited =
        gwi_allocate((size_t)link->ranks, sizeof *context->nanoseconds_waited, "a context");
    if (!context->nanoseconds_waited)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_trace_open(link->rank, link->ranks, &context->tracing));
    GWI_TRY(gwi_kernels_select(&context->kernels));
    context->timeout = options->timeout;
    context->heartbeat = options->heartbeat;
    context->crowded = is_crowded(link);
    context->threads = options->threads;
    if (!context->threads)
        GWI_TRY(gwi_threads_default(link->local_ranks, link->core_sharers, &context->threads));
    GWI_TRY(gwi_thread_pool_create(context->threads, &context->pool));
    return gwi_group_open(context, 0, link->ranks, NULL, &context->world);
}

static void destroy(gwi_object *object) {
    gw_context *context = (gw_context *)object;
    gwi_release(context->progress_thread);
    if (context->world)
        gwi_group_destroy(context->world);
    gwi_siblings_leave(context);
    gwi_thread_pool_destroy(context->pool);
    gwi_link_close(&context->link);
    gwi_trace_close(context->tracing);
    gwi_block_free(&context->staging);
    free(context->nanoseconds_waited);
    free(context);
}

const gwi_kind gwi_context_kind = {"context", destroy};

gw_counters gwi_context_counters(const gw_context *context) {
    gw_counters counters = {.bytes_sent = context->bytes_sent,
                            .bytes_received = context->bytes_received,
                            .collectives = context->collectives,
                            .skipped_steps = context->skipped_steps,
                            .slowest_rank = -1,
                            .messages_sent = context->messages_sent};
    gwi_link_count(&context->link, &counters);
    for (int rank = 0; rank < context->link.ranks; rank++) {
        const double seconds = 1e-9 * (double)context->nanoseconds_waited[rank];
        counters.wait_seconds += seconds;
        if (seconds > counters.slowest_rank_seconds) {
            counters.slowest_rank = rank;
            counters.slowest_rank_seconds = seconds;
        }
    }
    return counters;
}

gw_status gwi_context_create(const gw_context_options *options, gw_context **context) {
    gw_context_options complete = *options;
    GWI_TRY(complete_options(&complete));
    gw_context *made = gwi_object_create(&gwi_context_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_init(&made->stall.lock, NULL);
    pthread_mutex_init(&made->segments.lock, NULL);
    gwi_bootstrap bootstrap;
    gw_status status = gwi_bootstrap_open(&bootstrap, &complete);
    if (status == GW_OK)
        status = gwi_bootstrap_agree(&bootstrap, initialize(made, &bootstrap, &complete));
    gwi_bootstrap_close(&bootstrap);
    GWI_TRY(GWI_KEEP_IF_OK(status, made, context));
    gwi_siblings_join(made);
    /* A lone context with no timeout of its own is one that a wrapper made on the side. */
    if (options->timeout > 0 || made->link.ranks > 1)
        gwi_device_note_timeout(made->timeout);
    gwi_log("rank %d of %d on %d host(s): transport %s, %s kernels, %d thread(s)", made->link.rank,
            made->link.ranks, made->link.host_count, gwi_link_name(&made->link),
            made->kernels->name, made->threads);
    return GW_OK;
}
