/* gradwire trace: reads the arguments, and prints the summary. */
#include "cli/trace/trace.h"

#include "cli/commands.h"

#include <stdlib.h>

static const char usage[] =
    "Usage: gradwire trace [--json] FILE...\n"
    "Shows where each rank's time went, and which rank the others waited for.\n"
    "GRADWIRE_TRACE=FILE makes a job write the file. Give each host's, if they differ.\n";

void *require_memory(void *pointer) {
    if (pointer)
        return pointer;
    fputs("gradwire: there is not enough memory to read the trace\n", stderr);
    exit(1);
}

static void *allocate(size_t bytes) {
    return require_memory(malloc(bytes));
}

int command_trace(int argc, char **argv) {
    static const struct option names[] = {HELP_OPTION, JSON_OPTION, {0}};
    bool as_json = false;
    int option;
    while ((option = next_option(argc, argv, ":h", names)) == JSON)
        as_json = true;
    if (option == -1 && optind == argc)
        fputs("gradwire: trace needs a file\n", stderr);
    if (option != -1 || optind == argc) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? 0 : EXIT_USAGE;
    }
    json_set_alloc_funcs(allocate, free);
    json_t *ranks = json_array();
    bool is_read = true;
    for (int i = optind; is_read && i < argc; i++)
        is_read = summarize_file(argv[i], ranks);
    json_t *job = is_read ? summarize_job(ranks) : NULL;
    json_decref(ranks);
    if (!is_read)
        return 1;
    if (as_json)
        return finish_printing(print_json(job));
    print_summary(job);
    json_decref(job);
    return finish_printing(true);
}
