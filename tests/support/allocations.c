#include "tests/support/allocations.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The linker chooses these symbols. */
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *watched_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void real_free(void *memory) __asm__("__real_free");
void watched_free(void *memory) __asm__("__wrap_free");
void *real_mmap(void *, size_t, int, int, int, off_t) __asm__("__real_mmap");
void *watched_mmap(void *, size_t, int, int, int, off_t) __asm__("__wrap_mmap");
int real_munmap(void *memory, size_t bytes) __asm__("__real_munmap");
int watched_munmap(void *memory, size_t bytes) __asm__("__wrap_munmap");

enum { MOST_LIVE = 1 << 14 };

static atomic_bool watching;
static atomic_long made, doomed_number;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *live[MOST_LIVE];
static atomic_long live_count;

void allocations_watch(long doomed) {
    doomed_number = -1;
    made = 0;
    doomed_number = doomed;
    watching = true;
}

bool allocations_failed(void) {
    return doomed_number >= 0 && made > doomed_number;
}

long allocations_made(void) {
    return made;
}

long allocations_live(void) {
    return live_count;
}

static bool must_fail(void) {
    if (!watching || made++ != doomed_number)
        return false;
    errno = ENOMEM;
    return true;
}

static void *remember(void *memory) {
    if (!watching || !memory || memory == MAP_FAILED)
        return memory;
    pthread_mutex_lock(&lock);
    if (live_count == MOST_LIVE)
        abort();
    live[live_count++] = memory;
    pthread_mutex_unlock(&lock);
    return memory;
}

static void forget(const void *memory) {
    pthread_mutex_lock(&lock);
    for (long i = 0; i < live_count; i++)
        if (live[i] == memory) {
            live[i] = live[--live_count];
            break;
        }
    pthread_mutex_unlock(&lock);
}

void *watched_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : remember(real_calloc(count, size));
}

void watched_free(void *memory) {
    forget(memory);
    real_free(memory);
}

void *watched_mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (must_fail())
        return MAP_FAILED;
    void *memory = real_mmap(at, bytes, protection, flags, file, offset);
    /* A fixed mapping replaces part of one that is already counted. */
    return flags & MAP_FIXED ? memory : remember(memory);
}

int watched_munmap(void *memory, size_t bytes) {
    forget(memory);
    return real_munmap(memory, bytes);
}
