/*
 * gradwire run. It is two processes, this one and a supervisor that is the ranks' parent, so that
 * if either is killed outright the other remains to end the job.
 */
#include "cli/commands.h"
#include "cli/process.h"
#include "cli/supervisor.h"

#include <getopt.h>
#include <gradwire.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static bool parse_count(const char *option, const char *text, int least, int most, int *count) {
    char *end;
    const long number = strtol(text, &end, 10);
    *count = (int)number;
    if (*text && !*end && number >= least && number <= most)
        return true;
    fprintf(stderr, "gradwire: %s takes %d to %d ranks, not '%s'\n", option, least, most, text);
    return false;
}

/* Returns false after reporting a mistake. Leaves optind at the program. */
static bool parse_options(int argc, char **argv, int *ranks, int *spare) {
    static const struct option long_options[] = {{"survive", required_argument, NULL, 's'}, {0}};
    const char *ranks_text = NULL, *spare_text = "0";
    int option;
    opterr = 0;
    while ((option = getopt_long(argc, argv, "+n:", long_options, NULL)) == 'n' || option == 's')
        *(option == 'n' ? &ranks_text : &spare_text) = optarg;
    if (option == -1 && ranks_text && optind < argc)
        return parse_count("-n", ranks_text, 1, GW_MAX_RANKS, ranks) &&
               parse_count("--survive", spare_text, 0, *ranks - 1, spare);
    fputs("Usage: gradwire run -n N [--survive K] PROGRAM [ARGUMENT...]\n", stderr);
    return false;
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
    int ranks, spare;
    if (!parse_options(argc, argv, &ranks, &spare))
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
        return getppid() == launcher ? supervise(ranks, spare, argv + optind, &signals) : 1;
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
