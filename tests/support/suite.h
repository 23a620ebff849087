/*
 * Declares Check tests. They register themselves, and suite.c has main().
 *
 *     TEST(name) { ... }                               one process
 *     RANK_TEST(name, .ranks = {2, 3}) { self->... }   a job for each size, over each transport
 *
 * Each file is a suite, and a test is tagged with its name and its wire (shm, ucx, ucx-shm, hosts):
 *
 *     CK_RUN_SUITE=sparse CK_EXCLUDE_TAGS="ucx ucx-shm" tests/collective/suite
 *     CK_INCLUDE_TAGS=name tests/collective/suite
 *
 * TEST_HOSTS=2 or 3 also spreads each test's largest job unevenly over that many hosts:
 *
 *     TEST_HOSTS=3 CK_INCLUDE_TAGS=hosts tests/collective/suite
 */
#pragma once

#include "tests/support/job.h"

typedef struct {
    const char *name, *file;
    int line;
    void (*alone)(void);
    void (*body)(test_rank *self);
    int ranks[MOST_RANKS];     /* the job sizes to run */
    int ucx_shm_ranks;         /* if set, one more job of this size runs as WIRE_UCX_SHM */
    const char *placements[6]; /* one more job for each, as in test_job */
    network_link link;         /* as in test_job */
    bool one_host;             /* TEST_HOSTS passes it over */
    bool shm_only;             /* for what the transport has no part in */
    double timeout;            /* as in test_job */
    bool unjoined;             /* as in test_job */
} test_plan;

#define EVERY_SIZE .ranks = {1, 2, 3, 4, 7}, .ucx_shm_ranks = 3

void suite_add(const test_plan *plan);

/* Says, on any rank, why the test leaves something out. Unless it fails, it counts as skipped. */
__attribute__((format(printf, 1, 2))) void suite_skip(const char *format, ...);

#define REGISTER_TEST(test, ...)                                                                   \
    __attribute__((constructor)) static void register_##test(void) {                               \
        static const test_plan plan = {                                                            \
            .name = #test, .file = __FILE__, .line = __LINE__, __VA_ARGS__};                       \
        suite_add(&plan);                                                                          \
    }

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    REGISTER_TEST(name, .alone = name)                                                             \
    static void name(void)

#define RANK_TEST(name, ...)                                                                       \
    static void name(test_rank *self);                                                             \
    REGISTER_TEST(name, .body = name, __VA_ARGS__)                                                 \
    static void name(test_rank *self)
