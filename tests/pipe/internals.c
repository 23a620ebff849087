/* Damaged headers and failed allocations. Linked statically, to see the library's own of both. */
#include "core/channel/channel.h"
#include "core/channel/header.h"
#include "tests/pipe/support.h"
#include "tests/support/allocations.h"

typedef struct {
    gwi_message_header_prefix prefix;
    gwi_message_header_record record;
    int64_t shape[2];
} header;

static const header sound = {{GWI_MESSAGE_MAGIC, GWI_MESSAGE_VERSION, sizeof sound, 1, 0, 1},
                             {GW_FLOAT32, GW_DENSE, 0, 2, 0},
                             {2, 3}};

/* Rank 0 writes a frame of its own making into the lane, and rank 1 refuses it. */
static void expect_refusal(test_rank *self, header forged, size_t bytes, gw_status status,
                           const char *words) {
    gw_channel *channel = channel_to(self->world, !self->rank, "forged", NULL);
    gw_message *got = message_of(NONE);
    /* On both ranks, so that the way back is mapped before allocations are counted. */
    void *frame;
    OK(gwi_member_reserve(channel->pair, channel->peer, &frame));
    if (self->rank == 0) {
        memset(frame, 0xff, bytes);
        memcpy(frame, &forged, sizeof forged);
        gwi_member_commit(channel->pair, channel->peer, bytes);
    }
    allocations_watch(-1);
    FAILS(RECEIVE(channel, got, NULL, NULL), status, words);
    EXPECT(allocations_made() == 0 || bytes > GWI_CACHE_LINE);
    RELEASE(channel, got);
}

#define REFUSED(change, bytes, status, words)                                                      \
    do {                                                                                           \
        header h = sound;                                                                          \
        change;                                                                                    \
        expect_refusal(self, h, bytes, status, words);                                             \
    } while (0)
#define DAMAGED(change, words) REFUSED(change, GWI_CACHE_LINE, GW_ERROR_CORRUPT, words)

RANK_TEST(a_bad_header_is_refused_before_anything_is_allocated, .ranks = {2}) {
    DAMAGED(h.prefix.magic = 7, "starts with 00000007");
    DAMAGED(h.prefix.version = 2, "format 2");
    DAMAGED(h.prefix.entries = 16385, "limit of 16384");
    DAMAGED(h.prefix.bytes = UINT32_MAX, "cannot take 4294967295 bytes");
    DAMAGED(h.prefix.part = 1, "no part 1 of 1");
    DAMAGED(h.prefix.entries = 2, "entry 1: it is cut short");
    DAMAGED(h.record.dimensions = 1, "8 bytes follow");
    DAMAGED(h.record.dimensions = 17, "17 dimensions");
    DAMAGED(h.record.dtype = 14, "dtype 14");
    DAMAGED(h.record.layout = 2, "layout 2");
    DAMAGED(h.record.flags = 4, "flags 4");
    DAMAGED(h.record.flags = GW_TRANSIENT, "flags 8");
    DAMAGED(h.record.rows = 1, "1 rows");
    DAMAGED(h.shape[0] = -1, "negative");
    DAMAGED(h.shape[0] = h.shape[1] = INT64_C(1) << 32, "overflows");
    REFUSED(h.shape[0] = INT64_C(1) << 40, 64, GW_ERROR_MISMATCH,
            "max_message_bytes is 17179869184");
    REFUSED((void)0, 63, GW_ERROR_CORRUPT, "frame of 63 bytes");
    /* These headers are sound, but what follows them is not. */
    REFUSED((void)0, 192, GW_ERROR_CORRUPT, "frame of 192 bytes");
    REFUSED(h.record.rows = h.record.layout = GW_SPARSE, 192, GW_ERROR_CORRUPT, "index -1");
}

typedef struct {
    gw_group *group, *alone;
    gw_tensor *dense, *sparse;
    gw_parameters *list;
    gw_channel *channel;
    gw_message *forward, *back;
    gw_request *send, *receive;
    gw_schedule *schedule;
} handles;

static gw_status sum_a_tie(handles *h, int rank) {
    GWI_TRY(gw_parameters_create(h->alone, &h->list));
    GWI_TRY(gw_parameters_add(h->list, "tied", h->dense, rank ? GW_DENSE : GW_SPARSE, NULL));
    GWI_TRY(gw_parameters_commit(h->list));
    GWI_TRY(gw_parameters_set_gradients(h->list, !rank, NULL, &h->sparse));
    GWI_TRY(gw_parameters_tie(h->list, 0, h->group));
    return gw_parameters_sum_tied(h->list, GW_STREAM_NONE);
}

static gw_status use_everything(handles *h, int rank) {
    GWI_TRY(gw_schedule_create(GW_SCHEDULE_1F1B, rank, 2, 2, 4, &h->schedule));
    GWI_TRY(gw_channel_create(h->group, !rank, "fragile", NULL, &h->channel));
    GWI_TRY(gw_message_create(&h->forward));
    GWI_TRY(gw_message_create(&h->back));
    GWI_TRY(gw_message_add(h->forward, h->dense, GW_NEEDS_GRADIENT));
    GWI_TRY(gw_message_add(h->forward, h->sparse, GW_NEEDS_GRADIENT));
    GWI_TRY(SEND(h->channel, h->forward, &h->send));
    GWI_TRY(RECEIVE(h->channel, h->back, h->forward, &h->receive));
    GWI_TRY(WAIT(h->receive));
    GWI_TRY(WAIT(h->send));
    expect_message(h->back, h->forward);
    return sum_a_tie(h, rank);
}

/* Rank 1 may fail before it has opened its end, so it aborts the group, as a program would. */
RANK_TEST(any_allocation_may_fail, .ranks = {2}, .unjoined = true) {
    long doomed = 0;
    allocations_watch(-1);
    rank_join(self);
    for (bool failed[2] = {true, true}; failed[1]; doomed++) {
        allocations_watch(-1);
        handles h = {.group = rank_new_group(self),
                     .dense = patterned(1, GW_FLOAT32, INTS(4, 1)),
                     .sparse = sparse_of(GW_FLOAT32, 4, INTS(2), VALUES(1))};
        OK(gw_group_split(self->world, self->rank, 0, &h.alone));
        expect_note("allocation %ld fails on rank 1", doomed);
        allocations_watch(self->rank == 1 ? doomed : -1);
        const gw_status status = use_everything(&h, self->rank);
        if (self->rank == 1)
            RETURNS(status, allocations_failed() ? GW_ERROR_MEMORY : GW_OK);
        else if (status != GW_OK)
            FAILS(status, status == GW_ERROR_MEMORY ? status : GW_ERROR_ABORTED, "rank 1");
        if (status != GW_OK)
            OK(gw_group_abort(h.group, "out of memory"));
        rank_exchange(self, &(bool){allocations_failed()}, sizeof(bool), failed);
        EXPECT(failed[1] || status == GW_OK);
        EXPECT(!h.send || WAIT(h.send) != GW_PENDING);
        EXPECT(!h.receive || WAIT(h.receive) != GW_PENDING);
        RELEASE(h.group, h.alone, h.dense, h.sparse, h.list, h.channel, h.forward, h.back, h.send,
                h.receive, h.schedule);
    }
    EXPECT(doomed > 30);
    allocations_watch(-1);
    rank_leave(self);
    EXPECT_EQUAL(allocations_live(), 0);
}

/* Channels and reducers open a group first and give it its parent afterwards. */
RANK_TEST(an_abort_just_before_following_is_not_missed, .ranks = {2}, .shm_only = true) {
    gw_group *leader = rank_new_group(self), *follower = rank_new_group(self);
    if (self->rank == 0) {
        OK(gw_group_abort(leader, "in between"));
        gwi_group_set_parent(follower, leader);
    }
    FAILS(gw_barrier(follower, NULL), GW_ERROR_ABORTED, "in between");
    RELEASE(leader, follower);
}
