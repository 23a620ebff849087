#include "core/checkpoint/background.h"

#include "core/collective/agree.h"

#include <stdio.h>
#include <unistd.h>

enum { PREPARED, RUNNING, DONE };

struct gwi_background {
    gwi_object object;
    gwi_background *next;
    const gw_context *context; /* only compared; the body keeps it alive for as long as it runs */
    pthread_t thread;
    bool has_thread;
    gw_status (*body)(void *user);
    void *user;
    atomic_int state;
    gwi_eventcount eventcount;
    gwi_error outcome;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gwi_background *unreported; /* a list, which holds a reference to each */

static void destroy(gwi_object *object) {
    gwi_background *self = (gwi_background *)object;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    free(self);
}

static void enter(gwi_background *self, int state) {
    self->state = state;
    gwi_eventcount_notify(&self->eventcount);
}

static void sleep_until(gwi_background *self, int state, double longest) {
    const uint32_t ticket = gwi_eventcount_prepare(&self->eventcount);
    if (self->state < state)
        gwi_eventcount_wait(&self->eventcount, ticket, longest);
}

static void run(void *user) {
    gwi_background *self = user;
    while (self->state == PREPARED)
        sleep_until(self, RUNNING, -1);
    gwi_error_save(&self->outcome, self->body ? self->body(self->user) : GW_OK);
    enter(self, DONE);
}

/* Returns whether it was in the list, whose reference is then the caller's. */
static bool unlist(gwi_background *self) {
    GWI_SCOPED_LOCK(&lock);
    gwi_background **link = &unreported;
    while (*link && *link != self)
        link = &(*link)->next;
    if (!*link)
        return false;
    *link = self->next;
    return true;
}

/* An interrupt ends the wait, and not the save. */
static gw_status await(void *object, double timeout) {
    gwi_background *self = object;
    for (const double since = gwi_now(); self->state != DONE;) {
        const double left = timeout < 0 ? GWI_WATCH_SECONDS : since + timeout - gwi_now();
        if (left <= 0)
            return GW_PENDING;
        sleep_until(self, DONE, GWI_MIN(left, GWI_WATCH_SECONDS));
        GWI_TRY(gwi_interrupt_check(since));
    }
    if (unlist(self))
        gwi_release(self);
    return self->outcome.status == GW_OK ? GW_OK : gwi_error_raise(&self->outcome);
}

/* A null `context` stands for any. */
static gwi_background *first_unreported(const gw_context *context) {
    GWI_SCOPED_LOCK(&lock);
    gwi_background *each = unreported;
    while (each && context && each->context != context)
        each = each->next;
    return gwi_retain(each);
}

gw_status gwi_background_settle(const gw_context *context) {
    for (gwi_background *job; (job = first_unreported(context));) {
        const gw_status status = await(job, GW_UNTIL_DONE);
        gwi_release(job);
        GWI_TRY(status);
    }
    return GW_OK;
}

/* A failure counts as reported now, so that of the group must not take its place. */
gw_status gwi_background_agree(gw_group *group, const char *name) {
    gwi_error own;
    gwi_error_save(&own, gwi_background_settle(group->context));
    const gw_status status = gwi_group_agree(group, name, own.status);
    return status != GW_OK && own.status != GW_OK && group->failed ? gwi_error_raise(&own) : status;
}

static void settle_at_exit(void) {
    bool has_failed = false;
    gwi_interrupt_mask(true); /* the callback's interpreter may be gone */
    for (; gwi_background_settle(NULL) != GW_OK; has_failed = true)
        (void)fprintf(stderr, "gradwire: %s\n", gwi_error_message());
    if (!has_failed)
        return;
    (void)fflush(NULL);
    _exit(EXIT_FAILURE);
}

/* A child has none of the threads, not even one that held the lock. */
static void enter_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    unreported = NULL;
}

static gw_status watch_exit(void) {
    return pthread_atfork(NULL, NULL, enter_child) == 0 && atexit(settle_at_exit) == 0
               ? GW_OK
               : GWI_FAIL(GW_ERROR_MEMORY, "cannot wait for saves at exit");
}

gw_status gwi_background_create(const gw_context *context, gwi_background **job,
                                gw_request **request) {
    static const gwi_kind kind = {"background save", destroy};
    static gwi_once once = {.function = watch_exit};
    GWI_TRY(gwi_once_run(&once));
    gwi_background *self = *job = gwi_object_create(&kind, sizeof *self);
    if (!self)
        return GW_ERROR_MEMORY;
    self->context = context;
    GWI_TRY(gwi_thread_start(&self->thread, "gw-save", run, self));
    self->has_thread = true;
    return gwi_request_create_for(self, await, request);
}

void gwi_background_start(gwi_background *job, gw_status (*body)(void *user), void *user) {
    if (!job)
        return;
    job->body = body;
    job->user = user;
    enter(job, RUNNING);
    if (!body) {
        gwi_release(job);
        return;
    }
    GWI_SCOPED_LOCK(&lock);
    job->next = unreported;
    unreported = job;
}
