/* Runs the ranks of a job to their end. */
#ifndef GRADWIRE_CLI_SUPERVISOR_H
#define GRADWIRE_CLI_SUPERVISOR_H

#include <signal.h>

/*
 * Returns the status of the first rank to fail, or 0. `signals` are blocked and include SIGCHLD;
 * the others among them are passed on to the ranks.
 */
int supervise(int ranks, char **command, const sigset_t *signals);

#endif
