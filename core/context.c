#include "core/context.h"

#include "core/base/settings.h"
#include "core/group.h"

#include <math.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

static int cores_per_rank(int local_ranks, int core_sharers) {
    const int share = gwi_cores_allowed() / core_sharers, quota = gwi_cores_quota();
    return quota ? GWI_MIN(share, quota / local_ranks) : share;
}

gw_status gwi_threads_default(int local_ranks, int core_sharers, int *threads) {
    const int cores = cores_per_rank(local_ranks, core_sharers);
    *threads = GWI_MAX(cores, 1);
    return gwi_setting_integer("GRADWIRE_THREADS", 1, MAX_THREADS, threads);
}

static gw_status read_transport(gw_transport *transport) {
    const char *name = gwi_setting("GRADWIRE_TRANSPORT");
    if (!name || strcmp(name, "auto") == 0)
        return GW_OK;
    if (strcmp(name, "shm") != 0 && strcmp(name, "ucx") != 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "GRADWIRE_TRANSPORT is \"%s\", but must be shm, ucx or auto", name);
    *transport = strcmp(name, "shm") == 0 ? GW_TRANSPORT_SHM : GW_TRANSPORT_UCX;
    return GW_OK;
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
    if (!isfinite(options->timeout) || options->timeout < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "timeout is %g, but must be a finite number of seconds",
                        options->timeout);
    if (options->transport == GW_TRANSPORT_AUTO)
        GWI_TRY(read_transport(&options->transport));
    if (!options->network_interface)
        options->network_interface = gwi_setting("GRADWIRE_INTERFACE");
    if (options->timeout > 0)
        return GW_OK;
    options->timeout = GWI_DEFAULT_TIMEOUT;
    return gwi_setting_seconds("GRADWIRE_TIMEOUT", &options->timeout);
}

static gw_status equip(gw_context *context, gwi_meeting *meeting,
                       const gw_context_options *options) {
    gwi_link *link = &context->link;
    GWI_TRY(gwi_link_open(link, meeting, options));
    GWI_TRY(gwi_kernels_select(&context->kernels));
    context->timeout = options->timeout;
    context->crowded = cores_per_rank(link->local_ranks, link->core_sharers) == 0;
    context->threads = options->threads;
    if (!context->threads)
        GWI_TRY(gwi_threads_default(link->local_ranks, link->core_sharers, &context->threads));
    GWI_TRY(gwi_pool_create(context->threads, &context->pool));
    GWI_TRY(gwi_group_open(context, 0, link->ranks, NULL, &context->world));
    context->world->object.owner = &context->object;
    return GW_OK;
}

static void destroy(gwi_object *object) {
    gw_context *context = (gw_context *)object;
    if (context->world)
        gwi_group_destroy(context->world);
    gwi_pool_destroy(context->pool);
    gwi_link_close(&context->link);
    free(context);
}

const gwi_kind gwi_context_kind = {"context", destroy};

gw_status gwi_context_create(const gw_context_options *options, gw_context **context) {
    gw_context_options complete = *options;
    GWI_TRY(complete_options(&complete));
    gw_context *made = gwi_object_create(&gwi_context_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    pthread_mutex_init(&made->lock, NULL);
    gwi_meeting meeting;
    gw_status status = gwi_meeting_open(&meeting, &complete);
    if (status == GW_OK)
        status = gwi_meeting_agree(&meeting, equip(made, &meeting, &complete));
    gwi_meeting_close(&meeting);
    if (status != GW_OK) {
        gwi_release(made);
        return status;
    }
    gwi_log("rank %d of %d on %d host(s): transport %s, %s kernels, %d thread(s)", made->link.rank,
            made->link.ranks, made->link.host_count, gwi_link_name(&made->link),
            made->kernels->name, made->threads);
    *context = made;
    return GW_OK;
}
