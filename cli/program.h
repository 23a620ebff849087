/* From what the user named to what the ranks run. */
#ifndef GRADWIRE_CLI_PROGRAM_H
#define GRADWIRE_CLI_PROGRAM_H

/*
 * `words` as they are, unless the first is a Python script that cannot run by itself: as under
 * torchrun, that gets an interpreter. The result is never freed, and is null without memory.
 */
char **program_command(char **words);

/* Prints why exec failed with `error`, and returns the exit status that a shell would give. */
int report_start_failure(const char *program, int error);

#endif
