#include "api/arguments.h"

#include "core/channel/channel.h"

static const gw_channel_options defaults = {
    .size = sizeof defaults, .max_message_bytes = INT64_C(16) << 30, .device_index = -1};

gw_status gw_channel_options_init(gw_channel_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, device_index);
}

gw_status gw_channel_create(gw_group *group, int32_t peer, const char *name,
                            const gw_channel_options *options, gw_channel **channel) {
    GWI_REQUIRE_HANDLE(group, group);
    GWI_REQUIRE(name);
    GWI_REQUIRE(channel);
    gw_channel_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, device_index));
    if (known.partition)
        GWI_TRY(gwi_object_check(known.partition, &gwi_group_kind, "partition"));
    return gwi_channel_create(group, peer, name, &known, channel);
}

gw_status gw_channel_send(gw_channel *channel, gw_message *message, gw_stream stream,
                          gw_request **request) {
    GWI_REQUIRE_HANDLE(channel, channel);
    GWI_TRY(gwi_message_check(message, "message"));
    return gwi_channel_send(channel, message, stream, request);
}

gw_status gw_channel_receive(gw_channel *channel, gw_message *message, gw_message *forward,
                             gw_stream stream, gw_request **request) {
    (void)stream; /* it fills new memory, which no stream is using */
    GWI_REQUIRE_HANDLE(channel, channel);
    GWI_TRY(gwi_message_check(message, "message"));
    if (forward)
        GWI_TRY(gwi_message_check(forward, "forward"));
    return gwi_channel_receive(channel, message, forward, request);
}
