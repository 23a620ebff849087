/* The gradwire command: picks a subcommand. */
#include "cli/commands.h"

#include <gradwire.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char usage[] =
    "Usage:\n"
    "  gradwire run -n N PROGRAM [ARGUMENT...]   start N ranks of PROGRAM on this host\n"
    "  gradwire info                             show the kernels and back ends in use\n"
    "  gradwire bench [OPTION...] [NAME...]      time collectives and steps\n"
    "  gradwire --version\n"
    "  gradwire [COMMAND] --help\n";

int report_failure(void) {
    fprintf(stderr, "gradwire: %s\n", gw_last_error());
    return 1;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc > 2 && strcmp(argv[1], "help") == 0) {
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "run") == 0)
        return command_run(argc - 1, argv + 1);
    if (strcmp(command, "info") == 0)
        return command_info(argc - 1, argv + 1);
    if (strcmp(command, "bench") == 0)
        return command_bench(argc - 1, argv + 1);
    if (strcmp(command, "--version") == 0) {
        int version = gw_version();
        printf("gradwire %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
        return 0;
    }
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
        strcmp(command, "help") == 0) {
        fputs(usage, stdout);
        return 0;
    }
    if (argc > 1)
        fprintf(stderr, "gradwire: unknown command '%s'\n", command);
    fputs(usage, stderr);
    return EXIT_USAGE;
}
