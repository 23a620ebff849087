#include "api/arguments.h"

#include "core/base/caches.h"
#include "core/membership/membership.h"
#include "core/runtime/group.h"

static const gw_context_options defaults = {.rank = -1, .ranks = -1};

gw_status gw_context_options_init(gw_context_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, heartbeat);
}

gw_status gw_context_create(const gw_context_options *options, gw_context **context) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE(context);
    gw_context_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, heartbeat));
    return gwi_context_create(&known, context);
}

gw_status gw_context_describe(const gw_context *context, gw_context_info *info) {
    GWI_REQUIRE_HANDLE(context, context);
    GWI_REQUIRE(info);
    const gwi_link *link = &context->link;
    gw_context_info known = {.rank = link->rank,
                             .ranks = link->ranks,
                             .local_rank = link->local_rank,
                             .local_ranks = link->local_ranks,
                             .hosts = link->host_count,
                             .threads = context->threads,
                             .timeout = context->timeout,
                             .transport = gwi_link_name(link),
                             .isa = context->kernels->name,
                             .cache_bytes = (int64_t)gwi_caches.share_bytes};
    return GWI_WRITE_STRUCT(info, info->size, &known, isa);
}

gw_status gw_context_counters(const gw_context *context, gw_counters *counters) {
    GWI_REQUIRE_HANDLE(context, context);
    GWI_REQUIRE(counters);
    gw_counters known = gwi_context_counters(context);
    return GWI_WRITE_STRUCT(counters, counters->size, &known, slowest_rank_seconds);
}

gw_status gw_context_world(gw_context *context, gw_group **group) {
    GWI_REQUIRE_HANDLE(context, context);
    GWI_REQUIRE(group);
    *group = gwi_retain(context->world);
    return GW_OK;
}

gw_status gw_context_close(gw_context *context) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(context, context);
    return gwi_group_close(context->world);
}

gw_status gw_context_abort(gw_context *context, const char *reason) {
    GWI_REQUIRE_HANDLE(context, context);
    gwi_group_abort(context, NULL, reason);
    return GW_OK;
}
