/*
 * Large device payloads move in a rendezvous: a blocking collective of the two ends' callers, which
 * launches what both have posted, in both directions, as one NCCL group call. So no kernel waits
 * for one that the peer has yet to get round to, and both ends launch in one order.
 *
 * A caller that waits for a payload makes an offer, and withdraws it if it leaves. The peer accepts
 * it from within any wait for another rank. A process has one offer open at a time, and meanwhile
 * accepts only on channels with a lower id, so that a ring of ranks cannot all wait for the next.
 */
#include "core/channel/channel.h"

#include "core/base/hash.h"

#include <sched.h>
#include <unistd.h>

/* A caller that only polls starts to linger after so many polls, a little longer each time. */
enum { POLLS_BEFORE_OFFER = 16 };
static const double POLL_SECONDS = 100e-6, LONGEST_POLL_SECONDS = 20e-3;
/* How long a send waits for the offer of a receiver that may be waiting already. */
static const double SEND_SECONDS = 500e-6;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held throughout a rendezvous */
static gw_channel *channels;                             /* all that have had a large payload */
static _Atomic(gwi_direction *) offering;                /* whose offer is open, or null */
static _Atomic pid_t process;                            /* that these belong to */

/* ---- The collective -------------------------------------------------------------------------- */

enum { SENT, RECEIVED };

typedef struct {
    gwi_collective collective;
    gw_channel *channel;
    gwi_device_payload *payloads[2]; /* those that are taken, by direction */
    bool moves[2];
} meeting;

static size_t pack(gwi_collective *collective, int rank, void *frame) {
    (void)rank;
    const meeting *self = (meeting *)collective;
    const bool has[] = {self->payloads[SENT], self->payloads[RECEIVED]};
    return gwi_copy(frame, has, sizeof has);
}

static gw_status unpack(gwi_collective *collective) {
    meeting *self = (meeting *)collective;
    const char *has = collective->group->team->peers[self->channel->peer].payload;
    for (int way = SENT; way <= RECEIVED; way++)
        self->moves[way] = self->payloads[way] && has[!way];
    return GW_OK;
}

typedef struct {
    gw_group *group;
    gwi_operand *next; /* every second one is this direction's */
    void **copies;
} span_list;

static gw_status list_span(void *user, char *data, size_t bytes, void *copy) {
    span_list *list = user;
    *list->next = gwi_operand_of(list->group, data, bytes, 1);
    list->next += 2;
    if (copy)
        *list->copies++ = copy;
    return GW_OK;
}

static gw_status launch(const meeting *self, gwi_op op, gwi_operand *operands, void **copies,
                        gwi_stream stream) {
    gw_group *group = self->collective.group;
    for (size_t i = 0; i < op.count; i++)
        operands[i] = gwi_operand_of(group, NULL, 0, 1);
    for (int way = SENT; way <= RECEIVED; way++) {
        const gwi_device_payload *payload = self->payloads[way];
        if (!self->moves[way])
            continue;
        GWI_TRY(gwi_ops_begin(group, payload->device, NULL, &stream));
        GWI_TRY(gwi_payload_begin(payload));
        GWI_TRY(gwi_payload_visit(payload, list_span, &(span_list){group, operands + way, copies}));
        GWI_TRY(gwi_device_order(op.device, payload->stream, stream));
    }
    GWI_TRY(gwi_op_run(group, &op));
    if (self->moves[RECEIVED]) {
        GWI_TRY(gwi_ops_hold_back(group, self->payloads[RECEIVED]->stream));
        GWI_TRY(gwi_payload_end(self->payloads[RECEIVED]));
    }
    for (int way = SENT; way <= RECEIVED; way++)
        if (self->moves[way])
            GWI_TRY(gwi_ops_completion(group, self->payloads[way]->completion));
    return GW_OK;
}

static gw_status run(gwi_collective *collective) {
    const meeting *self = (meeting *)collective;
    const int peer = self->channel->peer;
    gwi_op op = {.kind = GWI_SEND_RECEIVE, .to = peer, .from = peer};
    for (int way = SENT; way <= RECEIVED; way++)
        if (self->moves[way]) {
            op.device = self->payloads[way]->device;
            op.count = GWI_MAX(op.count, 4 * (size_t)self->payloads[way]->message->count);
        }
    if (!op.device)
        return GW_OK;
    gwi_stream stream;
    GWI_TRY(gwi_ops_begin(collective->group, op.device, NULL, &stream));
    GWI_SCOPED_FREE gwi_operand *operands =
        gwi_allocate(op.count, sizeof *operands + sizeof(void *), "a message");
    if (!(op.operands = operands))
        return GW_ERROR_MEMORY;
    void **copies = (void **)(operands + op.count);
    const gw_status status =
        gwi_ops_end(collective->group, op.device, launch(self, op, operands, copies, stream));
    for (; *copies; copies++)
        op.device->ops->free(status == GW_OK ? stream : self->payloads[SENT]->stream, *copies);
    return status;
}

/* Not gwi_request_submit(), whose destructors could want the lock. A failure fails the channel. */
static gw_status run_here(gwi_collective *collective) {
    collective->work.on_caller = true;
    gwi_queue_add(&collective->group->queue, &collective->work);
    return gwi_queue_wait(&collective->group->queue, &collective->work, GW_UNTIL_DONE);
}

static bool take(gwi_device_payload *payload, gwi_payload_stage posted) {
    return atomic_compare_exchange_strong(&payload->stage, &posted, GWI_TAKEN);
}

static void give_back(gw_channel *channel, gwi_direction *direction, gwi_payload_stage stage) {
    direction->payload.stage = stage;
    gwi_eventcount_notify(gwi_link_eventcount(&channel->pair->context->link));
}

static void meet(gw_channel *channel) {
    static const gwi_phases phases = {pack, unpack, run};
    gwi_direction *directions[] = {&channel->sends, &channel->receives};
    meeting self = {.channel = channel};
    gwi_collective_init(&self.collective, channel->rendezvous, &phases, "a message's GPU tensors",
                        0, 0);
    for (int way = SENT; way <= RECEIVED; way++)
        if (take(&directions[way]->payload, GWI_MOVE_POSTED))
            self.payloads[way] = &directions[way]->payload;
    const bool has_run = run_here(&self.collective) == GW_OK;
    for (int way = SENT; way <= RECEIVED; way++)
        if (self.payloads[way])
            give_back(channel, directions[way],
                      has_run && self.moves[way] ? GWI_LAUNCHED : GWI_MOVE_POSTED);
}

/* ---- Offers --------------------------------------------------------------------------------- */

/*
 * An OFFER gets an ACCEPT, and that gets a GO, after which both ends enter the collective. Or it is
 * followed by a WITHDRAW, and by no other until that has its ACK. So a lane always has room.
 */
typedef enum { OFFER = 1, ACCEPT, GO, WITHDRAW, ACK } signal_kind;

/* A failure fails the channel. */
static void send_signal(gw_channel *channel, signal_kind kind) {
    gw_group *group = channel->rendezvous;
    void *frame;
    const gw_status status = gwi_member_reserve(group, channel->peer, &frame);
    if (status != GW_OK) {
        (void)gwi_group_fail(group, status);
        return;
    }
    *(signal_kind *)frame = kind;
    gwi_member_commit(group, channel->peer, GWI_CACHE_LINE);
}

static bool is_offered(const gw_channel *channel) {
    return offering && offering->channel == channel;
}

/* Stops, and returns true, at one that lets this end go ahead. */
static bool read_signals(gw_channel *channel) {
    gwi_lane *lane = channel->rendezvous->members[channel->peer].lane;
    size_t bytes;
    for (const signal_kind *frame;
         !channel->pair->failed && (frame = lane->ops->peek(lane, &bytes));) {
        const signal_kind kind = *frame;
        gwi_member_consume(channel->rendezvous, channel->peer, bytes);
        if (kind == OFFER || kind == WITHDRAW || kind == GO)
            channel->has_peers_offer = kind == OFFER;
        channel->awaits_ack &= kind != ACK;
        if (kind == WITHDRAW) {
            send_signal(channel, ACK);
            break; /* so that an end which has accepted sees it, and not the next offer */
        }
        if (kind == GO || (kind == ACCEPT && is_offered(channel)))
            return true;
    }
    return false;
}

static void withdraw(void) {
    gw_channel *channel = offering->channel;
    offering = NULL;
    channel->awaits_ack = true;
    if (!channel->pair->failed)
        send_signal(channel, WITHDRAW);
}

/* The peer is waiting, so it soon answers or withdraws. */
static void accept_offer(gw_channel *channel) {
    gw_group *group = channel->rendezvous;
    if (is_offered(channel))
        withdraw();
    send_signal(channel, ACCEPT);
    gwi_wait wait = {0};
    for (const double since = gwi_now(); !read_signals(channel);) {
        const gw_status status = gwi_member_check_deadline(group, channel->peer, since);
        if (!channel->has_peers_offer)
            return;
        if (status != GW_OK) {
            (void)gwi_group_fail(group, status);
            return;
        }
        gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    }
    meet(channel);
}

/* If both ends have offered, the pair's rank 0 gives way. */
static bool may_accept(const gw_channel *channel) {
    if (!channel->has_peers_offer || channel->pair->failed)
        return false;
    return is_offered(channel) ? channel->pair->rank == 0
                               : !offering || channel->pair->id < offering->channel->pair->id;
}

static bool try_lock(void) {
    return process == getpid() && !gwi_interrupt_is_running() && pthread_mutex_trylock(&lock) == 0;
}

static bool answer_offers(bool may_start) {
    if (!try_lock())
        return false;
    gw_channel *acceptable = NULL, *each = channels;
    for (; each && !read_signals(each); each = each->next_with_rendezvous)
        acceptable = may_accept(each) ? each : acceptable;
    if (each) {
        offering = NULL;
        send_signal(each, GO);
        meet(each);
    } else if (acceptable && may_start) {
        accept_offer(acceptable);
    }
    pthread_mutex_unlock(&lock);
    return each || acceptable;
}

static void offer(gwi_direction *direction) {
    gw_channel *channel = direction->channel;
    if (direction->payload.stage != GWI_MOVE_POSTED || !direction->payload.is_matched || offering ||
        !try_lock())
        return;
    if (!offering && !channel->awaits_ack) {
        offering = direction;
        send_signal(channel, OFFER);
    }
    pthread_mutex_unlock(&lock);
}

static void linger(gwi_direction *direction, double seconds, bool offers) {
    const double since = gwi_now();
    while (direction->payload.stage == GWI_MOVE_POSTED && gwi_now() - since < seconds) {
        if (offers)
            offer(direction);
        (void)answer_offers(true);
        sched_yield();
    }
}

void gwi_rendezvous_linger(gwi_direction *direction) {
    linger(direction, SEND_SECONDS, false);
}

void gwi_rendezvous_leave(const gwi_direction *direction) {
    if (offering != direction || gwi_interrupt_is_running())
        return;
    GWI_SCOPED_LOCK(&lock);
    if (offering == direction)
        withdraw();
}

gw_status gwi_rendezvous_enlist(gw_channel *channel) {
    if (channel->rendezvous)
        return GW_OK;
    /* A transfer must not block. */
    if (pthread_mutex_trylock(&lock) != 0)
        return GW_PENDING;
    gw_group *pair = channel->pair, *group = NULL;
    const int job_ranks[] = {pair->members[0].job_rank, pair->members[1].job_rank};
    const gw_status status =
        channel->rendezvous
            ? GW_OK
            : gwi_group_open(pair->context, gwi_hash_number(pair->id, 2), 2, job_ranks, &group);
    if (group) {
        gwi_group_make_part_of(group, pair);
        channel->rendezvous = group;
        channel->next_with_rendezvous = channels;
        channels = channel;
        process = getpid();
        gwi_wait_duty = answer_offers;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void gwi_rendezvous_remove(gw_channel *channel) {
    if (!channel->rendezvous)
        return;
    pthread_mutex_lock(&lock);
    gw_channel **link = &channels;
    while (*link != channel)
        link = &(*link)->next_with_rendezvous;
    *link = channel->next_with_rendezvous;
    gwi_wait_duty = channels ? answer_offers : NULL;
    pthread_mutex_unlock(&lock);
    gwi_release(channel->rendezvous);
}

/* ---- Completing partitioned entries ---------------------------------------------------------- */

static gw_status gather_slices(const gwi_device_payload *payload, gw_group *group) {
    const gw_message *message = payload->message;
    gwi_stream stream;
    GWI_TRY(gwi_completion_wait(payload->completion, GW_UNTIL_DONE));
    GWI_TRY(gwi_ops_begin(group, payload->device, NULL, &stream));
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (!(message->entries[i].flags & GW_PARTITIONED) || !tensor->device)
            continue;
        /* All slices but the last ones are as long as the first. */
        gwi_operand slices = gwi_operand_of(group, tensor->data, gwi_tensor_bytes(tensor), 1);
        slices.shards.granule =
            GWI_MAX(gwi_message_span_at(message, 2 * i + 1, 0, payload->parts).bytes, 1);
        GWI_TRY(gwi_op_run(group, &(gwi_op){.kind = GWI_ALL_GATHER,
                                            .device = payload->device,
                                            .operands = &slices,
                                            .count = 1}));
    }
    gwi_event_destroy(payload->device, &payload->completion->event);
    return gwi_ops_completion(group, payload->completion);
}

static gw_status run_gather(gwi_collective *collective) {
    const gwi_device_payload *payload = ((meeting *)collective)->payloads[RECEIVED];
    return gwi_ops_end(collective->group, payload->device,
                       gather_slices(payload, collective->group));
}

static void gather(gw_channel *channel) {
    static const gwi_phases phases = {NULL, NULL, run_gather};
    meeting self = {.payloads[RECEIVED] = &channel->receives.payload};
    gwi_collective_init(&self.collective, channel->gather_group, &phases,
                        "gathering slices on a GPU", 0, 0);
    const gw_status status = run_here(&self.collective);
    if (status != GW_OK)
        (void)gwi_group_fail(channel->pair, status);
    give_back(channel, &channel->receives, status == GW_OK ? GWI_LAUNCHED : GWI_GATHER_POSTED);
}

void gwi_rendezvous_seek(gwi_direction *direction, bool stays) {
    gw_channel *channel = direction->channel;
    gwi_device_payload *payload = &direction->payload;
    if (payload->stage == GWI_NOT_POSTED || gwi_thread_is_ours() || gwi_interrupt_is_running())
        return;
    const int polls = stays ? 0 : ++payload->polls - POLLS_BEFORE_OFFER;
    if ((stays || polls > 0) && take(payload, GWI_GATHER_POSTED))
        gather(channel);
    if (stays)
        offer(direction);
    else if (polls > 0 && payload->is_matched)
        linger(direction, GWI_MIN(polls * POLL_SECONDS, LONGEST_POLL_SECONDS), true);
    (void)answer_offers(true);
}
