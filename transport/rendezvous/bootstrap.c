#include "transport/rendezvous/bootstrap.h"

#include "core/base/deadline.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/base/settings.h"
#include "transport/rendezvous/launcher.h"

#include <string.h>

/* A job that is known to have one host opens no port, whatever the environment says. */
static gw_status choose_address(gwi_address *address, const gwi_launch *launch,
                                const gw_context_options *options) {
    const char *rendezvous =
        options->rendezvous ? options->rendezvous : gwi_setting("GRADWIRE_RENDEZVOUS");
    if (rendezvous && launch->hosts != GWI_ONE_HOST)
        return gwi_address_open_tcp(
            address, rendezvous, options->secret ? options->secret : gwi_setting("GRADWIRE_SECRET"),
            gwi_now() + options->timeout);
    if (launch->hosts == GWI_SEVERAL_HOSTS)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the job's %d ranks are on several hosts: set GRADWIRE_RENDEZVOUS to "
                        "host:port on rank 0's host, and GRADWIRE_SECRET",
                        launch->ranks);
    address->job =
        options->job ? gwi_hash(0, options->job, strlen(options->job)) : gwi_launch_job();
    return GW_OK;
}

gw_status gwi_bootstrap_open(gwi_bootstrap *bootstrap, const gw_context_options *options) {
    *bootstrap = (gwi_bootstrap){.timeout = options->timeout,
                                 .exchange = options->exchange,
                                 .exchange_user = options->exchange_user};
    gwi_launch launch = {options->rank, options->ranks, GWI_HOSTS_UNKNOWN};
    if (options->ranks < 0)
        GWI_TRY(gwi_launch_read(&launch));
    bootstrap->rank = launch.rank;
    bootstrap->ranks = launch.ranks;
    bootstrap->outcomes = gwi_allocate((size_t)launch.ranks, sizeof(gwi_error), "start-up");
    if (!bootstrap->outcomes)
        return GW_ERROR_MEMORY;
    if (launch.ranks == 1 || options->exchange)
        return GW_OK;
    GWI_SCOPED(gwi_address_close) gwi_address address = {0};
    GWI_TRY(choose_address(&address, &launch, options));
    bootstrap->address = address.tcp.text;
    return gwi_star_open(&bootstrap->star, &address, launch.rank, launch.ranks, options->timeout);
}

void gwi_bootstrap_close(gwi_bootstrap *bootstrap) {
    gwi_star_close(&bootstrap->star);
    free(bootstrap->outcomes);
}

static gw_status exchange(gwi_bootstrap *bootstrap, const void *mine, size_t bytes, void *all) {
    if (bootstrap->ranks == 1) {
        memcpy(all, mine, bytes);
    } else if (!bootstrap->exchange) {
        bootstrap->status = gwi_star_gather(&bootstrap->star, mine, bytes, all);
    } else {
        const int32_t result =
            bootstrap->exchange(bootstrap->exchange_user, mine, (int64_t)bytes, all);
        if (result != 0)
            bootstrap->status =
                GWI_FAIL(GW_ERROR_SYSTEM, "the caller's exchange failed with %d", result);
    }
    return bootstrap->status;
}

/* Each rank's part is its status, and then its bytes. */
static const char *part_of(const gwi_bootstrap *bootstrap, int rank, size_t bytes) {
    return (const char *)bootstrap->outcomes + (size_t)rank * (sizeof(gw_status) + bytes);
}

gw_status gwi_bootstrap_share(gwi_bootstrap *bootstrap, gw_status status, const void *mine,
                              size_t bytes) {
    GWI_TRY(bootstrap->status);
    /* An interrupted rank waits for no round. The others see its connection close. */
    if (status == GW_ERROR_ABORTED && !bootstrap->exchange)
        return bootstrap->status = status;
    gwi_error failure = {0}, part = {.status = (int16_t)status};
    if (status != GW_OK)
        gwi_error_save(&failure, status);
    gwi_copy(part.message, mine, bytes);
    GWI_TRY(exchange(bootstrap, &part, sizeof status + bytes, bootstrap->outcomes));
    for (int rank = 0; rank < bootstrap->ranks && status == GW_OK; rank++)
        memcpy(&status, part_of(bootstrap, rank, bytes), sizeof status);
    if (status == GW_OK)
        return GW_OK;
    /* Messages are large, so they travel only when there is one. */
    GWI_TRY(exchange(bootstrap, &failure, sizeof failure, bootstrap->outcomes));
    bootstrap->status = gwi_error_first(bootstrap->outcomes, bootstrap->ranks);
    return bootstrap->status;
}

void gwi_bootstrap_read(const gwi_bootstrap *bootstrap, int rank, void *theirs, size_t bytes) {
    memcpy(theirs, part_of(bootstrap, rank, bytes) + sizeof(gw_status), bytes);
}

gw_status gwi_bootstrap_agree(gwi_bootstrap *bootstrap, gw_status status) {
    return gwi_bootstrap_share(bootstrap, status, NULL, 0);
}

gw_status gwi_bootstrap_gather(gwi_bootstrap *bootstrap, gw_status status, const void *mine,
                               size_t bytes, void **all) {
    if (status == GW_OK) {
        *all = gwi_allocate((size_t)bootstrap->ranks, bytes, "start-up");
        status = *all ? GW_OK : GW_ERROR_MEMORY;
    }
    GWI_TRY(gwi_bootstrap_agree(bootstrap, status));
    return status == GW_OK ? exchange(bootstrap, mine, bytes, *all) : status;
}
