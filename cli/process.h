/* Starts ranks, and ends whatever they leave behind. */
#ifndef GRADWIRE_CLI_PROCESS_H
#define GRADWIRE_CLI_PROCESS_H

#include <sys/types.h>

/* Sets the variables that all ranks share. Returns 0, or -1 with errno set. */
int export_job_variables(int ranks);

/*
 * Starts a rank in a process group of its own, and gives pipes from its stdout and stderr.
 * Returns its id, or -1 with errno set.
 */
pid_t start_rank(int rank, char **command, int outputs[2]);

/* Kills and reaps every descendant. The caller must be a subreaper, so that orphans come to it. */
void end_descendants(void);

/* A wait status as a shell would give it. */
int exit_status(int wait_status);

#endif
