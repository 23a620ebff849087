/* Reference counts, handle checks and the rules for threads and fork. */
#pragma once

#include "core/base/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct gwi_object gwi_object;

/* One per kind of object; its address is the kind. */
typedef struct {
    const char *name;
    void (*destroy)(gwi_object *object); /* also frees it */
} gwi_kind;

/* The first member of every handle. */
struct gwi_object {
    uint32_t magic;
    uint32_t generation; /* how many forks lie behind the process that made it */
    const gwi_kind *kind;
    atomic_long references;
    gwi_object *owner; /* if set, references count there, so a part can be handed out cycle-free */
    gwi_object *next_deferred; /* in a list of objects whose destructors have been put off */
    gwi_object *family;        /* the object whose state it shares, perhaps itself; or null */
    /* Kept in that object, for the whole family. */
    int calls;             /* API calls in progress */
    const void *destroyer; /* the thread that is in a member's destructor */
    gwi_object *due;       /* members whose destructors wait for those to end */
};

/* A zeroed object of `size` bytes with one reference, or null: then return GW_ERROR_MEMORY. */
void *gwi_object_create(const gwi_kind *kind, size_t size);

/* Both accept null. gwi_retain() returns its argument. */
void *gwi_retain(void *object);
void gwi_release(void *object);

/* For a local variable that holds a reference, or null: releases it by any return. */
#define GWI_SCOPED_RELEASE GWI_SCOPED(gwi_release_variable)
static inline void gwi_release_variable(void *address) {
    gwi_release(*(void **)address);
}

/* Ends a constructor and yields `status`: stores `made` in `*handle`, or on failure releases it. */
#define GWI_KEEP_IF_OK(status, made, handle)                                                       \
    ({                                                                                             \
        const gw_status outcome_ = (status);                                                       \
        if (outcome_ == GW_OK)                                                                     \
            *(handle) = (made);                                                                    \
        else                                                                                       \
            gwi_release(made);                                                                     \
        outcome_;                                                                                  \
    })

bool gwi_object_is_unique(const void *object);

/* Checks a caller's handle. A null `kind` accepts any. */
gw_status gwi_object_check(const void *handle, const gwi_kind *kind, const char *argument);

/*
 * A reducer's or optimizer's destructor changes its parameter list, and a garbage collector runs it
 * on any thread at any time. So a list and the objects that share its state form a "family": a
 * unit of locking, in which a destructor never overlaps an API call or another destructor. It is
 * put off until those end. A call waits for a destructor that has begun.
 *
 * A member holds a reference to its `family`. Enter gives what to pass to leave, perhaps null.
 */
gwi_object *gwi_family_enter(const void *handle);
void gwi_family_leave(gwi_object *const *family);

/*
 * Destructors join threads and run foreign deleters, so they never run on the library's threads:
 * an object whose last reference drops there is destroyed later, in a call from a user's thread.
 * Nor do they run in an interrupt callback: one may wait for the work that the callback holds up.
 */
void gwi_object_destroy_later(gwi_object *object);
void gwi_object_destroy_deferred(void);

/* Holds `mutex` until the end of the scope, by any return. */
#define GWI_SCOPED_LOCK(mutex)                                                                     \
    GWI_SCOPED(gwi_unlock_variable) pthread_mutex_t *const held_ = (mutex);                        \
    pthread_mutex_lock(held_)
static inline void gwi_unlock_variable(pthread_mutex_t *const *address) {
    pthread_mutex_unlock(*address);
}

/* Grows just before and after each fork. */
uint64_t gwi_fork_count(void);

bool gwi_thread_is_ours(void);

/* Starts a library thread that takes no signal but faults. `name` has at most 15 characters. */
gw_status gwi_thread_start(pthread_t *thread, const char *name, void (*body)(void *), void *user);

/* A function that runs once in the process, such as loading a library. Set only `function`. */
typedef struct {
    gw_status (*function)(void);
    pthread_once_t control;
    gwi_error outcome;
} gwi_once;

/* Gives every caller the outcome of that one run. */
gw_status gwi_once_run(gwi_once *once);
