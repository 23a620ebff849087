#include "cli/supervisor.h"

#include "cli/process.h"
#include "cli/relay.h"

#include <errno.h>
#include <gradwire.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/*
 * How long ranks get to report a peer's failure, and then to obey a signal; and how long the reader
 * of our output gets to take the rest of it, once we have been told to end.
 */
enum { REPORT_MS = 1000, OBEY_MS = 5000, DRAIN_MS = 2000 };

static struct {
    int ranks, running;
    int spare, failures;     /* how many ranks may fail without ending the job, and how many have */
    pid_t ids[GW_MAX_RANKS]; /* 0 once reaped */
    relay relays[2 * GW_MAX_RANKS];
    int failed_rank, failure; /* the first nonzero wait status */
    int next_signal;          /* sent at `deadline`; 0 while all is well */
    int64_t deadline;
    bool told_to_end;
    int ended, drained; /* events, to and from the thread that writes our output */
} job;

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void schedule(int signal, int delay) {
    job.next_signal = signal;
    job.deadline = now_ms() + delay;
}

static bool ends_job(int signal) {
    return signal != SIGUSR1 && signal != SIGUSR2;
}

static void signal_ranks(int signal) {
    for (int rank = 0; rank < job.ranks; rank++)
        if (job.ids[rank] > 0 && kill(-job.ids[rank], signal) != 0)
            kill(job.ids[rank], signal);
    if (signal == SIGKILL || (ends_job(signal) && job.next_signal != SIGKILL))
        schedule(SIGKILL, OBEY_MS);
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
        schedule(SIGTERM, REPORT_MS);
}

static void reap(pid_t which) {
    int status;
    for (pid_t id; (id = waitpid(which, &status, WNOHANG)) > 0;) {
        for (int rank = 0; rank < job.ranks; rank++) {
            if (job.ids[rank] != id)
                continue;
            job.ids[rank] = 0;
            job.running--;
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
    while (job.running > 0) {
        int64_t left = job.deadline - now_ms();
        if (job.next_signal && left <= 0) {
            signal_ranks(job.next_signal);
            continue;
        }
        poll(&(struct pollfd){signals, POLLIN, 0}, 1, job.next_signal ? (int)left : -1);
        take_signals(signals);
    }
}

static void report_failure(void) {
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
            watched[i] = (struct pollfd){i < pipes ? job.relays[i].source : job.ended, POLLIN, 0};
        poll(watched, (nfds_t)pipes + 1, -1);
        for (int i = 0; i < pipes; i++)
            if (watched[i].revents)
                relay_pump(&job.relays[i]);
    }
    for (int i = 0; i < pipes; i++)
        relay_finish(&job.relays[i]);
    report_failure();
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
    return poll(watched, 1, DRAIN_MS) > 0;
}

int supervise(int ranks, int spare, char **command, const sigset_t *signals) {
    int source = signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK);
    job.ended = eventfd(0, EFD_CLOEXEC);
    job.drained = eventfd(0, EFD_CLOEXEC);
    if (source < 0 || job.ended < 0 || job.drained < 0 || export_job_variables(ranks) != 0) {
        perror("gradwire: cannot set up the job");
        return 1;
    }
    job.ranks = job.running = ranks;
    job.spare = spare;
    for (int rank = 0; rank < ranks; rank++) {
        int outputs[2];
        job.ids[rank] = start_rank(rank, command, outputs);
        if (job.ids[rank] < 0) {
            int error = errno;
            fprintf(stderr, "gradwire: cannot start '%s': %s\n", command[0], strerror(error));
            end_descendants();
            return error == ENOENT ? 127 : 126;
        }
        for (int i = 0; i < 2; i++)
            job.relays[2 * rank + i] =
                (relay){.source = outputs[i], .target = STDOUT_FILENO + i, .rank = rank};
    }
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
    return has_failed() ? exit_status(job.failure) : relay_lost_output();
}
