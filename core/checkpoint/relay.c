#include "core/checkpoint/relay.h"

typedef struct {
    gwi_collective collective;
    gwi_bytes mine, room;
    gwi_receiver receiver;
    void *user;
    gwi_error *outcome; /* of the receiver, which must not fail the group */
} relay;

/* Makes room for the largest of the ranks' texts, if this rank is to receive any. */
static gw_status make_room(gw_group *group, const char *name, gw_status status, uint64_t size,
                           bool receives, gwi_bytes *room) {
    GWI_TRY(gwi_group_agree(group, name, status));
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &size, sizeof size, &all));
    for (int rank = 0; rank < group->size; rank++)
        size = GWI_MAX(size, ((const uint64_t *)all)[rank]);
    return gwi_group_agree(group, name, receives ? gwi_bytes_allocate(size, room) : GW_OK);
}

static gw_status submit(relay *self, gw_group *group, const gwi_algorithm *algorithm,
                        const char *name) {
    gwi_collective_init(&self->collective, group, algorithm, name, 0, 0);
    return gwi_collective_submit(&self->collective, sizeof *self, NULL, NULL, NULL);
}

static gw_status send_to_first(gw_group *group, const void *data, size_t bytes) {
    group->members[0].send = data;
    group->members[0].send_bytes = bytes;
    return gwi_exchange(group);
}

static gw_status receive_from(gw_group *group, int rank, void *data, size_t bytes) {
    group->members[rank].receive = data;
    group->members[rank].receive_bytes = bytes;
    return gwi_exchange(group);
}

static gw_status run_collect(gwi_collective *collective) {
    const relay *self = (relay *)collective;
    gw_group *group = collective->group;
    if (group->rank != 0) {
        GWI_TRY(send_to_first(group, &self->mine.size, sizeof self->mine.size));
        return send_to_first(group, self->mine.data, self->mine.size);
    }
    for (int rank = 0; rank < group->size; rank++) {
        gwi_bytes text = rank ? self->room : self->mine;
        if (rank) {
            GWI_TRY(receive_from(group, rank, &text.size, sizeof text.size));
            GWI_TRY(receive_from(group, rank, text.data, GWI_MIN(text.size, self->room.size)));
        }
        if (self->outcome->status == GW_OK)
            gwi_error_save(self->outcome, self->receiver(self->user, rank, text));
    }
    return GW_OK;
}

gw_status gwi_relay_collect(gw_group *group, const char *name, gw_status status, gwi_bytes mine,
                            gwi_receiver receiver, void *user) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_collect};
    gwi_error outcome = {0};
    relay self = {.mine = mine, .receiver = receiver, .user = user, .outcome = &outcome};
    status = make_room(group, name, status, mine.size, group->rank == 0, &self.room);
    if (status == GW_OK)
        status = submit(&self, group, &algorithm, name);
    free(self.room.data);
    GWI_TRY(status);
    return gwi_group_agree(group, name, outcome.status ? gwi_error_raise(&outcome) : GW_OK);
}

static gw_status run_share(gwi_collective *collective) {
    const gwi_bytes text = ((relay *)collective)->room;
    return gwi_broadcast_bytes(collective->group, text.data, text.size, 0);
}

gw_status gwi_relay_share(gw_group *group, const char *name, gw_status status, gwi_bytes *text) {
    static const gwi_algorithm algorithm = {NULL, NULL, run_share};
    GWI_TRY(make_room(group, name, status, text->size, group->rank != 0, text));
    relay self = {.room = *text};
    return submit(&self, group, &algorithm, name);
}
