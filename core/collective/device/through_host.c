/* An exchange without NCCL: chunks are downloaded, swapped through the lanes and uploaded. */
#include "core/collective/device/comm.h"

#include "core/collective/host/host.h"
#include "core/device/staging.h"

/* A buffer has a half for what goes out and one for what comes in, each divided among the peers. */
enum { HALF_BYTES = 1 << 20 };
enum { OUT, IN };

typedef struct {
    gwi_staging staging;
    gwi_device_comm *comm;
    const gwi_route *routes;
    size_t room; /* for each peer */
} exchange;

static size_t bytes_in(const exchange *self, size_t chunk, size_t total) {
    return chunk * self->room < total ? GWI_MIN(self->room, total - chunk * self->room) : 0;
}

static char *room_of(const exchange *self, char *buffer, size_t half, int rank) {
    const size_t place = (size_t)(rank - (rank > self->comm->group->rank));
    return buffer + half * HALF_BYTES + place * self->room;
}

/* Whose room holds what goes to `rank`: the same memory is downloaded once for many. */
static int holder_for(const exchange *self, int rank) {
    const int next = (self->comm->group->rank + 1) % self->comm->group->size;
    const gwi_route *first = &self->routes[next], *route = &self->routes[rank];
    return route->send == first->send && route->send_bytes == first->send_bytes ? next : rank;
}

static gw_status download(gwi_staging *staging, size_t chunk, char *buffer) {
    const exchange *self = (exchange *)staging;
    GWI_EACH_PEER (self->comm->group, rank) {
        const gwi_route *route = &self->routes[rank];
        const size_t bytes = bytes_in(self, chunk, route->send_bytes);
        if (bytes && holder_for(self, rank) == rank)
            GWI_TRY(gwi_comm_copy(self->comm, room_of(self, buffer, OUT, rank),
                                  route->send + chunk * self->room, bytes));
    }
    return GW_OK;
}

static gw_status swap(gwi_staging *staging, size_t chunk, char *buffer) {
    const exchange *self = (exchange *)staging;
    gw_group *group = self->comm->group;
    GWI_EACH_PEER (group, rank) {
        const gwi_route *route = &self->routes[rank];
        group->team->sends[rank] = gwi_iovec_of(room_of(self, buffer, OUT, holder_for(self, rank)),
                                                bytes_in(self, chunk, route->send_bytes));
        group->team->receives[rank] = gwi_iovec_of(room_of(self, buffer, IN, rank),
                                                   bytes_in(self, chunk, route->receive_bytes));
    }
    return gwi_exchange_iovecs(group);
}

static gw_status upload(gwi_staging *staging, size_t chunk, char *buffer) {
    const exchange *self = (exchange *)staging;
    GWI_EACH_PEER (self->comm->group, rank) {
        const gwi_route *route = &self->routes[rank];
        const size_t bytes = bytes_in(self, chunk, route->receive_bytes);
        if (bytes)
            GWI_TRY(gwi_comm_copy(self->comm, route->receive + chunk * self->room,
                                  room_of(self, buffer, IN, rank), bytes));
    }
    return GW_OK;
}

gw_status gwi_comm_exchange_through_host(gwi_device_comm *comm, const gwi_route *routes) {
    gw_group *group = comm->group;
    size_t longest = 0;
    GWI_EACH_PEER (group, rank)
        longest = GWI_MAX(longest, GWI_MAX(routes[rank].send_bytes, routes[rank].receive_bytes));
    if (!longest)
        return GW_OK;
    for (int i = 0; i < 2; i++)
        if (!comm->staging[i])
            GWI_TRY(gwi_pinned_take(comm->device, (size_t)2 * HALF_BYTES, "staging a collective",
                                    &comm->staging[i]));
    const size_t room = HALF_BYTES / (size_t)(group->size - 1) / GWI_CACHE_LINE * GWI_CACHE_LINE;
    exchange self = {{.down = comm->stream,
                      .up = comm->stream,
                      .deadline = gwi_group_deadline(group),
                      .buffers = comm->staging,
                      .depth = 2,
                      .chunks = gwi_divide_up(longest, room),
                      .download = download,
                      .process = swap,
                      .upload = upload},
                     comm,
                     routes,
                     room};
    return gwi_staging_run(&self.staging);
}
