/*
 * The device tensors of a channel's messages, in one direction. A few bytes of them follow the rest
 * of the message through its lane, so that a small send completes before the peer receives, as on
 * the host. More than that go through the comm of a group that is kept for them.
 *
 * Transfers never block and the device rings no bell, so each waiting step is an errand: work for
 * another queue's thread, which the transfer polls.
 */
#ifndef GWI_CHANNEL_DEVICE_PAYLOAD_H
#define GWI_CHANNEL_DEVICE_PAYLOAD_H

#include "core/channel/packer.h"
#include "core/collective/device/comm.h"
#include "core/device/pinned.h"

/* What a lane in shared memory holds. */
enum { GWI_MOST_IN_LANE = 512 << 10 };

typedef struct gwi_cargo gwi_cargo;
typedef gw_status (*gwi_errand)(gwi_cargo *cargo);

/* Starts as zeros. */
struct gwi_cargo {
    gwi_collective work; /* the errand under way, if `errand` is set */
    gwi_errand errand;
    const gwi_device *device;
    gw_group *group; /* of the two ends; set once all else here is */
    gwi_stream stream;
    bool has_stream, stuck;
    gwi_pinned *pinned; /* the end of a message in the lane */

    /* Of the transfer under way. */
    const gw_message *message;
    int part, parts;
    gwi_event *ready;
    size_t bytes;
    bool sends;
};

/* Binds the cargo to `device`, or checks that it is. `sender` is a rank of `pair`. */
gw_status gwi_cargo_open(gwi_cargo *cargo, gw_group *pair, int sender, const gwi_device *device);
void gwi_cargo_close(gwi_cargo *cargo);

/* Takes on the stream's message, which must have device entries, and gives the stream its tail. */
void gwi_cargo_load(gwi_cargo *cargo, gwi_packer *packer, gwi_event *ready);

static inline bool gwi_cargo_fits_lane(const gwi_cargo *cargo) {
    return cargo->bytes <= GWI_MOST_IN_LANE;
}

/* Whether the receiver has come for cargo that does not fit the lane. */
bool gwi_cargo_is_called_for(const gwi_cargo *cargo);

/*
 * Each starts an errand on its first call, and returns GW_PENDING until that has ended. The first
 * takes the tensors to or from the stream's tail, or to or from the other end.
 */
gw_status gwi_cargo_move(gwi_cargo *cargo);
/* Completes the partitioned entries. Collective over `gatherers`. */
gw_status gwi_cargo_gather(gwi_cargo *cargo, gw_group *gatherers);
/* Ends any errand of a transfer that has failed with `pair`. */
void gwi_cargo_recall(gwi_cargo *cargo, gw_group *pair);

/* The errands themselves. */
gw_status gwi_errand_stage(gwi_cargo *cargo);
gw_status gwi_errand_carry(gwi_cargo *cargo);
gw_status gwi_errand_gather(gwi_cargo *cargo);

#endif
