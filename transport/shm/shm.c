/* A mailbox lies in its reader's heap, so frames stay readable whatever becomes of the writer. */
#include "transport/shm/shm.h"

#include "core/base/memory.h"

#include <unistd.h>

enum { PREFETCHED_BYTES = 2048 };

typedef struct {
    _Atomic uint64_t number; /* of the frame in it, from 1 */
    size_t bytes;
    _Alignas(GWI_CACHE_LINE) char data[];
} slot;

typedef struct {
    _Atomic uint64_t consumed;
    _Alignas(2 * GWI_CACHE_LINE) gwi_eventcount eventcount; /* of the reader's end of the lane */
    atomic_bool hung_up;
    gwi_error cause;
    _Alignas(GWI_CACHE_LINE) char slots[];
} mailbox;

typedef struct {
    gwi_lane lane;
    gwi_heap *own, *peer;
    uint64_t in_key, out_key;
    size_t slot_bytes;
    gwi_region in_region, out_region;
    _Atomic(mailbox *) out; /* null until the peer has opened its side */
    pthread_mutex_t connecting;
    gwi_error failure; /* of mapping the peer's mailbox */
    atomic_bool failed;
    uint64_t sent, known_consumed, received;
} shm_lane;

static slot *slot_at(const shm_lane *lane, mailbox *box, uint64_t frame) {
    return (slot *)(box->slots + frame % GWI_LANE_SLOTS * lane->slot_bytes);
}

static mailbox *inbox(const shm_lane *lane) {
    return (mailbox *)lane->in_region.data;
}

static mailbox *outbox(shm_lane *lane) {
    mailbox *box = atomic_load_explicit(&lane->out, memory_order_acquire);
    if (box || lane->failed)
        return box;
    pthread_mutex_lock(&lane->connecting);
    const uint64_t offset = lane->out ? 0 : gwi_heap_find(lane->peer, lane->out_key);
    if (offset) {
        const gw_status status =
            gwi_heap_map(lane->peer, offset, lane->in_region.bytes, &lane->out_region);
        if (status == GW_OK) {
            lane->out = (mailbox *)lane->out_region.data;
        } else {
            gwi_error_save(&lane->failure, status);
            lane->failed = true;
        }
    }
    pthread_mutex_unlock(&lane->connecting);
    return lane->out;
}

static void notify_peer(shm_lane *lane) {
    gwi_eventcount_notify(&gwi_heap_header(lane->peer)->eventcount);
    mailbox *box = outbox(lane);
    if (box)
        gwi_eventcount_notify(&box->eventcount);
}

static bool has_room(shm_lane *lane, mailbox *box) {
    if (lane->sent - lane->known_consumed < GWI_LANE_SLOTS)
        return true;
    /* A freed mailbox reads as zeros. */
    const uint64_t consumed = atomic_load_explicit(&box->consumed, memory_order_acquire);
    if (consumed <= lane->known_consumed)
        return false;
    lane->known_consumed = consumed;
    return true;
}

static void *reserve(gwi_lane *base) {
    shm_lane *lane = (shm_lane *)base;
    mailbox *box = outbox(lane);
    return box && has_room(lane, box) ? slot_at(lane, box, lane->sent)->data : NULL;
}

static void prefetch_for_writing(const char *line) {
#ifdef __x86_64__ /* where the builtin would only fetch it for reading */
    __asm__("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static void commit(gwi_lane *base, size_t bytes) {
    shm_lane *lane = (shm_lane *)base;
    slot *filled = slot_at(lane, lane->out, lane->sent);
    filled->bytes = bytes;
    atomic_store_explicit(&filled->number, ++lane->sent, memory_order_release);
    notify_peer(lane);
    /* The next frame is likely as long. Its lines, and the count, are in the reader's cache. */
    if (bytes > PREFETCHED_BYTES || !has_room(lane, lane->out))
        return;
    char *next = slot_at(lane, lane->out, lane->sent)->data;
    for (size_t at = 0; at < bytes; at += GWI_CACHE_LINE)
        prefetch_for_writing(next + at);
}

static const void *peek(gwi_lane *base, size_t *bytes) {
    shm_lane *lane = (shm_lane *)base;
    slot *next = slot_at(lane, inbox(lane), lane->received);
    if (atomic_load_explicit(&next->number, memory_order_acquire) != lane->received + 1)
        return NULL;
    *bytes = next->bytes;
    return next->data;
}

static void consume(gwi_lane *base) {
    shm_lane *lane = (shm_lane *)base;
    atomic_store_explicit(&inbox(lane)->consumed, ++lane->received, memory_order_release);
    notify_peer(lane);
}

static bool is_settled(gwi_lane *base) {
    (void)base;
    return true;
}

/* For when the peer's mailbox cannot be mapped: without word, it would wait until its deadline. */
static void hang_up_unmapped(const shm_lane *lane, const gwi_error *cause) {
    const off_t box = (off_t)gwi_heap_find(lane->peer, lane->out_key);
    const int file = lane->peer->descriptor;
    const bool yes = true;
    if (box && pwrite(file, cause, sizeof *cause, box + (off_t)offsetof(mailbox, cause)) > 0 &&
        pwrite(file, &yes, sizeof yes, box + (off_t)offsetof(mailbox, hung_up)) > 0)
        gwi_eventcount_notify(&gwi_heap_header(lane->peer)->eventcount);
}

static void hang_up(gwi_lane *base, const gwi_error *cause) {
    shm_lane *lane = (shm_lane *)base;
    mailbox *box = outbox(lane);
    if (!box) {
        hang_up_unmapped(lane, cause);
        return;
    }
    box->cause = *cause;
    box->hung_up = true;
    notify_peer(lane);
}

static const gwi_error *notice(gwi_lane *base) {
    shm_lane *lane = (shm_lane *)base;
    if (inbox(lane)->hung_up)
        return &inbox(lane)->cause;
    return lane->failed ? &lane->failure : NULL;
}

static bool is_lost(gwi_lane *base) {
    return gwi_heap_owner_is_gone(((shm_lane *)base)->peer);
}

/* A side writes to the other's mailbox only while its own is in its directory. */
static void close_lane(gwi_lane *base) {
    shm_lane *lane = (shm_lane *)base;
    /* Writing to a mailbox that its owner has closed brings pages back. */
    atomic_thread_fence(memory_order_seq_cst);
    if (lane->out && gwi_heap_find(lane->peer, lane->out_key) != lane->out_region.offset)
        gwi_heap_discard(lane->peer, lane->out_region.offset, lane->out_region.bytes);
    gwi_region_unmap(&lane->out_region);
    gwi_heap_withdraw(lane->own, lane->in_key);
    gwi_heap_free_after(lane->own, &lane->in_region, lane->peer, lane->out_key);
    free(lane);
}

gw_status gwi_shm_lane_open(gwi_heap *own, gwi_heap *peer, uint64_t in_key, uint64_t out_key,
                            size_t frame_bytes, gwi_lane **lane) {
    static const gwi_lane_ops ops = {NULL,    reserve, commit,  peek,       consume, is_settled,
                                     hang_up, notice,  is_lost, close_lane, 0};
    shm_lane *made = gwi_allocate(1, sizeof *made, "a connection");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (shm_lane){.lane = {&ops},
                       .own = own,
                       .peer = peer,
                       .in_key = in_key,
                       .out_key = out_key,
                       .slot_bytes = sizeof(slot) + gwi_round_up(frame_bytes, GWI_CACHE_LINE),
                       .connecting = PTHREAD_MUTEX_INITIALIZER};
    gw_status status = gwi_heap_allocate(own, sizeof(mailbox) + GWI_LANE_SLOTS * made->slot_bytes,
                                         "a connection", &made->in_region);
    if (status == GW_OK)
        status = gwi_heap_publish(own, in_key, made->in_region.offset);
    if (status != GW_OK) {
        close_lane(&made->lane);
        return status;
    }
    made->lane.eventcount = &inbox(made)->eventcount;
    notify_peer(made);
    *lane = &made->lane;
    return GW_OK;
}
