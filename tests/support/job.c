#include "tests/support/job.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 500, SLOT_BYTES = 1 << 16, PATIENT_SECONDS = 40 };

typedef struct {
    _Atomic pid_t pid;
    atomic_int meetings;
    atomic_bool doomed, exited;
    expect_trail trail;
    char slot[SLOT_BYTES];
} seat;

/* Memory that the test's process and its ranks all see. */
static struct {
    atomic_int first_failed; /* a rank plus one: the others' failures follow from its exit */
    seat seats[MOST_RANKS];
} * board;

static int own_rank;
static char report[4000];

/* ---- In a rank ------------------------------------------------------------------------------ */

void rank_join(test_rank *self) {
    OK(gw_context_create(&self->options, &self->context));
    OK(gw_context_world(self->context, &self->world));
}

void rank_leave(test_rank *self) {
    OK(gw_release(self->world));
    OK(gw_release(self->context));
    self->world = NULL;
    self->context = NULL;
}

gw_counters rank_counters(const test_rank *self) {
    gw_counters counters = {.size = sizeof counters};
    OK(gw_context_counters(self->context, &counters));
    return counters;
}

gw_group *rank_new_group(test_rank *self) {
    gw_group *group = NULL;
    OK(gw_group_split(self->world, 0, 0, &group));
    return group;
}

void rank_meet(test_rank *self) {
    const int meeting = ++board->seats[self->rank].meetings;
    for (int other = 0; other < self->ranks; other++)
        while (board->seats[other].meetings < meeting && !board->seats[other].exited)
            usleep(POLL_MICROSECONDS);
}

int32_t rank_exchange(void *user, const void *mine, int64_t bytes, void *all) {
    test_rank *self = user;
    EXPECT(bytes <= SLOT_BYTES);
    memcpy(board->seats[self->rank].slot, mine, (size_t)bytes);
    rank_meet(self);
    for (int other = 0; other < self->ranks; other++)
        memcpy((char *)all + other * bytes, board->seats[other].slot, (size_t)bytes);
    rank_meet(self);
    return 0;
}

void rank_kill(int victim) {
    EXPECT(board->seats[victim].pid > 0);
    board->seats[victim].doomed = true;
    kill(board->seats[victim].pid, SIGKILL);
}

bool rank_has_exited(int other) {
    return board->seats[other].exited;
}

void rank_await_exit(int other) {
    while (!rank_has_exited(other))
        usleep(POLL_MICROSECONDS);
}

static void exit_as_failed(void) {
    int none = 0;
    atomic_compare_exchange_strong(&board->first_failed, &none, own_rank + 1);
    _exit(EXIT_FAILURE);
}

/* Loading UCX is slow on a busy machine, and must not eat into a short deadline. */
static void load_backends(void) {
    gw_library_info library = {.size = sizeof library};
    OK(gw_library_describe(&library));
    gw_backend_info backend = {.size = sizeof backend, .name = ""};
    for (int i = 0; i < library.backends && strcmp(backend.name, "ucx") != 0; i++)
        OK(gw_backend_describe(i, &backend));
}

static int host_of(const test_job *job, int rank) {
    return job->wire == WIRE_HOSTS ? job->placement[rank] - '0' : 0;
}

static int count_hosts(const test_job *job) {
    int hosts = 1;
    for (int rank = 0; rank < job->ranks; rank++)
        if (host_of(job, rank) >= hosts)
            hosts = host_of(job, rank) + 1;
    return hosts;
}

static void move_to_host(test_rank *self, const test_job *job) {
    for (int rank = 0; rank < job->ranks; rank++)
        self->host_of[rank] = host_of(job, rank);
    EXPECT_THAT(network_enter(self->host_of[self->rank]), "cannot enter a host: %m");
    self->options.transport = GW_TRANSPORT_AUTO;
    static char rendezvous[32];
    (void)snprintf(rendezvous, sizeof rendezvous, "192.0.2.%d:29400", self->host_of[0] + 1);
    self->options.rendezvous = rendezvous;
    self->options.secret = "known to the test's ranks";
    unsetenv("UCX_NET_DEVICES"); /* no interface here leads out of the test */
}

__attribute__((noreturn)) static void be_rank(const test_job *job, int rank, const char *name) {
    own_rank = rank;
    board->seats[rank].pid = getpid();
    expect_redirect(&board->seats[rank].trail, exit_as_failed);
    if (job->wire == WIRE_UCX_SHM)
        setenv("UCX_TLS", "sm,self", 1);

    test_rank self = {
        .rank = rank, .ranks = job->ranks, .wire = job->wire, .hosts = count_hosts(job)};
    OK(gw_context_options_init(&self.options, sizeof self.options));
    self.options.rank = rank;
    self.options.ranks = job->ranks;
    self.options.job = name;
    self.options.transport = job->wire == WIRE_SHM ? GW_TRANSPORT_SHM : GW_TRANSPORT_UCX;
    self.options.timeout = job->timeout > 0 ? job->timeout : PATIENT_SECONDS;
    self.options.threads = 1 + rank % 2; /* results must not depend on it */
    if (job->wire == WIRE_HOSTS)
        move_to_host(&self, job);
    if (job->wire != WIRE_SHM)
        load_backends();
    rank_meet(&self);
    if (!job->unjoined)
        rank_join(&self);
    job->body(&self);
    rank_leave(&self);
    exit(EXIT_SUCCESS); /* not _exit(): a leak checker runs here */
}

/* ---- In the test's process ------------------------------------------------------------------ */

__attribute__((format(printf, 1, 2))) static void add_to_report(const char *format, ...) {
    const size_t used = strlen(report);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(report + used, sizeof report - used, format, values);
    va_end(values);
}

static void report_place(int rank, const char *what) {
    const expect_trail *trail = &board->seats[rank].trail;
    const char *file = trail->file;
    add_to_report("rank %d %s after %s:%d [%s]; ", rank, what, file ? file : "its start",
                  trail->line, trail->note);
}

/* Ranks are reaped only at the end: a dead peer is hardest to notice while it is a zombie. */
static bool has_exited(int rank) {
    seat *own = &board->seats[rank];
    siginfo_t end = {0};
    if (own->exited)
        return true;
    if (waitid(P_PID, (id_t)own->pid, &end, WEXITED | WNOHANG | WNOWAIT) || !end.si_pid)
        return false;
    const bool killed = end.si_code != CLD_EXITED;
    if (end.si_status == (killed && own->doomed ? SIGKILL : 0)) {
        own->exited = true;
        return true;
    }
    if (!own->trail.failure[0])
        report_place(rank, killed ? strsignal(end.si_status) : "exited with an error");
    const int failed = board->first_failed - 1;
    if (failed >= 0)
        add_to_report("rank %d: %s; ", failed, board->seats[failed].trail.failure);
    return true;
}

static void watch(int ranks) {
    const time_t limit = time(NULL) + JOB_SECONDS;
    for (int running = ranks; running && !report[0];) {
        usleep(2 * POLL_MICROSECONDS);
        running = 0;
        for (int rank = 0; rank < ranks && !report[0]; rank++)
            running += !has_exited(rank);
        for (int rank = 0; rank < ranks && time(NULL) > limit; rank++)
            if (!board->seats[rank].exited)
                report_place(rank, "hung");
    }
}

const char *job_run(const test_job *job) {
    report[0] = '\0';
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        return "cannot map the job's shared memory";
    const pid_t parent = getpid();
    char name[64];
    (void)snprintf(name, sizeof name, "test-%d-%lx", (int)parent, (long)time(NULL));
    (void)fflush(NULL);
    if (job->wire == WIRE_HOSTS && !network_create_with(count_hosts(job), job->link))
        add_to_report("cannot make hosts, which takes iproute2 and namespaces: %s",
                      strerror(errno));

    int started = 0;
    for (; started < job->ranks && !report[0]; started++) {
        const pid_t child = fork();
        if (child < 0) {
            add_to_report("cannot fork rank %d", started);
            break;
        }
        if (child == 0) {
            if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
                _exit(EXIT_FAILURE);
            be_rank(job, started, name);
        }
        board->seats[started].pid = child;
    }
    watch(started);
    for (int rank = 0; rank < started; rank++)
        kill(board->seats[rank].pid, SIGKILL);
    for (int rank = 0; rank < started; rank++) {
        waitpid(board->seats[rank].pid, NULL, 0);
        board->seats[rank].exited = true; /* a rank's own child may be waiting for this */
    }
    if (job->wire == WIRE_HOSTS)
        network_release();
    munmap(board, sizeof *board);
    return report[0] ? report : NULL;
}
