#include "transport/rendezvous/bootstrap.h"

#include "core/base/eventcount.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/base/settings.h"
#include "transport/rendezvous/launcher.h"

#include <string.h>

/* A job that is known to have one host opens no port, whatever the environment says. */
static gw_status choose_venue(gwi_venue *venue, const gwi_launch *launch,
                              const gw_context_options *options) {
    const char *address =
        options->rendezvous ? options->rendezvous : gwi_setting("GRADWIRE_RENDEZVOUS");
    if (address && launch->hosts != GWI_ONE_HOST)
        return gwi_venue_open_tcp(
            venue, address, options->secret ? options->secret : gwi_setting("GRADWIRE_SECRET"),
            gwi_now() + options->timeout);
    if (launch->hosts == GWI_SEVERAL_HOSTS)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the job's %d ranks are on several hosts: set GRADWIRE_RENDEZVOUS to "
                        "host:port on rank 0's host, and GRADWIRE_SECRET",
                        launch->ranks);
    venue->job = options->job ? gwi_hash(0, options->job, strlen(options->job)) : gwi_launch_job();
    return GW_OK;
}

gw_status gwi_bootstrap_open(gwi_bootstrap *meeting, const gw_context_options *options) {
    *meeting = (gwi_bootstrap){.timeout = options->timeout,
                               .exchange = options->exchange,
                               .exchange_user = options->exchange_user};
    gwi_launch launch = {options->rank, options->ranks, GWI_HOSTS_UNKNOWN};
    if (options->ranks < 0)
        GWI_TRY(gwi_launch_read(&launch));
    meeting->rank = launch.rank;
    meeting->ranks = launch.ranks;
    meeting->outcomes = gwi_allocate((size_t)launch.ranks, sizeof(gwi_error), "start-up");
    if (!meeting->outcomes)
        return GW_ERROR_MEMORY;
    if (launch.ranks == 1 || options->exchange)
        return GW_OK;
    gwi_venue venue = {0};
    gw_status status = choose_venue(&venue, &launch, options);
    if (status == GW_OK)
        status = gwi_star_open(&meeting->star, &venue, launch.rank, launch.ranks, options->timeout);
    meeting->address = venue.address.text;
    gwi_venue_close(&venue);
    return status;
}

void gwi_bootstrap_close(gwi_bootstrap *meeting) {
    gwi_star_close(&meeting->star);
    free(meeting->outcomes);
}

static gw_status exchange(gwi_bootstrap *meeting, const void *mine, size_t bytes, void *all) {
    if (meeting->ranks == 1) {
        memcpy(all, mine, bytes);
    } else if (!meeting->exchange) {
        meeting->verdict = gwi_star_gather(&meeting->star, mine, bytes, all);
    } else {
        const int32_t result = meeting->exchange(meeting->exchange_user, mine, (int64_t)bytes, all);
        if (result != 0)
            meeting->verdict =
                GWI_FAIL(GW_ERROR_SYSTEM, "the caller's exchange failed with %d", result);
    }
    return meeting->verdict;
}

/* Each rank's part is its status, and then its bytes. */
static const char *part_of(const gwi_bootstrap *meeting, int rank, size_t bytes) {
    return (const char *)meeting->outcomes + (size_t)rank * (sizeof(gw_status) + bytes);
}

gw_status gwi_bootstrap_share(gwi_bootstrap *meeting, gw_status status, const void *mine,
                              size_t bytes) {
    GWI_TRY(meeting->verdict);
    gwi_error failure = {0}, part = {status, ""};
    if (status != GW_OK)
        gwi_error_save(&failure, status);
    gwi_copy(part.message, mine, bytes);
    GWI_TRY(exchange(meeting, &part, sizeof status + bytes, meeting->outcomes));
    for (int rank = 0; rank < meeting->ranks && status == GW_OK; rank++)
        memcpy(&status, part_of(meeting, rank, bytes), sizeof status);
    if (status == GW_OK)
        return GW_OK;
    /* Messages are large, so they travel only when there is one. */
    GWI_TRY(exchange(meeting, &failure, sizeof failure, meeting->outcomes));
    meeting->verdict = gwi_error_first(meeting->outcomes, meeting->ranks);
    return meeting->verdict;
}

void gwi_bootstrap_read(const gwi_bootstrap *meeting, int rank, void *theirs, size_t bytes) {
    memcpy(theirs, part_of(meeting, rank, bytes) + sizeof(gw_status), bytes);
}

gw_status gwi_bootstrap_agree(gwi_bootstrap *meeting, gw_status status) {
    return gwi_bootstrap_share(meeting, status, NULL, 0);
}

gw_status gwi_bootstrap_gather(gwi_bootstrap *meeting, gw_status status, const void *mine,
                               size_t bytes, void **all) {
    void *gathered = NULL;
    if (status == GW_OK) {
        gathered = gwi_allocate((size_t)meeting->ranks, bytes, "start-up");
        status = gathered ? GW_OK : GW_ERROR_MEMORY;
    }
    const gw_status agreed = gwi_bootstrap_agree(meeting, status);
    if (agreed != GW_OK)
        status = agreed;
    if (status == GW_OK)
        status = exchange(meeting, mine, bytes, gathered);
    if (status == GW_OK)
        *all = gathered;
    else
        free(gathered);
    return status;
}
