#include "cli/supervisor.h"

#include "cli/blame.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/process.h"

#include <errno.h>
#include <gradwire.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/*
 * How long ranks get to report a peer's failure; how long the rank that caused it gets to exit, as
 * Python is slow to; and how long the reader of our output gets to take
 * the rest of it, once we have been told to end.
 */
enum { REPORT_SECONDS = 1, EXIT_SECONDS = 5, DRAIN_SECONDS = 2 };

enum { ENDED_BY_US = -1 };

static struct {
    int ranks;
    int spare, failures; /* how many ranks may fail without ending the job, and how many have */
    int grace;
    pid_t ids[GW_MAX_RANKS]; /* 0 once reaped */
    _Atomic pid_t
        groups[GW_MAX_RANKS]; /* the same, but kept while the rank's programs are waited for */
    rank_output outputs[2 * GW_MAX_RANKS];
    int statuses[GW_MAX_RANKS]; /* from wait(), or ENDED_BY_US */
    int first_exit;             /* the first nonzero wait status */
    blame cause;                /* of that exit */
    int next_signal;            /* sent at `deadline`; 0 while all is well */
    int ended_by;               /* the signal that we were sent before any rank failed, or 0 */
    double deadline;
    double stopped_at; /* 0 unless the ranks are suspended, which halts the deadline */
    bool told_to_end, terminating, killed;
    int ended, drained; /* events, to and from the thread that writes our output */
} job;

static void schedule(int signal, int seconds) {
    job.next_signal = signal;
    job.deadline = now() + seconds;
}

static bool ends_job(int signal) {
    return signal != SIGUSR1 && signal != SIGUSR2 && signal != SIGTSTP && signal != SIGCONT;
}

static void deliver(int signal) {
    for (int rank = 0; rank < job.ranks; rank++)
        if (job.groups[rank] > 0 && kill(-job.groups[rank], signal) != 0 && job.ids[rank] > 0)
            kill(job.ids[rank], signal);
}

static void resume(void) {
    if (job.stopped_at != 0)
        job.deadline += now() - job.stopped_at;
    job.stopped_at = 0;
    deliver(SIGCONT);
}

static void signal_ranks(int signal) {
    if (signal != SIGCONT)
        deliver(signal);
    if (signal == SIGTSTP && job.stopped_at == 0)
        job.stopped_at = now();
    if (signal == SIGCONT || ends_job(signal)) /* a stopped rank could not obey */
        resume();
    job.terminating |= signal == SIGTERM || signal == SIGHUP;
    job.killed |= signal == SIGKILL;
    if (signal == SIGKILL)
        schedule(SIGKILL, REPORT_SECONDS);
    else if (ends_job(signal) && job.next_signal != SIGKILL)
        schedule(SIGKILL, job.grace);
}

/*
 * A rank may be a shell script. SIGTERM and SIGHUP end that at once, while the program that it
 * started, which got the signal too, is still saving. After SIGINT a shell waits for its program.
 */
static bool any_rank_left(void) {
    bool any_left = false;
    for (int rank = 0; rank < job.ranks; rank++) {
        siginfo_t child;
        if (job.groups[rank] && !job.ids[rank] &&
            (!job.terminating ||
             waitid(P_PGID, (id_t)job.groups[rank], &child, WEXITED | WNOHANG | WNOWAIT) != 0))
            job.groups[rank] = 0;
        any_left |= job.groups[rank] != 0;
    }
    return any_left;
}

static bool has_failed(void) {
    return job.failures > (job.told_to_end ? 0 : job.spare);
}

static bool cause_stalled(void) {
    return job.cause.status == GW_ERROR_TIMEOUT && job.cause.witness != job.cause.rank;
}

static void note_exit(int rank, int status) {
    const bool is_our_doing =
        job.failures && WIFSIGNALED(status) &&
        (WTERMSIG(status) == SIGKILL ? job.killed : WTERMSIG(status) == SIGTERM && job.terminating);
    job.ids[rank] = 0;
    job.statuses[rank] = is_our_doing ? ENDED_BY_US : status;
    if (status != 0 && job.failures++ == 0) {
        job.first_exit = status;
        job.cause = blame_find(rank);
    }
    const bool awaits_cause = job.ids[job.cause.rank] && !cause_stalled();
    if (has_failed() &&
        (!job.next_signal || (job.next_signal == SIGTERM && rank == job.cause.rank)))
        schedule(SIGTERM, awaits_cause ? EXIT_SECONDS : REPORT_SECONDS);
}

/* The cause's own, if it has one that tells of a failure. */
static int failure_status(void) {
    const int own = job.statuses[job.cause.rank];
    return exit_status(own > 0 ? own : job.first_exit);
}

static void reap(pid_t which) {
    int status;
    for (pid_t id; (id = waitpid(which, &status, WNOHANG)) > 0;)
        for (int rank = 0; rank < job.ranks; rank++)
            if (job.ids[rank] == id)
                note_exit(rank, status);
}

static void take_signals(int source) {
    struct signalfd_siginfo info;
    while (read(source, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD) {
            reap((pid_t)info.ssi_pid); /* when several have ended, the signal names the first */
            reap(-1);
        } else if (info.ssi_signo != SIGPIPE) {
            signal_ranks((int)info.ssi_signo);
            job.told_to_end |= ends_job((int)info.ssi_signo);
            if (ends_job((int)info.ssi_signo) && !job.failures && !job.ended_by)
                job.ended_by = (int)info.ssi_signo;
        }
    }
}

static void watch(int signals) {
    while (any_rank_left()) {
        const bool is_timed = job.next_signal && job.stopped_at == 0;
        double left = job.deadline - now();
        if (is_timed && left <= 0) {
            signal_ranks(job.next_signal);
            continue;
        }
        poll(&(struct pollfd){signals, POLLIN, 0}, 1, is_timed ? (int)(1000 * left) + 1 : -1);
        take_signals(signals);
    }
}

static void report_cause(void) {
    const int status = job.statuses[job.cause.rank];
    char deed[80] = "", end[80];
    if (cause_stalled())
        snprintf(deed, sizeof deed, "it stalled until rank %d gave up waiting; ",
                 job.cause.witness);
    else if (job.cause.status == GW_ERROR_MISMATCH)
        snprintf(deed, sizeof deed, "it found that the ranks disagree; ");
    else if (status <= 0)
        snprintf(deed, sizeof deed, "it %s while others needed it; ",
                 job.cause.status == GW_ERROR_PEER ? "left" : "gave up");
    if (status == ENDED_BY_US)
        snprintf(end, sizeof end, "ended by the launcher");
    else if (WIFSIGNALED(status))
        snprintf(end, sizeof end, "killed by signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(end, sizeof end, "exit status %d", WEXITSTATUS(status));
    dprintf(STDERR_FILENO, "gradwire: rank %d failed first: %s%s\n", job.cause.rank, deed, end);
}

/* A rank that only obeyed our signal is not to blame, and in a stuck job seldom the stuck one. */
static bool cause_obeyed(void) {
    const int status = failure_status();
    return job.ended_by &&
           (status == 128 + job.ended_by || (job.killed && status == 128 + SIGKILL));
}

static void report_outcome(void) {
    if (job.killed)
        dprintf(STDERR_FILENO,
                "gradwire: killed the ranks that had not ended %d s after the signal: --grace "
                "gives them longer\n",
                job.grace);
    if (job.failures && cause_obeyed()) {
        dprintf(STDERR_FILENO, "gradwire: the job was told to end, by signal %d (%s)\n",
                job.ended_by, strsignal(job.ended_by));
        return;
    }
    if (job.failures)
        report_cause();
    if (job.failures && job.failures <= job.spare)
        dprintf(STDERR_FILENO, "gradwire: %d of %d ranks failed\n", job.failures, job.ranks);
}

/* On a thread of its own, so that a reader that stalls holds up output but not signals. */
static void *write_output(void *unused) {
    static struct pollfd watched[2 * GW_MAX_RANKS + 1];
    int pipes = 2 * job.ranks;
    while (!watched[pipes].revents) {
        for (int i = 0; i <= pipes; i++)
            watched[i] = (struct pollfd){i < pipes ? job.outputs[i].source : job.ended, POLLIN, 0};
        poll(watched, (nfds_t)pipes + 1, -1);
        for (int i = 0; i < pipes; i++)
            if (watched[i].revents)
                output_forward(&job.outputs[i]);
    }
    for (int i = 0; i < pipes; i++)
        output_finish(&job.outputs[i]);
    report_outcome();
    eventfd_write(job.drained, 1);
    return unused;
}

/* Returns whether all output was written. A slow reader is waited for, unless we are told to end.
 */
static bool drain(int signals) {
    eventfd_write(job.ended, 1);
    struct pollfd watched[] = {{job.drained, POLLIN, 0}, {signals, POLLIN, 0}};
    while (!job.told_to_end && !watched[0].revents) {
        poll(watched, 2, -1);
        take_signals(signals);
    }
    return poll(watched, 1, 1000 * DRAIN_SECONDS) > 0;
}

int supervise(job_options options, char **words, const sigset_t *signals) {
    const int ranks = (int)options.ranks;
    char **command = program_command(words);
    int source = signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK);
    job.ended = eventfd(0, EFD_CLOEXEC);
    job.drained = eventfd(0, EFD_CLOEXEC);
    if (!command || source < 0 || job.ended < 0 || job.drained < 0 ||
        export_job_variables(ranks) != 0) {
        perror("gradwire: cannot set up the job");
        return 1;
    }
    blame_prepare(ranks);
    job.ranks = ranks;
    job.spare = (int)options.spare;
    job.grace = (int)options.grace;
    for (int rank = 0; rank < ranks; rank++) {
        int outputs[2];
        job.groups[rank] = job.ids[rank] = start_rank(rank, command, outputs);
        if (job.ids[rank] < 0) {
            const int status = report_start_failure(command[0], errno);
            end_descendants();
            return status;
        }
        for (int i = 0; i < 2; i++)
            job.outputs[2 * rank + i] =
                (rank_output){.source = outputs[i],
                              .target = STDOUT_FILENO + i,
                              .rank = i == 0 && options.is_unlabelled ? -1 : rank,
                              .writers = &job.groups[rank]};
    }
    if (command != words)
        free(command);
    pthread_t writer;
    errno = pthread_create(&writer, NULL, write_output, NULL);
    if (errno) {
        perror("gradwire: cannot start a thread");
        end_descendants();
        return 1;
    }
    watch(source);
    end_descendants();
    if (!drain(source))
        _exit(has_failed() ? failure_status() : 1); /* the writer is still blocked */
    pthread_join(writer, NULL);
    return has_failed() ? failure_status() : job.killed || output_was_lost();
}
