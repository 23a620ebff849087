/*
 * All processes of a job append to one file, under a lock. Each write replaces the closing bracket
 * and ends in a new one, so the file is whole JSON whenever a job ends or is killed.
 */
#include "core/base/trace.h"

#include "core/base/deadline.h"
#include "core/base/eventcount.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/base/object.h"
#include "core/base/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char TAIL[] = "\n]\n";
static const double FLUSH_SECONDS = 0.5, LOCK_SECONDS = 1;

enum { TAIL_BYTES = sizeof TAIL - 1, BUFFER_BYTES = 64 << 10, EVENT_BYTES = 16 << 10 };
/* Bytes of the file that serve as locks: one for the writer, one that all its users share. */
enum { WRITING, IN_USE };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool is_open;
    int file, process, rows, most_ranks;
    double clock_offset;
    _Atomic size_t used;
    gwi_eventcount first_event; /* of the buffer */
    char buffer[BUFFER_BYTES + TAIL_BYTES];
} trace;
static _Thread_local int thread_row;

struct gwi_trace_writer {
    pthread_t thread;
    atomic_bool stopping;
    gwi_eventcount stop;
};

static bool lock_byte(int byte, short type) {
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(trace.file, F_SETLK, &range) == 0;
}

/* A stopped rank may hold the lock, and must not hang this one. */
static bool begin_writing(void) {
    const double until = gwi_now() + LOCK_SECONDS;
    while (!lock_byte(WRITING, F_WRLCK)) {
        if ((errno != EAGAIN && errno != EACCES) || gwi_now() > until)
            return false;
        usleep(200);
    }
    return true;
}

static bool append_buffer(void) {
    struct stat about;
    if (fstat(trace.file, &about) != 0)
        return false;
    const off_t end = GWI_MAX(about.st_size - TAIL_BYTES, 0);
    trace.buffer[0] = end ? ',' : '[';
    const size_t bytes = trace.used + gwi_copy(trace.buffer + trace.used, TAIL, TAIL_BYTES);
    if (pwrite(trace.file, trace.buffer, bytes, end) == (ssize_t)bytes)
        return true;
    if (ftruncate(trace.file, about.st_size) == 0 && end)
        (void)!pwrite(trace.file, TAIL, TAIL_BYTES, end);
    return false;
}

static void flush(void) {
    if (trace.used) {
        if (!begin_writing() || !append_buffer())
            gwi_log("%zu bytes of the trace could not be written", (size_t)trace.used);
        lock_byte(WRITING, F_UNLCK);
    }
    trace.used = 0;
}

/* Jansson refuses a name that is not UTF-8, and its span must not be lost: that one gets '?'s. */
static json_t *text_of(const char *name) {
    json_t *text = json_string(name);
    if (text)
        return text;
    char plain[GWI_MESSAGE_BYTES];
    (void)snprintf(plain, sizeof plain, "%s", name);
    for (char *at = plain; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(plain);
}

/* Takes `event`, which is null if there was no memory for it. */
static void record(json_t *event) {
    char *at = trace.buffer + trace.used;
    const size_t room = EVENT_BYTES - 2,
                 bytes = json_dumpb(event, at + 2, room, JSON_COMPACT | JSON_REAL_PRECISION(16));
    json_decref(event);
    if (bytes && bytes <= room)
        trace.used += gwi_copy(at, ",\n", 2) + bytes;
    if (at == trace.buffer)
        gwi_eventcount_notify(&trace.first_event);
    if (trace.used > BUFFER_BYTES - EVENT_BYTES)
        flush();
}

static void record_label(const char *kind, int row, const char *key, json_t *value) {
    record(json_pack("{ss ss si si s{so}}", "ph", "M", "name", kind, "pid", trace.process, "tid",
                     row, "args", key, value));
}

void gwi_trace_flush(void) {
    GWI_SCOPED_LOCK(&lock);
    flush();
}

static void write_behind(void *user) {
    gwi_trace_writer *self = user;
    while (!self->stopping) {
        const uint32_t event = gwi_eventcount_prepare(&trace.first_event),
                       stop = gwi_eventcount_prepare(&self->stop);
        if (self->stopping)
            return;
        if (!trace.used) {
            gwi_eventcount_wait(&trace.first_event, event, -1);
            continue;
        }
        gwi_eventcount_wait(&self->stop, stop, FLUSH_SECONDS);
        gwi_trace_flush();
    }
}

static gw_status start_writer(gwi_trace_writer **writer) {
    gwi_trace_writer *made = gwi_allocate(1, sizeof *made, "the trace");
    if (!made)
        return GW_ERROR_MEMORY;
    const gw_status status = gwi_thread_start(&made->thread, "gw-trace", write_behind, made);
    if (status == GW_OK)
        *writer = made;
    else
        free(made);
    return status;
}

void gwi_trace_close(gwi_trace_writer *writer) {
    if (!writer)
        return;
    writer->stopping = true;
    gwi_eventcount_notify(&writer->stop);
    gwi_eventcount_notify(&trace.first_event);
    pthread_join(writer->thread, NULL);
    free(writer);
    gwi_trace_flush();
}

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    if (trace.is_open)
        close(trace.file);
    trace.is_open = false;
    trace.used = 0;
    trace.most_ranks = thread_row = 0;
}

static void watch_process(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
    (void)atexit(gwi_trace_flush);
}

/* The first process to come finds the file unused, and empties it. */
static gw_status claim_file(const char *path) {
    struct stat about;
    if (fstat(trace.file, &about) != 0 || !S_ISREG(about.st_mode))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "GRADWIRE_TRACE is \"%s\", but must be a plain file",
                        path);
    if (!begin_writing() || (lock_byte(IN_USE, F_WRLCK) && ftruncate(trace.file, 0) != 0) ||
        !lock_byte(IN_USE, F_RDLCK))
        return GWI_FAIL_ERRNO("cannot lock \"%s\" for GRADWIRE_TRACE", path);
    lock_byte(WRITING, F_UNLCK);
    return GW_OK;
}

static gw_status open_file(const char *path) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
    trace.file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (trace.file < 0)
        return GWI_FAIL_ERRNO("cannot open \"%s\" for GRADWIRE_TRACE", path);
    const gw_status status = claim_file(path);
    trace.is_open = status == GW_OK;
    if (!trace.is_open)
        close(trace.file);
    /* Hosts share the wall clock. Its low bits leave a double room for nanoseconds. */
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    trace.clock_offset =
        (double)(wall.tv_sec % (1 << 20)) + 1e-9 * (double)wall.tv_nsec - gwi_now();
    /* Process ids repeat across hosts, and a process has a rank in each of its contexts. */
    trace.process = 1 + (int)(gwi_hash((uint64_t)getpid(), &wall, sizeof wall) >> 34);
    return status;
}

gw_status gwi_trace_open(int rank, int ranks, gwi_trace_writer **writer) {
    const char *path = gwi_setting_unless_off("GRADWIRE_TRACE");
    if (!path)
        return GW_OK;
    GWI_SCOPED_LOCK(&lock);
    if (!trace.is_open)
        GWI_TRY(open_file(path));
    if (ranks > trace.most_ranks) {
        trace.most_ranks = ranks;
        record_label("process_name", 0, "name", json_sprintf("rank %d", rank));
        record_label("process_sort_index", 0, "sort_index", json_integer(rank));
        flush();
    }
    return start_writer(writer);
}

int gwi_trace_add_row(const char *name) {
    GWI_SCOPED_LOCK(&lock);
    const int row = ++trace.rows;
    record_label("thread_name", row, "name", text_of(name));
    return row;
}

int gwi_trace_thread_row(void) {
    if (!thread_row)
        thread_row = gwi_trace_add_row("calls");
    return thread_row;
}

static double timestamp(double time) {
    return 1e6 * (time + trace.clock_offset);
}

void gwi_trace_span(int row, const char *name, double since, const char *outcome) {
    gwi_trace_waiting_span(row, name, since, outcome, (gwi_waited){0});
}

void gwi_trace_waiting_span(int row, const char *name, double since, const char *outcome,
                            gwi_waited waited) {
    const double seconds = gwi_now() - since;
    const bool has_waited = waited.seconds > 0;
    GWI_SCOPED_LOCK(&lock);
    record(json_pack("{ss so si si sf sf s{so* so* so*}}", "ph", "X", "name", text_of(name), "pid",
                     trace.process, "tid", row, "ts", timestamp(since), "dur",
                     (double)(int64_t)(1e9 * seconds) / 1e3, "args", "outcome",
                     outcome ? text_of(outcome) : NULL, "waited",
                     has_waited ? json_real(waited.seconds) : NULL, "waited_for",
                     has_waited ? json_integer(waited.rank) : NULL));
}

void gwi_trace_stall(const char *call, gwi_waited waited, const char *last) {
    const int row = gwi_trace_thread_row();
    GWI_SCOPED_LOCK(&lock);
    record(json_pack("{ss ss ss si si sf s{so sf si so}}", "ph", "i", "s", "p", "name", "stall",
                     "pid", trace.process, "tid", row, "ts", timestamp(gwi_now()), "args", "call",
                     text_of(call), "waited", waited.seconds, "waited_for", waited.rank, "last",
                     text_of(last)));
    flush();
}
