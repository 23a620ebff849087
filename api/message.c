#include "api/arguments.h"

#include "core/channel/message.h"

gw_status gw_message_create(gw_message **message) {
    GWI_REQUIRE(message);
    return gwi_message_create(message);
}

gw_status gw_message_add(gw_message *message, gw_tensor *tensor, gw_entry_flags flags) {
    GWI_TRY(gwi_message_check(message, "message"));
    if (tensor) {
        GWI_REQUIRE_HANDLE(tensor, tensor);
    }
    return gwi_message_add(message, tensor, flags);
}

gw_status gw_message_count(const gw_message *message, int32_t *count) {
    GWI_TRY(gwi_message_check(message, "message"));
    GWI_REQUIRE(count);
    *count = message->count;
    return GW_OK;
}

gw_status gw_message_get(gw_message *message, int32_t index, gw_tensor **tensor,
                         gw_entry_flags *flags) {
    GWI_TRY(gwi_message_check(message, "message"));
    GWI_REQUIRE(tensor);
    GWI_REQUIRE(flags);
    if (index < 0 || index >= message->count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "entry %d is out of range: the message has %d", index,
                        message->count);
    *tensor = gwi_retain(message->entries[index].tensor);
    *flags = message->entries[index].flags;
    return GW_OK;
}

gw_status gw_message_clear(gw_message *message) {
    GWI_TRY(gwi_message_check(message, "message"));
    gwi_message_clear(message);
    return GW_OK;
}

gw_status gw_message_reply(const gw_message *forward, int32_t count, gw_tensor *const *gradients,
                           gw_message *reply) {
    GWI_TRY(gwi_message_check(forward, "forward"));
    GWI_REQUIRE_ARRAY(gradients, count);
    GWI_TRY(gwi_message_check(reply, "reply"));
    return gwi_message_reply(forward, count, gradients, reply);
}
