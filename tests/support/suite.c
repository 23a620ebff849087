#include "tests/support/suite.h"

#include <check.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_RUNS = 1024, EXIT_SKIPPED = 77 /* as Automake reads it */ };

/* Check keeps pointers to names, so they live here. */
typedef struct {
    const test_plan *plan;
    test_job job;
    TTest test;
    char suite[64], name[160], placement[MOST_RANKS + 1];
} test_run;

static test_run runs[MOST_RUNS];
static int run_count;

/* Check has no skips, so the processes of a run note them here, in memory that main() reads. */
static struct {
    atomic_bool skipped, ended;
    char reason[126];
} * outcomes;
static int current_run;

static const char *const wire_names[] = {"shm", "ucx", "ucx-shm", "hosts"};

static void execute(int index) {
    const test_run *run = &runs[index];
    tcase_fn_start(run->plan->name, run->plan->file, run->plan->line);
    current_run = index;
    if (run->plan->alone) {
        run->plan->alone();
    } else {
        const char *report = job_run(&run->job);
        ck_assert_msg(!report, "%s", report);
    }
    outcomes[index].ended = true;
}

void suite_skip(const char *format, ...) {
    if (atomic_exchange(&outcomes[current_run].skipped, true))
        return;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(outcomes[current_run].reason, sizeof outcomes->reason, format, values);
    va_end(values);
}

/* Returns the program's exit status. */
static int summarize(SRunner *runner) {
    int skipped = 0;
    for (int i = 0; i < run_count; i++) {
        if (!outcomes[i].skipped || !outcomes[i].ended)
            continue;
        printf("%s:%s: skipped: %s\n", runs[i].suite, runs[i].name, outcomes[i].reason);
        skipped++;
    }
    const int failed = srunner_ntests_failed(runner);
    const int passed = srunner_ntests_run(runner) - failed - skipped;
    printf("Passed: %d, Failed: %d, Skipped: %d\n", passed, failed, skipped);
    if (failed || passed + skipped == 0)
        return EXIT_FAILURE;
    return passed ? EXIT_SUCCESS : EXIT_SKIPPED;
}

static void add_run(const test_plan *plan, test_wire wire, int ranks, const char *placement) {
#ifndef GW_HAVE_UCX
    if (wire != WIRE_SHM)
        return;
#endif
    if (run_count == MOST_RUNS)
        abort();
    test_run *run = &runs[run_count++];
    run->plan = plan;
    run->job = (test_job){plan->body,     ranks,          wire,      plan->timeout,
                          plan->unjoined, run->placement, plan->link};
    run->test = (TTest){plan->name, execute, plan->file, plan->line};
    const char *file = basename(plan->file);
    (void)snprintf(run->suite, sizeof run->suite, "%.*s", (int)strcspn(file, "."), file);
    if (placement) {
        memcpy(run->placement, placement, (size_t)ranks);
        (void)snprintf(run->name, sizeof run->name, "%s/hosts/%.*s", plan->name, ranks, placement);
    } else {
        (void)snprintf(run->name, sizeof run->name, "%s/%s/%d", plan->name, wire_names[wire],
                       ranks);
    }
}

/* Each host takes a little over half of the ranks that are left, and leaves one for each other. */
static void spread_over_hosts(const test_plan *plan, int ranks) {
    const char *wanted = getenv("TEST_HOSTS");
    const int hosts = wanted ? (int)strtol(wanted, NULL, 10) : 0;
    if (hosts < 2 || hosts > ranks || hosts > MOST_HOSTS || plan->shm_only || plan->one_host)
        return;
    char placement[MOST_RANKS];
    for (int host = 0, placed = 0; host < hosts; host++) {
        const int left = ranks - placed, most = left - (hosts - 1 - host);
        const int taken = host == hosts - 1 || left / 2 + 1 > most ? most : left / 2 + 1;
        memset(placement + placed, '0' + host, (size_t)taken);
        placed += taken;
    }
    add_run(plan, WIRE_HOSTS, ranks, placement);
}

void suite_add(const test_plan *plan) {
    if (plan->alone)
        add_run(plan, WIRE_SHM, 1, NULL);
    int largest = 0;
    for (int i = 0; i < MOST_RANKS && plan->ranks[i]; i++) {
        add_run(plan, WIRE_SHM, plan->ranks[i], NULL);
        largest = plan->ranks[i] > largest ? plan->ranks[i] : largest;
        if (!plan->shm_only)
            add_run(plan, WIRE_UCX, plan->ranks[i], NULL);
    }
    if (plan->ucx_shm_ranks)
        add_run(plan, WIRE_UCX_SHM, plan->ucx_shm_ranks, NULL);
    for (int i = 0; i < COUNT(plan->placements) && plan->placements[i]; i++)
        add_run(plan, WIRE_HOSTS, (int)strlen(plan->placements[i]), plan->placements[i]);
    spread_over_hosts(plan, largest);
}

int main(void) {
    job_isolate_environment();
    check_set_max_msg_size(8192);
    outcomes = mmap(NULL, MOST_RUNS * sizeof *outcomes, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcomes == MAP_FAILED)
        abort();
    SRunner *runner = srunner_create(NULL);
    Suite *suite = NULL;
    for (int i = 0; i < run_count; i++) {
        const test_run *run = &runs[i];
        if (!suite || strcmp(run->suite, runs[i - 1].suite) != 0) {
            suite = suite_create(run->suite);
            srunner_add_suite(runner, suite);
        }
        char tags[sizeof run->name];
        (void)snprintf(tags, sizeof tags, "%s %s", run->plan->name, wire_names[run->job.wire]);
        TCase *test = tcase_create(run->name);
        tcase_set_tags(test, tags);
        tcase_set_timeout(test, JOB_SECONDS + 10);
        tcase_add_loop_test(test, &run->test, i, i + 1);
        suite_add_tcase(suite, test);
    }
    srunner_run_all(runner, CK_ENV);
    const int status = summarize(runner);
    srunner_free(runner);
    return status;
}
