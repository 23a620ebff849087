/*
 * Kills, stops or cuts off a random rank at a random moment, again and again:
 *
 *     tests/faults/chaos [RUNS [FIRST_SEED [AT_ONCE]]]
 *
 * Each run has a network, /tmp, /dev/shm and System V segments of its own, so that whatever is in
 * them afterwards is its leftover. A seed fixes the plan; the scheduler still moves the moment.
 */
#include "tests/faults/chaos.h"

#include "tests/support/reference.h"

#include <dirent.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SAMPLE = 36, AT_ONCE = 10 };
static const double SHORT_TIMEOUT = 3;

chaos_run *chaos;

static void place_ranks(uint64_t *state) {
    const int ranks = chaos->job.ranks, hosts = 2 + (ranks > 2 && random_below(state, 2));
    for (int rank = 0; rank < ranks; rank++) {
        const int other = (int)random_below(state, rank + 1);
        chaos->placement[rank] = chaos->placement[other];
        chaos->placement[other] = (char)('0' + (rank < hosts ? rank : random_below(state, hosts)));
    }
}

static void draw_plan(uint64_t seed) {
    static const test_wire wires[] = {WIRE_SHM, WIRE_SHM, WIRE_UCX, WIRE_HOSTS, WIRE_HOSTS};
    uint64_t state = mix(seed, 0);
    chaos_run *run = chaos;
    *run = (chaos_run){.seed = seed, .phase = (chaos_phase)(seed % PHASES)};
    run->job = (test_job){chaos_rank, 2 + (int)random_below(&state, 3),
                          wires[random_below(&state, COUNT(wires))], .unjoined = true,
                          .placement = run->placement};
    const bool has_hosts = run->job.wire == WIRE_HOSTS;
    /* Enough ranks that most reach other hosts only through their leaders. */
    static const char *const large[] = {"000111222", "00112233", "0001122", "0011223344"};
    if (has_hosts && seed / PHASES % 2)
        run->job.ranks = snprintf(run->placement, sizeof run->placement, "%s",
                                  large[random_below(&state, COUNT(large))]);
    else if (has_hosts)
        place_ranks(&state);
    run->fault = (chaos_fault)random_below(&state, has_hosts ? 3 : 2);
    run->victim = (int)random_below(&state, run->job.ranks);
    run->wakes = run->fault == STOP && random_below(&state, 2);
    const bool starts_ucx = run->phase == START_UP && run->job.wire != WIRE_SHM;
    run->microseconds =
        (int)random_below(&state, (starts_ucx ? 4000 : 500) << random_below(&state, 7));
    for (int rank = 0; rank < run->job.ranks; rank++)
        if (run->fault == CUT ? run->placement[rank] == run->placement[run->victim]
                              : rank == run->victim)
            run->lost |= 1U << rank;
    /* Nothing but the deadline finds these. In all other runs, reaching it is a failure. */
    if (run->phase == START_UP || run->fault == STOP)
        run->job.timeout = SHORT_TIMEOUT;
}

static bool isolate(void) {
    return network_create(0) && unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", "/tmp", "tmpfs", 0, NULL) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) == 0 && chdir("/tmp") == 0 &&
           prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

static const char *file_left_in(const char *path) {
    static char text[400];
    DIR *folder = opendir(path);
    text[0] = '\0';
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, basename(CHAOS_FOLDER)) != 0)
            (void)snprintf(text, sizeof text, "%s/%s is left", path, entry->d_name);
    if (folder)
        closedir(folder);
    return text[0] ? text : NULL;
}

static const char *inspect_remains(void) {
    struct shm_info segments;
    if (waitpid(-1, NULL, WNOHANG) != -1)
        return "a process is left";
    if (shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0 && segments.used_ids)
        return "a shared segment is left";
    if (chaos->phase != START_UP && !chaos->blamed)
        return "no survivor named a rank that was lost";
    if (chaos->recovered & chaos->lost && chaos->recovered & ~chaos->lost)
        return "both sides went on";
    return file_left_in("/tmp") ?: file_left_in("/dev/shm");
}

static bool run_once(uint64_t seed) {
    static const char *const faults[] = {"killed", "stopped", "cut off"};
    static const char *const phases[] = {"start-up",  "a collective", "a step",
                                         "a message", "a save",       "a background save"};
    static const char *const wires[] = {"shm", "tcp", "ucx-shm", "hosts "};
    chaos = mmap(NULL, sizeof *chaos, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (chaos == MAP_FAILED || !isolate()) {
        perror("cannot isolate a run");
        return false;
    }
    unsetenv("UCX_NET_DEVICES"); /* the run has a network of its own */
    draw_plan(seed);
    const char *report = job_run(&chaos->job) ?: inspect_remains();
    if (report)
        printf("seed %" PRIu64 ": rank %d of %d on %s%s is %s %d us into %s: %s\n", seed,
               chaos->victim, chaos->job.ranks, wires[chaos->job.wire], chaos->placement,
               faults[chaos->fault], chaos->microseconds, phases[chaos->phase], report);
    (void)fflush(stdout);
    return !report;
}

static long argument(int argc, char **argv, int index, long otherwise) {
    return argc > index ? strtol(argv[index], NULL, 10) : otherwise;
}

int main(int argc, char **argv) {
    const long runs = argument(argc, argv, 1, SAMPLE), first = argument(argc, argv, 2, 0),
               at_once = argument(argc, argv, 3, AT_ONCE);
    job_isolate_environment();
    long passed = 0;
    for (long started = 0, ended = 0; ended < runs;) {
        int status;
        if (started == runs || started - ended >= at_once) {
            passed += wait(&status) > 0 && status == 0;
            ended++;
        } else if (started++, fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(!run_once((uint64_t)(first + started - 1)));
        }
    }
    printf("%ld of %ld runs passed\n", passed, runs);
    return runs > 0 && passed == runs ? EXIT_SUCCESS : EXIT_FAILURE;
}
