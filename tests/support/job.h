/* Runs a function in each of several real rank processes, and reports what became of them. */
#pragma once

#include "tests/support/expect.h"
#include "tests/support/network.h"

enum { MOST_RANKS = 32 };

/*
 * WIRE_UCX is UCX as users get it, which here is TCP over loopback. WIRE_UCX_SHM is UCX's own
 * shared memory, which UCX_TLS can ask for. WIRE_HOSTS is the default transport on the hosts of
 * network.h.
 */
typedef enum { WIRE_SHM, WIRE_UCX, WIRE_UCX_SHM, WIRE_HOSTS } test_wire;

typedef struct {
    int rank, ranks;
    test_wire wire;
    int hosts, host_of[MOST_RANKS];
    gw_context_options options; /* what joins this job */
    /* Made before the body and released after it. A body that releases one sets it to null. */
    gw_context *context;
    gw_group *world;
} test_rank;

typedef struct {
    void (*body)(test_rank *self);
    int ranks;
    test_wire wire;
    double timeout;        /* the context's; 0 for one that no sound run reaches */
    bool unjoined;         /* the body makes its own context */
    const char *placement; /* for WIRE_HOSTS, a digit for each rank's host, such as "0011" */
    network_link link;     /* between those */
} test_job;

/* The tests may themselves run under a launcher, and their traffic must stay on this host. */
void job_isolate_environment(void);

/* A job that has run this long is ended and reported as hung. */
enum { JOB_SECONDS = 120 };

/* Returns null if every rank passed, else a report. No process outlives the call. */
const char *job_run(const test_job *job);

/* Makes `context` and `world` from `options`, and releases them. */
void rank_join(test_rank *self);
void rank_leave(test_rank *self);

gw_counters rank_counters(const test_rank *self);

/* A new group of all ranks, for a test that will make it fail. */
gw_group *rank_new_group(test_rank *self);

/* The rest works outside Gradwire, so that tests can order events without guessing at times. */

/* Waits for every rank that has not exited. */
void rank_meet(test_rank *self);
/* A gw_exchange_fn whose `user` is the test_rank. */
int32_t rank_exchange(void *user, const void *mine, int64_t bytes, void *all);
/* Kills a rank, perhaps this one. The job then expects it to die. */
void rank_kill(int victim);
bool rank_has_exited(int other);
void rank_await_exit(int other);
