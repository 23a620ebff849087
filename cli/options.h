/* What the subcommands share in reading their options. Each reports a mistake itself. */
#ifndef GRADWIRE_CLI_OPTIONS_H
#define GRADWIRE_CLI_OPTIONS_H

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>

/* Every subcommand lists this among its long options, and "h" among its short ones. */
#define HELP_OPTION                                                                                \
    { "help", no_argument, NULL, 'h' }

/* getopt_long(), which gives '?' for a mistake. `letters` has ':' before its first letter. */
int next_option(int argc, char **argv, const char *letters, const struct option *names);

/* `unit` is such as " ranks". A number with none may end in K, M or G. */
bool parse_number(const char *option, const char *text, int64_t least, int64_t most,
                  const char *unit, int64_t *number);

#endif
