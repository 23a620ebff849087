#include "tests/checkpoint/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type watched_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                     \
    type watched_##name(__VA_ARGS__)

/* Writes are cut short, as they may be, so that a failure can strike inside one. */
enum { LONGEST_WRITE = 3000 };

static _Thread_local bool watching;
static long made, doomed_number;
static void (*doom)(void);
static char letters[256];
static size_t bytes_read;

void calls_watch(long doomed, void (*hook)(void)) {
    made = 0;
    letters[0] = 0;
    bytes_read = 0;
    doomed_number = doomed;
    doom = hook;
    watching = true;
}

bool calls_stop(void) {
    watching = false;
    return doomed_number >= 0 && made > doomed_number;
}

const char *calls_log(void) {
    return letters;
}

size_t calls_bytes_read(void) {
    return bytes_read;
}

static bool must_fail(char letter) {
    if (!watching)
        return false;
    if (made + 1 < (long)sizeof letters) {
        letters[made] = letter;
        letters[made + 1] = 0;
    }
    if (made++ == doomed_number && doom)
        doom();
    if (doom || doomed_number < 0 || made <= doomed_number)
        return false;
    errno = ENOSPC;
    return true;
}

WRAP(int, openat, int folder, const char *name, int flags, ...) {
    if (!(flags & O_CREAT))
        return real_openat(folder, name, flags);
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return must_fail('C') ? -1 : real_openat(folder, name, flags, mode);
}

WRAP(ssize_t, write, int file, const void *data, size_t bytes) {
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
    return must_fail('R') ? -1 : real_renameat(from, old, to, name);
}

/* It works on a full disk too. */
WRAP(int, unlinkat, int folder, const char *name, int flags) {
    (void)must_fail('U');
    return real_unlinkat(folder, name, flags);
}

WRAP(ssize_t, pread, int file, void *data, size_t bytes, off_t offset) {
    const ssize_t got = real_pread(file, data, bytes, offset);
    bytes_read += watching && got > 0 ? (size_t)got : 0;
    return got;
}
