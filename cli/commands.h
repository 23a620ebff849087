/* The subcommands, and what they share. */
#pragma once

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>

enum { EXIT_USAGE = 2 };

/* Prints the library's last error, and returns the exit status for it. */
int report_failure(void);
/* Seconds on the monotonic clock. */
double now(void);

/* Each takes the arguments from its own name on, and returns an exit status. */
int command_bench(int argc, char **argv);
int command_checkpoint(int argc, char **argv);
int command_info(int argc, char **argv);
int command_run(int argc, char **argv);
int command_trace(int argc, char **argv);

/* Every subcommand lists this among its long options, and "h" among its short ones. */
#define HELP_OPTION                                                                                \
    { "help", no_argument, NULL, 'h' }
#define JSON_OPTION                                                                                \
    { "json", no_argument, NULL, JSON }
enum { JSON = 256 }; /* no letter */

/* getopt_long(), which reports a mistake and gives '?'. `letters` has ':' before any letter. */
int next_option(int argc, char **argv, const char *letters, const struct option *names);

/* `unit` is such as " ranks". A number with none may end in K, M or G. Reports a mistake. */
bool parse_number(const char *option, const char *text, int64_t least, int64_t most,
                  const char *unit, int64_t *number);
