/*
 * A wait that has lasted the notice time is a stall. Each rank in it marks its trace, and one says
 * so on standard error: the first to claim it from the rank after the stuck one, which answers even
 * if the stuck one is stopped. The others' claims are refused for as long as any keeps claiming.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct gw_group;

/* A context's. Waits of one rank that overlap are one stall. */
typedef struct {
    pthread_mutex_t lock;
    double since, looked_at;
    int cause, distance; /* the rank that is asked is so far after the stuck one */
    bool is_decided;     /* it has answered */
} gwi_stall;

/* Call at least every GWI_WATCH_SECONDS while `call` waits for the job's rank `awaited`. */
void gwi_stall_watch(struct gw_group *group, int awaited, double waited, const char *call);
