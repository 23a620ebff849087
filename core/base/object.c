#include "core/base/object.h"

#include "core/base/cores.h"
#include "core/base/deadline.h"
#include "core/base/memory.h"

#include <errno.h>
#include <signal.h>

enum { MAGIC = 0x47577221 };

static uint32_t generation;
static _Atomic uint64_t forks;
static _Atomic(gwi_object *) deferred;
static _Thread_local bool on_library_thread;

/* For all families. It is never held while a destructor runs. */
static pthread_mutex_t family_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t destructor_ended = PTHREAD_COND_INITIALIZER;

static void enter_child(void) {
    generation++;
    deferred = NULL;
    family_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    destructor_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

static void count_fork(void) {
    forks++;
}

static void watch_forks(void) {
    pthread_atfork(count_fork, count_fork, enter_child);
}

uint64_t gwi_fork_count(void) {
    return forks;
}

void *gwi_object_create(const gwi_kind *kind, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    gwi_object *object = gwi_allocate(1, size, kind->name);
    if (object)
        *object =
            (gwi_object){.magic = MAGIC, .generation = generation, .kind = kind, .references = 1};
    return object;
}

static gwi_object *counted(gwi_object *object) {
    return object->owner ? object->owner : object;
}

void *gwi_retain(void *object) {
    if (object)
        atomic_fetch_add_explicit(&counted(object)->references, 1, memory_order_relaxed);
    return object;
}

static bool is_inherited(const void *object) {
    return ((const gwi_object *)object)->generation != generation;
}

/* A destructor cannot fail, so its waits are not interrupted. */
static void run_destructor(gwi_object *object) {
    const bool masked = gwi_interrupt_mask(true);
    object->kind->destroy(object);
    gwi_interrupt_mask(masked);
}

/* A foreign deleter may call back into the library and overwrite the message. */
static void keep_message(void (*destructor)(gwi_object *object), gwi_object *object) {
    gwi_error message;
    gwi_error_save(&message, GW_OK);
    destructor(object);
    (void)gwi_error_raise(&message);
}

static const void *this_thread(void) {
    return &on_library_thread;
}

/* Runs the destructors that were put off, if it can. Takes over the lock and a reference. */
static void destroy_those_due(gwi_object *family) {
    while (family->due && !family->calls && !family->destroyer) {
        gwi_object *member = family->due;
        family->due = member->next_deferred;
        family->destroyer = this_thread();
        pthread_mutex_unlock(&family_lock);
        keep_message(run_destructor, member);
        pthread_mutex_lock(&family_lock);
        family->destroyer = NULL;
        pthread_cond_broadcast(&destructor_ended);
    }
    pthread_mutex_unlock(&family_lock);
    gwi_release(family);
}

gwi_object *gwi_family_enter(const void *handle) {
    gwi_object *family = gwi_retain(((const gwi_object *)handle)->family);
    if (!family)
        return NULL;
    pthread_mutex_lock(&family_lock);
    while (family->destroyer && family->destroyer != this_thread())
        pthread_cond_wait(&destructor_ended, &family_lock);
    family->calls++;
    pthread_mutex_unlock(&family_lock);
    return family;
}

void gwi_family_leave(gwi_object *const *family) {
    if (!*family)
        return;
    pthread_mutex_lock(&family_lock);
    (*family)->calls--;
    destroy_those_due(*family);
}

static void destroy(gwi_object *object) {
    if (!object->family || object->family == object) {
        run_destructor(object);
        return;
    }
    gwi_object *family = gwi_retain(object->family);
    pthread_mutex_lock(&family_lock);
    object->next_deferred = family->due;
    family->due = object;
    destroy_those_due(family);
}

void gwi_release(void *object) {
    if (!object || is_inherited(object))
        return;
    gwi_object *holder = counted(object);
    if (atomic_fetch_sub_explicit(&holder->references, 1, memory_order_acq_rel) != 1)
        return;
    holder->magic = 0;
    if (on_library_thread || gwi_interrupt_is_running())
        gwi_object_destroy_later(holder);
    else
        destroy(holder);
}

bool gwi_object_is_unique(const void *object) {
    return ((const gwi_object *)object)->references == 1;
}

gw_status gwi_object_check(const void *handle, const gwi_kind *kind, const char *argument) {
    const gwi_object *object = handle;
    if (!object)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is null", argument);
    if ((uintptr_t)handle % _Alignof(gwi_object) || object->magic != MAGIC)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is not a live Gradwire handle", argument);
    if (kind && object->kind != kind)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s must be a handle of kind %s, not %s", argument,
                        kind->name, object->kind->name);
    if (is_inherited(object))
        return GWI_FAIL(GW_ERROR_STATE, "%s was inherited through fork: only the parent may use it",
                        argument);
    return GW_OK;
}

void gwi_object_destroy_later(gwi_object *object) {
    object->next_deferred = deferred;
    while (!atomic_compare_exchange_weak(&deferred, &object->next_deferred, object)) {
    }
}

void gwi_object_destroy_deferred(void) {
    if (!atomic_load_explicit(&deferred, memory_order_relaxed) || on_library_thread ||
        gwi_interrupt_is_running())
        return;
    for (gwi_object *object = atomic_exchange(&deferred, NULL), *next; object; object = next) {
        next = object->next_deferred;
        keep_message(destroy, object);
    }
}

typedef struct {
    void (*body)(void *);
    void *user;
    cpu_set_t cores;
} thread_start;

static void *run_thread(void *argument) {
    const thread_start start = *(thread_start *)argument;
    free(argument);
    on_library_thread = true;
    /* It has inherited the one core to which OpenMP may have bound its creator. */
    const cpu_set_t inherited = gwi_thread_cores();
    if (!CPU_EQUAL(&inherited, &start.cores))
        (void)sched_setaffinity(0, sizeof start.cores, &start.cores);
    start.body(start.user);
    return NULL;
}

bool gwi_thread_is_ours(void) {
    return on_library_thread;
}

gw_status gwi_thread_start(pthread_t *thread, const char *name, void (*body)(void *), void *user) {
    thread_start *start = gwi_allocate(1, sizeof *start, "a thread");
    if (!start)
        return GW_ERROR_MEMORY;
    /* OpenMP would bind a thread of ours that asked it for its places. */
    *start =
        (thread_start){body, user, on_library_thread ? gwi_thread_cores() : gwi_process_cores()};
    sigset_t all, before;
    sigfillset(&all);
    /* A fault whose signal is blocked kills the process without calling its crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int result = pthread_create(thread, NULL, run_thread, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result) {
        free(start);
        errno = result;
        return GWI_FAIL_ERRNO("cannot start thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return GW_OK;
}

static _Thread_local gwi_once *starting; /* pthread_once() passes no argument */

static void run_once(void) {
    gwi_once *once = starting;
    gwi_error_save(&once->outcome, once->function());
}

gw_status gwi_once_run(gwi_once *once) {
    starting = once;
    pthread_once(&once->control, run_once);
    return once->outcome.status == GW_OK ? GW_OK : gwi_error_raise(&once->outcome);
}
