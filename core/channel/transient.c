#include "core/channel/transient.h"

/* The most that a channel keeps for later copies. */
enum { KEPT_BYTES = 32 << 20 };

/* Long enough for a receiver that is asleep to wake. */
static const double LONGEST_WAIT = 100e-6;
/* No wait outlasts a copy of all at the first rate. A receiver must keep up the second. */
static const double FAST_BYTES_PER_SECOND = 20e9, SLOW_BYTES_PER_SECOND = 2e9;

static size_t room_for(gwi_entry entry) {
    return entry.flags & GW_TRANSIENT ? gwi_round_up(gwi_tensor_bytes(entry.tensor), GWI_CACHE_LINE)
                                      : 0;
}

static gw_status take_room(gw_channel *channel, size_t bytes, gwi_storage **room) {
    pthread_mutex_lock(&channel->copies_lock);
    const gw_status status =
        gwi_buffer_pool_take(&channel->copies, bytes, "a copy of a message", room);
    if (status == GW_OK)
        gwi_retain(*room);
    gwi_buffer_pool_trim(&channel->copies, KEPT_BYTES);
    pthread_mutex_unlock(&channel->copies_lock);
    return status;
}

static gw_status make_views(gw_message *message, gwi_storage *room) {
    for (gwi_entry *entry = message->entries; entry < message->entries + message->count; entry++) {
        if (!room_for(*entry))
            continue;
        gw_tensor *given = entry->tensor;
        GWI_TRY(gwi_tensor_view_like(given, given->dtype, given->data, room, &entry->tensor));
        gwi_release(given);
    }
    return GW_OK;
}

gw_status gwi_transient_prepare(gw_channel *channel, gw_message *message, size_t *bytes) {
    *bytes = 0;
    for (int i = 0; i < message->count; i++)
        if (__builtin_add_overflow(*bytes, room_for(message->entries[i]), bytes) ||
            *bytes > SIZE_MAX / 2)
            return GWI_FAIL(GW_ERROR_MEMORY, "the transient entries are too large to copy");
    if (!*bytes)
        return GW_OK;
    gwi_storage *room;
    GWI_TRY(take_room(channel, *bytes, &room));
    const gw_status status = make_views(message, room);
    gwi_release(room);
    return status;
}

static void copy_rest(const gwi_packer *packer) {
    size_t used = 0;
    for (int i = 0; i < packer->message->count; i++) {
        const gwi_entry entry = packer->message->entries[i];
        if (!room_for(entry))
            continue;
        gw_tensor *view = entry.tensor;
        char *copy = view->storage->data + used;
        gwi_packer_copy_rest(packer, i, copy);
        view->data = copy;
        for (int64_t stride = 1, at = view->dimensions; at-- > 0; stride *= view->shape[at])
            view->strides[at] = stride;
        used += room_for(entry);
    }
}

void gwi_transient_detach(gwi_queue *queue, gwi_work *work, const gwi_packer *packer,
                          size_t bytes) {
    const double wait = GWI_MIN(LONGEST_WAIT, (double)bytes / FAST_BYTES_PER_SECOND);
    for (size_t passed = 0; gwi_queue_hold(queue, work);) {
        const bool keeps_up = (double)(packer->passed - passed) > wait * SLOW_BYTES_PER_SECOND;
        passed = packer->passed;
        if (!keeps_up)
            copy_rest(packer);
        gwi_queue_let_go(queue);
        if (!keeps_up || gwi_queue_wait(queue, work, wait) != GW_PENDING)
            return;
    }
}
