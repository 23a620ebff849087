#include "core/checkpoint/transfer.h"

enum { NOBODY = -1 };

typedef struct {
    gwi_collective collective;
    int from, to;
    gwi_bytes mine;
    gwi_buffer *received;
} buffer_transfer;

/* Memory is found beforehand, since a failure inside a collective would fail the group. */
static gw_status submit(buffer_transfer *self, gw_group *group, const gwi_algorithm *algorithm,
                        const char *name, gw_status status) {
    GWI_TRY(gwi_group_agree(group, name, status));
    const void *sizes;
    GWI_TRY(gwi_group_gather(group, name, &self->mine.size, sizeof self->mine.size, &sizes));
    if (self->from != NOBODY)
        status = gwi_buffer_resize(self->received, ((const size_t *)sizes)[self->from]);
    GWI_TRY(gwi_group_agree(group, name, status));
    gwi_collective_init(&self->collective, group, algorithm, name, 0, 0);
    return gwi_collective_submit(&self->collective, sizeof *self, NULL, NULL, NULL);
}

static gw_status run_to_parent(gwi_collective *collective) {
    const buffer_transfer *self = (buffer_transfer *)collective;
    gwi_member *members = collective->group->members;
    if (self->to != NOBODY) {
        members[self->to].send = self->mine.data;
        members[self->to].send_bytes = self->mine.size;
    }
    if (self->from != NOBODY) {
        members[self->from].receive = self->received->data;
        members[self->from].receive_bytes = self->received->size;
    }
    return gwi_exchange(collective->group);
}

gw_status gwi_transfer_to_parent(gw_group *group, const char *name, gw_status status, int distance,
                                 gwi_bytes mine, gwi_buffer *received) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_to_parent};
    const int place = group->rank % (2 * distance), child = group->rank + distance;
    buffer_transfer self = {.from = place == 0 && child < group->size ? child : NOBODY,
                            .to = place == distance ? group->rank - distance : NOBODY,
                            .mine = mine,
                            .received = received};
    received->size = 0;
    return submit(&self, group, &algorithm, name, status);
}

static gw_status run_share(gwi_collective *collective) {
    const gwi_buffer *buffer = ((buffer_transfer *)collective)->received;
    return gwi_broadcast_bytes(collective->group, buffer->data, buffer->size, 0);
}

gw_status gwi_transfer_from_root(gw_group *group, const char *name, gw_status status,
                                 gwi_buffer *buffer) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_share};
    buffer_transfer self = {
        .from = group->rank ? 0 : NOBODY, .mine = gwi_buffer_bytes(buffer), .received = buffer};
    return submit(&self, group, &algorithm, name, status);
}
