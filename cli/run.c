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

enum { DEFAULT_GRACE = 30, LONGEST_GRACE = 24 * 60 * 60 };
enum { NO_LABELS = 256 }; /* no letter */

static const char usage[] =
    "Usage: gradwire run -n N [OPTION...] PROGRAM [ARGUMENT...]\n"
    "Starts N ranks of PROGRAM, which may be a Python script, on this host.\n"
    "  --survive K      let the others go on if up to K ranks fail\n"
    "  --grace SECONDS  how long ranks have to end after a signal, before they are killed;\n"
    "                   default 30\n"
    "  --no-labels      put no rank before the lines of standard output\n";

/* Returns false after reporting a mistake. Leaves optind at the program. */
static bool parse_options(int argc, char **argv, job_options *options) {
    static const struct option names[] = {{"grace", required_argument, NULL, 'g'},
                                          {"survive", required_argument, NULL, 's'},
                                          {"no-labels", no_argument, NULL, NO_LABELS},
                                          HELP_OPTION,
                                          {0}};
    const char *ranks = NULL, *spare = "0", *grace = NULL;
    int option;
    while ((option = next_option(argc, argv, "+:hn:", names)) != -1 && option != '?') {
        if (option == 'h') {
            fputs(usage, stdout);
            exit(0);
        }
        if (option == NO_LABELS)
            options->is_unlabelled = true;
        else
            *(option == 'n' ? &ranks : option == 's' ? &spare : &grace) = optarg;
    }
    if (option == -1 && ranks && optind < argc)
        return parse_number("-n", ranks, 1, GW_MAX_RANKS, " ranks", &options->ranks) &&
               parse_number("--survive", spare, 0, options->ranks - 1, " ranks", &options->spare) &&
               (!grace ||
                parse_number("--grace", grace, 0, LONGEST_GRACE, " seconds", &options->grace));
    if (option == -1)
        fprintf(stderr, "gradwire: run needs %s\n",
                ranks ? "a program" : "-n with the number of ranks, before the program");
    fputs(usage, stderr);
    return false;
}

static void block_signals(sigset_t *signals) {
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGTSTP};
    sigemptyset(signals);
    sigaddset(signals, SIGCHLD);
    sigaddset(signals, SIGCONT);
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

static bool was_continued(void) {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGCONT);
}

/*
 * Stops as SIGTSTP would have, and returns once continued. The kernel drops that signal if no shell
 * is there to continue us. That suits a Ctrl-Z, but not a scheduler, which will send SIGCONT.
 */
static void suspend(bool by_terminal) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    if (was_continued())
        return;
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    if (!by_terminal && !was_continued())
        raise(SIGSTOP);
}

/* Returns the supervisor's wait status. */
static int forward_signals(pid_t supervisor, const sigset_t *signals) {
    int status = 0;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        siginfo_t info;
        const int received = sigwaitinfo(signals, &info);
        if (received > 0 && received != SIGCHLD)
            kill(supervisor, received);
        if (received == SIGTSTP) {
            suspend(info.si_code == SI_KERNEL);
            kill(supervisor, SIGCONT);
        }
    }
    return status;
}

int command_run(int argc, char **argv) {
    job_options options = {.grace = DEFAULT_GRACE};
    if (!parse_options(argc, argv, &options))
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
        return getppid() == launcher ? supervise(options, argv + optind, &signals) : 1;
    }
    const int status = forward_signals(supervisor, &signals);
    if (WIFSIGNALED(status))
        end_descendants();
    return exit_status(status);
}
