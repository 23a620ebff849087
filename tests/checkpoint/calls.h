/*
 * Stands between the library and the system calls of a save. The program must link the library's
 * objects statically, with the linker's --wrap for each call in calls.c.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Starts watching. Call number `doomed`, counting from 0, runs `hook` if there is one. Otherwise
 * the disk is full from that call on. -1 dooms none.
 */
void calls_watch(long doomed, void (*hook)(void));
/* The same, but calls that only Look count too. They never fail. Each thread watches its own. */
void calls_watch_looks(long doomed, void (*hook)(void));
/* From now on, this thread's renames report ENOENT though they happen, as over NFS they may. */
void calls_misreport_renames(void);
/* Stops, and says whether the doomed call was reached. */
bool calls_stop(void);
/* A letter for each call: Create, Write, Sync of a file, sync of a Folder, Rename, Unlink. */
const char *calls_log(void);
size_t calls_bytes_read(void);
