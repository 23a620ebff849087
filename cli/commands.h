/* The subcommands. Each takes the arguments from its own name on, and returns an exit status. */
#ifndef GRADWIRE_CLI_COMMANDS_H
#define GRADWIRE_CLI_COMMANDS_H

enum { EXIT_USAGE = 2 };

/* Prints the library's last error, and returns the exit status for it. */
int report_failure(void);
/* Seconds on the monotonic clock. */
double now(void);

int command_bench(int argc, char **argv);
int command_info(int argc, char **argv);
int command_run(int argc, char **argv);

#endif
