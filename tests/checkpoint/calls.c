#include "tests/checkpoint/calls.h"

#include "tests/support/suite.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type watched_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                     \
    type watched_##name(__VA_ARGS__)

/* Writes are cut short, as they may be, so that a failure can strike inside one. */
enum { LONGEST_WRITE = 3000 };

static _Thread_local bool watching, counts_looks, misreports, listings_fail;
static _Thread_local long made, doomed_number;
static _Thread_local void (*doom)(void);
static _Thread_local char letters[256];
static _Thread_local size_t bytes_read;
static _Thread_local int refusal;

static struct {
    long doomed;
    void (*hook)(void);
    atomic_bool is_awaited, was_struck;
} background;

void calls_watch(long doomed, void (*hook)(void)) {
    made = 0;
    letters[0] = 0;
    bytes_read = 0;
    doomed_number = doomed;
    doom = hook;
    watching = true;
    counts_looks = false;
}

void calls_watch_looks(long doomed, void (*hook)(void)) {
    calls_watch(doomed, hook);
    counts_looks = true;
}

void calls_watch_background(long doomed, void (*hook)(void)) {
    background.doomed = doomed;
    background.hook = hook;
    background.was_struck = false;
    background.is_awaited = true;
}

bool calls_stop_background(void) {
    background.is_awaited = false;
    return background.was_struck;
}

static bool is_saving_thread(void) {
    char name[16];
    return pthread_getname_np(pthread_self(), name, sizeof name) == 0 &&
           strcmp(name, "gw-save") == 0;
}

void calls_refuse_renames(int cause) {
    refusal = cause;
}

void calls_fail_listings(bool fail) {
    listings_fail = fail;
}

void calls_misreport_renames(void) {
    misreports = true;
}

bool calls_stop(void) {
    watching = false;
    return doomed_number >= 0 && made > doomed_number;
}

const char *calls_log(void) {
    return letters;
}

const char *calls_commit(void) {
    const char *sync = strchr(letters, 'S');
    return sync ? strchr(sync, 'R') : NULL;
}

size_t calls_bytes_read(void) {
    return bytes_read;
}

static bool must_fail(char letter) {
    if (background.is_awaited && is_saving_thread()) {
        calls_watch(background.doomed, background.hook);
        background.is_awaited = false;
    }
    if (!watching)
        return false;
    if (made == doomed_number && is_saving_thread())
        background.was_struck = true;
    if (made + 1 < (long)sizeof letters) {
        letters[made] = letter;
        letters[made + 1] = 0;
    }
    if (made++ == doomed_number && doom) {
        watching = false;
        doom();
        watching = true;
    }
    if (doom || doomed_number < 0 || made <= doomed_number)
        return false;
    errno = ENOSPC;
    return true;
}

static void look(void) {
    if (counts_looks)
        (void)must_fail('L');
}

WRAP(int, fstatat, int folder, const char *name, struct stat *facts, int flags) {
    look();
    return real_fstatat(folder, name, facts, flags);
}

WRAP(int, closedir, DIR *listing) {
    look();
    return real_closedir(listing);
}

WRAP(int, openat, int folder, const char *name, int flags, ...) {
    if (!(flags & O_CREAT)) {
        look();
        return real_openat(folder, name, flags);
    }
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return must_fail('C') ? -1 : real_openat(folder, name, flags, mode);
}

WRAP(ssize_t, write, int file, const void *data, size_t bytes) {
    struct stat facts;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) /* a transport wakes its thread */
        return real_write(file, data, bytes);
    return must_fail('W')
               ? -1
               : real_write(file, data, watching && bytes > LONGEST_WRITE ? LONGEST_WRITE : bytes);
}

/* No test here can cut the power, so none waits for the disk. */
WRAP(int, fsync, int file) {
    struct stat facts;
    return fstat(file, &facts) != 0 || must_fail(S_ISDIR(facts.st_mode) ? 'F' : 'S') ? -1 : 0;
}

WRAP(int, renameat, int from, const char *old, int to, const char *name) {
    errno = refusal;
    if (refusal || must_fail('R') || real_renameat(from, old, to, name) != 0)
        return -1;
    errno = ENOENT;
    return misreports ? -1 : 0;
}

WRAP(struct dirent *, readdir, DIR *listing) {
    if (!listings_fail)
        return real_readdir(listing);
    errno = EIO;
    return NULL;
}

/* It works on a full disk too. */
WRAP(int, unlinkat, int folder, const char *name, int flags) {
    (void)must_fail('U');
    return real_unlinkat(folder, name, flags);
}

WRAP(ssize_t, pread, int file, void *data, size_t bytes, off_t offset) {
    look();
    const ssize_t got = real_pread(file, data, bytes, offset);
    bytes_read += watching && got > 0 ? (size_t)got : 0;
    return got;
}

calls_kill_plan *kill_plan;

void kill_plan_reset(void) {
    kill_plan =
        mmap(NULL, sizeof *kill_plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(kill_plan != MAP_FAILED);
}

void kill_victim(void) {
    const char *rename = calls_commit();
    kill_plan->renamed = rename && rename[1];
    kill_plan->killed = true;
    rank_kill(kill_plan->victim);
}

void kill_at_each_call(void (*body)(test_rank *self)) {
    kill_plan_reset();
    for (kill_plan->victim = 0; kill_plan->victim < 2; kill_plan->victim++) {
        kill_plan->killed = true;
        for (kill_plan->doomed = 0; kill_plan->killed; kill_plan->doomed++) {
            kill_plan->killed = false;
            const char *report = job_run(&(test_job){.body = body, .ranks = 2});
            EXPECT_THAT(!report, "rank %d killed at call %ld: %s", kill_plan->victim,
                        kill_plan->doomed, report);
        }
        EXPECT(kill_plan->doomed > 5);
    }
}
