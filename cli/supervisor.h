/* Runs the ranks of a job to their end. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t ranks;
    int64_t spare;      /* how many ranks may fail without ending the job */
    int64_t grace;      /* seconds from a signal to end until ranks are killed */
    bool is_unlabelled; /* standard output is passed on without the ranks' labels */
} job_options;

/*
 * Returns 0 if at most the spare ranks fail, else the status of the first cause. `signals` are
 * blocked and include SIGCHLD; the others among them are passed on to the ranks.
 */
int supervise(job_options options, char **words, const sigset_t *signals);
