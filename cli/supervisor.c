#include "cli/supervisor.h"

#include "cli/process.h"
#include "cli/relay.h"

#include <errno.h>
#include <gradwire.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* How long ranks get to report a peer's failure, and then to obey a signal. */
enum { REPORT_MS = 1000, OBEY_MS = 5000 };

static struct {
    int ranks, running;
    pid_t ids[GW_MAX_RANKS]; /* 0 once reaped */
    relay relays[2 * GW_MAX_RANKS];
    int failed_rank, failure; /* the first nonzero wait status */
    int next_signal;          /* sent at `deadline`; 0 while all is well */
    int64_t deadline;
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

static void signal_ranks(int signal) {
    for (int rank = 0; rank < job.ranks; rank++)
        if (job.ids[rank] > 0 && kill(-job.ids[rank], signal) != 0)
            kill(job.ids[rank], signal);
    bool ends_job = signal != SIGUSR1 && signal != SIGUSR2;
    if (signal == SIGKILL || (ends_job && job.next_signal != SIGKILL))
        schedule(SIGKILL, OBEY_MS);
}

static void reap(pid_t which) {
    int status;
    for (pid_t id; (id = waitpid(which, &status, WNOHANG)) > 0;) {
        for (int rank = 0; rank < job.ranks; rank++) {
            if (job.ids[rank] != id)
                continue;
            job.ids[rank] = 0;
            job.running--;
            if (status != 0 && job.failure == 0) {
                job.failed_rank = rank;
                job.failure = status;
                if (!job.next_signal)
                    schedule(SIGTERM, REPORT_MS);
            }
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
        }
    }
}

static void watch(int signals) {
    static struct pollfd watched[2 * GW_MAX_RANKS + 1];
    int pipes = 2 * job.ranks;
    while (job.running > 0) {
        for (int i = 0; i <= pipes; i++)
            watched[i] = (struct pollfd){i < pipes ? job.relays[i].source : signals, POLLIN, 0};
        int64_t left = job.deadline - now_ms();
        if (job.next_signal && left <= 0) {
            signal_ranks(job.next_signal);
            continue;
        }
        poll(watched, (nfds_t)pipes + 1, job.next_signal ? (int)left : -1);
        take_signals(signals);
        for (int i = 0; i < pipes; i++)
            if (watched[i].revents)
                relay_pump(&job.relays[i]);
    }
}

static int verdict(void) {
    if (WIFSIGNALED(job.failure))
        fprintf(stderr, "gradwire: rank %d failed first: killed by signal %d (%s)\n",
                job.failed_rank, WTERMSIG(job.failure), strsignal(WTERMSIG(job.failure)));
    else if (job.failure)
        fprintf(stderr, "gradwire: rank %d failed first: exit status %d\n", job.failed_rank,
                WEXITSTATUS(job.failure));
    return job.failure ? exit_status(job.failure) : relay_lost_output();
}

int supervise(int ranks, char **command, const sigset_t *signals) {
    int source = signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (source < 0 || export_job_variables(ranks) != 0) {
        perror("gradwire: cannot set up the job");
        return 1;
    }
    job.ranks = job.running = ranks;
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
    watch(source);
    end_descendants();
    for (int i = 0; i < 2 * ranks; i++)
        relay_finish(&job.relays[i]);
    return verdict();
}
