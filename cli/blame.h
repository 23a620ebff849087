/*
 * Finds the rank that caused a job's failure. When a group fails, the library notes in a file of
 * ours which rank it holds to be the cause, and the notes lead from any rank to the first cause.
 */
#pragma once

#include <gradwire.h>

typedef struct {
    int rank;
    gw_status status; /* the error that it caused in the others, or GW_OK if none is known */
    int witness;      /* the rank that named it, which may be itself */
} blame;

/* Makes the file, and names it in the ranks' environment. Without it, exits alone are blamed. */
void blame_prepare(int ranks);

/* The first cause of the failure of `rank`, which has just ended. */
blame blame_find(int rank);
