/* The gradwire command: picks a subcommand, and holds what those share. */
#include "cli/commands.h"

#include <ctype.h>
#include <gradwire.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] =
    "Usage:\n"
    "  gradwire run -n N PROGRAM [ARGUMENT...]   start N ranks of PROGRAM on this host\n"
    "  gradwire info [--json]                    show the kernels, back ends and settings in use\n"
    "  gradwire bench [OPTION...] [NAME...]      time collectives and steps\n"
    "  gradwire checkpoint ACTION FOLDER ...     show, verify or export a checkpoint\n"
    "  gradwire trace [--json] FILE...           show where the time went, and who was waited for\n"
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

int next_option(int argc, char **argv, const char *letters, const struct option *names) {
    const int option = getopt_long(argc, argv, letters, names, NULL);
    if (option == ':')
        fprintf(stderr, "gradwire: %s needs a value\n", argv[optind - 1]);
    else if (option == '?' && optopt && optopt != 'h' && optopt <= UCHAR_MAX)
        fprintf(stderr, "gradwire: %s has no option '-%c'\n", argv[0], optopt);
    else if (option == '?')
        fprintf(stderr, "gradwire: %s has no option '%s'\n", argv[0], argv[optind - 1]);
    return option == ':' ? '?' : option;
}

bool parse_number(const char *option, const char *text, int64_t least, int64_t most,
                  const char *unit, int64_t *number) {
    static const char multiples[] = "KMG";
    char *end;
    const int64_t digits = strtoll(text, &end, 10);
    const char *multiple = !*unit && *end ? strchr(multiples, toupper((unsigned char)*end)) : NULL;
    const int shift = multiple ? 10 * (int)(multiple - multiples + 1) : 0;
    if (end != text && !end[multiple != NULL] && digits >= 0 && digits <= most >> shift &&
        digits << shift >= least) {
        *number = digits << shift;
        return true;
    }
    fprintf(stderr, "gradwire: %s takes %lld to %lld%s, not '%s'\n", option, (long long)least,
            (long long)most, unit, text);
    return false;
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
    if (strcmp(command, "checkpoint") == 0)
        return command_checkpoint(argc - 1, argv + 1);
    if (strcmp(command, "trace") == 0)
        return command_trace(argc - 1, argv + 1);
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
