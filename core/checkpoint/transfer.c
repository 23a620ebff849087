#include "core/checkpoint/transfer.h"

#include "core/collective/collective.h"

enum { NOBODY = -1 };

/* Sets the size of `received` to that of what `from` has. Failing here leaves the group usable. */
static gw_status make_room(gw_group *group, const char *name, gw_status status, size_t mine,
                           int from, gwi_buffer *received) {
    GWI_TRY(gwi_group_agree(group, name, status));
    const void *sizes;
    GWI_TRY(gwi_group_gather(group, name, &mine, sizeof mine, &sizes));
    if (from != NOBODY)
        status = gwi_buffer_resize(received, ((const size_t *)sizes)[from]);
    return gwi_group_agree(group, name, status);
}

gw_status gwi_transfer_to_parent(gw_group *group, const char *name, gw_status status, int distance,
                                 gwi_bytes mine, gwi_buffer *received) {
    const int place = group->rank % (2 * distance), child = group->rank + distance,
              from = place == 0 && child < group->size ? child : NOBODY;
    received->size = 0;
    GWI_TRY(make_room(group, name, status, mine.size, from, received));
    const gwi_operand operands[] = {gwi_operand_of(group, (char *)mine.data, mine.size, 1),
                                    gwi_operand_of(group, received->data, received->size, 1)};
    const gwi_op op = {.kind = GWI_SEND_RECEIVE,
                       .operands = operands,
                       .count = 2,
                       .to = place == distance ? group->rank - distance : NOBODY,
                       .from = from};
    return gwi_call_run(group, name, &op, GW_STREAM_NONE);
}

gw_status gwi_transfer_from_root(gw_group *group, const char *name, gw_status status,
                                 gwi_buffer *buffer) {
    GWI_TRY(make_room(group, name, status, buffer->size, group->rank ? 0 : NOBODY, buffer));
    const gwi_operand operand = gwi_operand_of(group, buffer->data, buffer->size, 1);
    const gwi_op op = {.kind = GWI_BROADCAST, .operands = &operand, .count = 1, .root = 0};
    return gwi_call_run(group, name, &op, GW_STREAM_NONE);
}
