/* Starts ranks, and ends whatever they leave behind. */
#pragma once

#include <sys/types.h>

/* Sets the variables that all ranks share. Returns 0, or -1 with errno set. */
int export_job_variables(int ranks);

/*
 * `words` as they are, unless the first is a Python script that cannot run by itself: as under
 * torchrun, that gets an interpreter. The result is never freed, and is null without memory.
 */
char **program_command(char **words);

/* Prints why exec failed with `error`, and returns the exit status that a shell would give. */
int report_start_failure(const char *program, int error);

/*
 * Starts a rank in a process group of its own, and gives what reads its stdout and stderr.
 * Returns its id, or -1 with errno set.
 */
pid_t start_rank(int rank, char **command, int outputs[2]);

/* Kills and reaps every descendant. The caller must be a subreaper, so that orphans come to it. */
void end_descendants(void);

/* A wait status as a shell would give it. */
int exit_status(int wait_status);
