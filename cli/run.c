/*
 * gradwire run. It is two processes, this one and a supervisor that is the ranks' parent, so that
 * if either is killed outright the other remains to end the job.
 */
#include "cli/commands.h"
#include "cli/process.h"
#include "cli/supervisor.h"

#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0 after reporting a mistake. Leaves optind at the program. */
static int parse_ranks(int argc, char **argv) {
    long ranks = 0;
    int option;
    opterr = 0;
    while ((option = getopt(argc, argv, "+n:")) == 'n') {
        char *end;
        ranks = strtol(optarg, &end, 10);
        if (*end || ranks < 1 || ranks > GW_MAX_RANKS) {
            fprintf(stderr, "gradwire: -n takes 1 to %d ranks, not '%s'\n", GW_MAX_RANKS, optarg);
            return 0;
        }
    }
    if (option == -1 && ranks > 0 && optind < argc)
        return (int)ranks;
    fputs("Usage: gradwire run -n N PROGRAM [ARGUMENT...]\n", stderr);
    return 0;
}

static void block_signals(sigset_t *signals) {
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE};
    sigemptyset(signals);
    sigaddset(signals, SIGCHLD);
    sigaddset(signals, SIGTERM);
    for (size_t i = 0; i < sizeof forwarded / sizeof *forwarded; i++) {
        struct sigaction action;
        sigaction(forwarded[i], NULL, &action);
        if (action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(signals, forwarded[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, signals, NULL);
}

int command_run(int argc, char **argv) {
    int ranks = parse_ranks(argc, argv);
    if (ranks == 0)
        return EXIT_USAGE;
    sigset_t signals;
    block_signals(&signals);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t launcher = getpid(), supervisor = fork();
    if (supervisor < 0) {
        perror("gradwire: cannot start the job");
        return 1;
    }
    if (supervisor == 0) {
        setsid(); /* a signal to the launcher's group then reaches the ranks once, not twice */
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        return getppid() == launcher ? supervise(ranks, argv + optind, &signals) : 1;
    }
    int status = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        int received = sigwaitinfo(&signals, NULL);
        if (received > 0 && received != SIGCHLD)
            kill(supervisor, received);
    }
    if (WIFSIGNALED(status))
        end_descendants();
    return exit_status(status);
}
