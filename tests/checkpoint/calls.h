/*
 * Stands between the library and the system calls of a save. The program must link the library's
 * objects statically, with the linker's --wrap for each call in calls.c.
 */
#pragma once

#include "tests/support/job.h"

#include <stdbool.h>
#include <stddef.h>

/*
 * Starts watching. Call number `doomed`, counting from 0, runs `hook` if there is one. Otherwise
 * the disk is full from that call on. -1 dooms none.
 */
void calls_watch(long doomed, void (*hook)(void));
/* The same, but calls that only Look count too. They never fail. Each thread watches its own. */
void calls_watch_looks(long doomed, void (*hook)(void));
/* As calls_watch(), for the thread of the next background save that makes a call. */
void calls_watch_background(long doomed, void (*hook)(void));
/* Once that save has ended: whether it reached the doomed call. No later one is watched. */
bool calls_stop_background(void);
/* This thread's renames fail with this error number, until it is 0. */
void calls_refuse_renames(int cause);
/* Whether this thread's folders open, but cannot be read. */
void calls_fail_listings(bool fail);
/* From now on, this thread's renames report ENOENT though they happen, as over NFS they may. */
void calls_misreport_renames(void);
/* Stops, and says whether the doomed call was reached. */
bool calls_stop(void);
/* A letter for each call: Create, Write, Sync of a file, sync of a Folder, Rename, Unlink. */
const char *calls_log(void);
/* The rename in that log that commits, or null. A save's first only tries if it can rename. */
const char *calls_commit(void);
size_t calls_bytes_read(void);

/* Which rank dies at which call, and what came of it. A test shares it with the jobs that it runs.
 */
typedef struct {
    int victim;
    long doomed;
    bool killed, renamed;
} calls_kill_plan;

extern calls_kill_plan *kill_plan;
void kill_plan_reset(void);
/* A hook for the doomed call. */
void kill_victim(void);
/* Runs a job of two ranks for each victim and doomed call, until a save ends before that call. */
void kill_at_each_call(void (*body)(test_rank *self));
