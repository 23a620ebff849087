/* The harness itself: every other suite relies on it to notice a rank that fails. */
#include "tests/support/suite.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_report(void (*body)(test_rank *), const char *words) {
    const char *report = job_run(&(test_job){.body = body, .ranks = 3, .unjoined = true});
    EXPECT_THAT(report && strstr(report, words), "the report is \"%s\"", report ? report : "");
    EXPECT(waitpid(-1, NULL, WNOHANG) == -1);
}

enum { FAILING_LINE = __LINE__ + 2 };
static void fail_one_and_stall_the_rest(test_rank *self) {
    EXPECT(self->rank != 1);
    pause();
}

static void die_unannounced(test_rank *self) {
    if (self->rank == 2)
        (void)raise(SIGKILL);
}

TEST(a_failed_or_dead_rank_is_reported_and_no_process_is_left) {
    char place[256];
    (void)snprintf(place, sizeof place, "rank 1: %s:%d: expected", __FILE__, FAILING_LINE);
    expect_report(fail_one_and_stall_the_rest, place);
    expect_report(die_unannounced, "rank 2 Killed");
}
