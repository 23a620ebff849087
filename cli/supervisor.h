/* Runs the ranks of a job to their end. */
#ifndef GRADWIRE_CLI_SUPERVISOR_H
#define GRADWIRE_CLI_SUPERVISOR_H

#include <signal.h>

/*
 * Returns 0 if at most `spare` ranks fail, else the status of the first. `signals` are blocked and
 * include SIGCHLD; the others among them are passed on to the ranks.
 */
int supervise(int ranks, int spare, char **command, const sigset_t *signals);

#endif
