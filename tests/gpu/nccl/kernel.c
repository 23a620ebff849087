/* Moving and combining data. A kernel waits for the other ranks until it is aborted. */
#include "tests/gpu/nccl/double.h"
#include "tests/support/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A signature and then the data, through one pipe. */
typedef struct {
    rank_pipe *pipe;
    bool writes;
    signature wanted, sent;
    char *data;
    size_t bytes, done;
} stream;

typedef struct {
    stream *streams;
    int count;
} traffic;

static void add_stream(traffic *all, const communicator *self, int peer, bool writes,
                       signature what, const char *data, size_t bytes) {
    all->streams = realloc(all->streams, (size_t)(all->count + 1) * sizeof *all->streams);
    what.kind = what.kind == RECEIVE ? SEND : what.kind;
    rank_pipe *pipe = &self->shared->pipes[writes ? self->rank : peer][writes ? peer : self->rank];
    all->streams[all->count++] = (stream){pipe, writes, what, what, (char *)data, bytes, 0};
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t pump(stream *self, char *data, size_t bytes) {
    rank_pipe *pipe = self->pipe;
    const uint64_t written = pipe->written, read = pipe->read;
    const size_t at = (self->writes ? written : read) % PIPE_BYTES, held = written - read;
    bytes = least(least(bytes, PIPE_BYTES - at), self->writes ? PIPE_BYTES - held : held);
    memcpy(self->writes ? pipe->data + at : data, self->writes ? data : pipe->data + at, bytes);
    *(self->writes ? &pipe->written : &pipe->read) += bytes;
    self->done += bytes;
    return bytes;
}

static size_t advance(stream *self) {
    const size_t lead = sizeof self->sent;
    if (self->done >= lead)
        return pump(self, self->data + (self->done - lead), self->bytes + lead - self->done);
    const size_t moved = pump(self, (char *)&self->sent + self->done, lead - self->done);
    if (self->done == lead && memcmp(&self->sent, &self->wanted, lead) != 0)
        misuse("call %d of %zu elements of type %d met call %d of %zu of type %d",
               self->wanted.kind, (size_t)self->wanted.count, self->wanted.type, self->sent.kind,
               (size_t)self->sent.count, self->sent.type);
    return moved;
}

/* Streams through one pipe go in the order of their calls. */
static bool move_all(const communicator *self, traffic *all) {
    while (!self->aborted) {
        const bool stalls = test_nccl.stall_kernels || self->state == GWI_NCCL_REMOTE_ERROR;
        size_t moved = 0;
        bool is_done = !stalls, is_taken[2][MOST_RANKS * MOST_RANKS] = {0};
        for (stream *each = all->streams; !stalls && each < all->streams + all->count; each++) {
            bool *taken = &is_taken[each->writes][each->pipe - self->shared->pipes[0]];
            if (each->done == sizeof each->sent + each->bytes || *taken)
                continue;
            moved += advance(each);
            *taken = true;
            is_done = false;
        }
        if (is_done)
            return true;
        if (!moved)
            usleep(100);
    }
    return false;
}

static const gw_dtype dtypes[] = {GW_INT8,   GW_UINT8,   GW_INT32,   GW_UINT32,  GW_INT64,
                                  GW_UINT64, GW_FLOAT16, GW_FLOAT32, GW_FLOAT64, GW_BFLOAT16};

static void combine_integers(signature what, char *total, const char *next) {
    const gw_dtype dtype = dtypes[what.type];
    const size_t unit = type_bytes(what.type);
    const bool is_signed = dtype == GW_INT8 || dtype == GW_INT32 || dtype == GW_INT64;
    const uint64_t a = element_bits(dtype, total, 0), b = element_bits(dtype, next, 0),
                   sign = (uint64_t)is_signed << (8 * unit - 1);
    const bool takes_next = ((b ^ sign) < (a ^ sign)) == (what.reduction == GWI_NCCL_MIN);
    const uint64_t result = what.reduction == GWI_NCCL_SUM ? a + b : takes_next ? b : a;
    memcpy(total, &result, unit);
}

/* Each addition rounds to the element's type, and the minimum and maximum drop NaN. */
static void combine(signature what, char *total, const char *next) {
    if (what.type == GWI_NCCL_FLOAT32 && what.reduction == GWI_NCCL_SUM) {
        *(float *)total += *(const float *)next;
    } else if (what.type >= GWI_NCCL_FLOAT16) {
        const gw_dtype dtype = dtypes[what.type];
        const double a = element_get(dtype, total, 0), b = element_get(dtype, next, 0);
        element_set(dtype, total, 0,
                    what.reduction == GWI_NCCL_SUM   ? a + b
                    : what.reduction == GWI_NCCL_MIN ? fmin(a, b)
                                                     : fmax(a, b));
    } else {
        combine_integers(what, total, next);
    }
}

/* As around a ring: which rank's value comes first depends on the element. */
static void reduce(const communicator *self, const call *made, const char *parts) {
    const size_t unit = type_bytes(made->what.type), count = made->what.count,
                 ranks = (size_t)self->ranks;
    for (size_t i = 0; i < count; i++) {
        const size_t first = i * ranks / count;
        char *total = memcpy(made->output + i * unit, parts + (first * count + i) * unit, unit);
        for (size_t step = 1; step < ranks; step++)
            combine(made->what, total, parts + ((first + step) % ranks * count + i) * unit);
    }
}

/* Every rank gets a part from every other. In a broadcast all but the root's are empty. */
static void run_collective(const communicator *self, const call *made) {
    const signature what = made->what;
    const size_t part = what.count * type_bytes(what.type);
    const bool broadcasts = what.kind == BROADCAST;
    char *parts = malloc(part * (size_t)self->ranks + 1);
    traffic all = {0};
    for (int rank = 0; rank < self->ranks; rank++) {
        add_stream(&all, self, rank, true, what,
                   made->input + (what.kind == REDUCE_SCATTER ? part * (size_t)rank : 0),
                   broadcasts && self->rank != what.root ? 0 : part);
        add_stream(&all, self, rank, false, what, parts + part * (size_t)rank,
                   broadcasts && rank != what.root ? 0 : part);
    }
    if (move_all(self, &all) && part) {
        if (broadcasts)
            memcpy(made->output, parts + part * (size_t)what.root, part);
        else if (what.kind == ALL_GATHER)
            memcpy(made->output, parts, part * (size_t)self->ranks);
        else
            reduce(self, made, parts);
    }
    free(parts);
    free(all.streams);
}

static void run_exchange(const kernel *work) {
    traffic all = {0};
    for (const call *each = work->calls; each < work->calls + work->count; each++) {
        const bool sends = each->what.kind == SEND;
        add_stream(&all, work->owner, each->peer, sends, each->what,
                   sends ? each->input : each->output,
                   each->what.count * type_bytes(each->what.type));
    }
    move_all(work->owner, &all);
    free(all.streams);
}

void run_kernel(void *user) {
    kernel *work = user;
    void (*const hook)(void) = test_nccl.before_kernel;
    if (hook)
        hook();
    if (test_nccl.fail_kernels)
        work->owner->state = refuse(GWI_NCCL_REMOTE_ERROR, "the test cut a link");
    await_turn(work);
    if (work->calls[0].what.kind >= SEND)
        run_exchange(work);
    for (int i = 0; i < work->count && work->calls[0].what.kind < SEND; i++)
        run_collective(work->owner, &work->calls[i]);
    end_turn(work);
    let_go(work->owner);
    free(work->calls);
    free(work);
}
