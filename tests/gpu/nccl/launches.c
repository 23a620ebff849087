/* The rules that span communicators: which thread may launch, and in what order. */
#include "tests/gpu/nccl/double.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CARDS = 64, MOST_PROCESSES = 64 };

typedef struct {
    uint64_t launched;
    _Atomic uint64_t ended;
    const communicator *last; /* of the last launch, with its thread */
    pthread_t thread;
} card;

static card cards[MOST_CARDS];
static struct {
    int process;
    uint64_t launches;
} peers[MOST_PROCESSES];
/* A kernel was aborted, perhaps one that its peers never launched. */
static atomic_bool has_lost_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool involves(const kernel *work, int rank) {
    bool found = work->calls[0].what.kind < SEND;
    for (int i = 0; i < work->count; i++)
        found |= work->calls[i].peer == rank;
    return found && rank != work->owner->rank;
}

/* As NCCL connects: on the host, when a call first needs it, and with no deadline. */
static bool connect_peers(const kernel *work) {
    const communicator *self = work->owner;
    for (int rank = 0; rank < self->ranks; rank++)
        if (involves(work, rank) && !test_nccl.stall_connecting)
            self->shared->connected[self->rank][rank] = true;
    for (int rank = 0; rank < self->ranks; rank++)
        while (involves(work, rank) && !self->shared->connected[rank][self->rank] && !self->aborted)
            usleep(100);
    return !self->aborted;
}

static uint64_t count_launch_with(int process) {
    int at = 0;
    while (peers[at].process && peers[at].process != process)
        at++;
    peers[at].process = process;
    return ++peers[at].launches;
}

/* Whichever of two ranks launches second compares. */
static void check_order(const communicator *self, int peer) {
    rank_pipe *own = &self->shared->pipes[self->rank][peer],
              *theirs = &self->shared->pipes[peer][self->rank];
    const uint64_t number = own->launches, place = count_launch_with(self->shared->processes[peer]);
    own->places[number % KEPT_PLACES] = has_lost_count ? 0 : place;
    own->launches++;
    if (has_lost_count || theirs->launches <= number || theirs->launches - number >= KEPT_PLACES)
        return;
    const uint64_t their_place = theirs->places[number % KEPT_PLACES];
    if (their_place && their_place != place)
        misuse("two ranks launched in different orders");
}

static void take_turn(kernel *work) {
    const communicator *self = work->owner;
    card *own = &cards[self->card];
    pthread_mutex_lock(&lock);
    if (own->ended < own->launched && own->last != self &&
        !pthread_equal(own->thread, pthread_self()))
        misuse("two threads launched on two communicators of card %d", self->card);
    own->last = self;
    own->thread = pthread_self();
    work->turn = own->launched++;
    for (int rank = 0; rank < self->ranks; rank++)
        if (involves(work, rank))
            check_order(self, rank);
    pthread_mutex_unlock(&lock);
}

static void count(const kernel *work) {
    unsigned kinds = 0;
    char thread[16] = "";
    for (int i = 0; i < work->count; i++)
        kinds |= 1U << work->calls[i].what.kind;
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    test_nccl.sends_with_receives += kinds == (1U << SEND | 1U << RECEIVE);
    test_nccl.on_library_threads += strncmp(thread, "gw-", 3) == 0;
    test_nccl.kernels++;
}

gwi_nccl_result launch(kernel *work) {
    communicator *self = work->owner;
    self->references++;
    take_turn(work);
    const bool is_connected = connect_peers(work);
    count(work);
    if (!device_controls()->enqueue(self->card, (intptr_t)work->stream, run_kernel, work))
        misuse("the stream is not one of card %d", self->card);
    return is_connected ? GWI_NCCL_SUCCESS
                        : refuse(GWI_NCCL_REMOTE_ERROR, "aborted while connecting");
}

void await_turn(const kernel *work) {
    while (cards[work->owner->card].ended != work->turn)
        usleep(100);
}

void end_turn(const kernel *work) {
    has_lost_count |= work->owner->aborted;
    cards[work->owner->card].ended++;
}
