#include "cli/supervisor.h"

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
 * How long ranks get to report a peer's failure; and how long the reader of our output gets to take
 * the rest of it, once we have been told to end.
 */
enum { REPORT_SECONDS = 1, DRAIN_SECONDS = 2 };

static struct {
    int ranks;
    int spare, failures; /* how many ranks may fail without ending the job, and how many have */
    int grace;
    pid_t ids[GW_MAX_RANKS];    /* 0 once reaped */
    pid_t groups[GW_MAX_RANKS]; /* the same, but kept while the rank's programs are waited for */
    rank_output outputs[2 * GW_MAX_RANKS];
    int failed_rank, failure; /* the first nonzero wait status */
    int next_signal;          /* sent at `deadline`; 0 while all is well */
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

static void note_failure(int rank, int status) {
    if (job.failures++ == 0) {
        job.failed_rank = rank;
        job.failure = status;
    }
    if (has_failed() && !job.next_signal)
        schedule(SIGTERM, REPORT_SECONDS);
}

static void reap(pid_t which) {
    int status;
    for (pid_t id; (id = waitpid(which, &status, WNOHANG)) > 0;) {
        for (int rank = 0; rank < job.ranks; rank++) {
            if (job.ids[rank] != id)
                continue;
            job.ids[rank] = 0;
            if (status != 0)
                note_failure(rank, status);
        }
    }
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

static void report_outcome(void) {
    if (job.killed)
        dprintf(STDERR_FILENO,
                "gradwire: killed the ranks that had not ended %d s after the signal: --grace "
                "gives them longer\n",
                job.grace);
    if (WIFSIGNALED(job.failure))
        dprintf(STDERR_FILENO, "gradwire: rank %d failed first: killed by signal %d (%s)\n",
                job.failed_rank, WTERMSIG(job.failure), strsignal(WTERMSIG(job.failure)));
    else if (job.failure)
        dprintf(STDERR_FILENO, "gradwire: rank %d failed first: exit status %d\n", job.failed_rank,
                WEXITSTATUS(job.failure));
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
    job.ranks = ranks;
    job.spare = (int)options.spare;
    job.grace = (int)options.grace;
    for (int rank = 0; rank < ranks; rank++) {
        int outputs[2];
        job.ids[rank] = job.groups[rank] = start_rank(rank, command, outputs);
        if (job.ids[rank] < 0) {
            const int status = report_start_failure(command[0], errno);
            end_descendants();
            return status;
        }
        for (int i = 0; i < 2; i++)
            job.outputs[2 * rank + i] =
                (rank_output){.source = outputs[i], .target = STDOUT_FILENO + i, .rank = rank};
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
        _exit(has_failed() ? exit_status(job.failure) : 1); /* the writer is still blocked */
    pthread_join(writer, NULL);
    return has_failed() ? exit_status(job.failure) : job.killed || output_was_lost();
}
