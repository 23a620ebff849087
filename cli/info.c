/* gradwire info: what the library would use on this machine. */
#include "cli/commands.h"

#include <gradwire.h>
#include <stdio.h>

int command_info(int argc, char **argv) {
    static const struct option names[] = {HELP_OPTION, {0}};
    const int option = next_option(argc, argv, ":h", names);
    if (option == 'h') {
        puts("Usage: gradwire info\n"
             "Shows the version, kernels and threads in use, and which back ends work here.");
        return 0;
    }
    if (option == -1 && optind < argc)
        fprintf(stderr, "gradwire: info takes no arguments, but got '%s'\n", argv[optind]);
    if (argc > 1)
        return EXIT_USAGE;
    gw_library_info library = {.size = sizeof library};
    if (gw_library_describe(&library) != GW_OK)
        return report_failure();
    printf("version  %s\nkernels  %s\nthreads  %d\n", library.version, library.isa,
           library.threads);
    for (int32_t index = 0; index < library.backends; index++) {
        gw_backend_info backend = {.size = sizeof backend};
        if (gw_backend_describe(index, &backend) != GW_OK)
            return report_failure();
        printf("%-8s %s: %s\n", backend.name, backend.available ? "available" : "missing",
               backend.detail);
    }
    return 0;
}
