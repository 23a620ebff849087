#include "core/runtime/siblings.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gw_context *oldest;

/* The first rank of `link` from `first` on that is that process, or -1. */
static int rank_of(const gwi_link *link, uint32_t process, int first) {
    for (int rank = first; rank < link->ranks; rank++)
        if (link->processes[rank] == process)
            return rank;
    return -1;
}

static void forget_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    oldest = NULL;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void mark_all(void) {
    for (gw_context *each = oldest; each; each = each->next_sibling)
        each->has_siblings = oldest->next_sibling != NULL;
}

void gwi_siblings_join(gw_context *context) {
    const gwi_link *link = &context->link;
    const uint32_t own = link->processes[link->rank];
    if (link->ranks == 1 || rank_of(link, own, rank_of(link, own, 0) + 1) >= 0)
        return;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    GWI_SCOPED_LOCK(&lock);
    gw_context **end = &oldest;
    while (*end)
        end = &(*end)->next_sibling;
    *end = context;
    mark_all();
}

void gwi_siblings_leave(gw_context *context) {
    GWI_SCOPED_LOCK(&lock);
    gw_context **at = &oldest;
    while (*at && *at != context)
        at = &(*at)->next_sibling;
    if (*at)
        *at = context->next_sibling;
    context->has_siblings = false;
    mark_all();
}

void gwi_siblings_store(const gw_context *context, const gwi_last_operation *last) {
    gwi_last_operation theirs = *last;
    GWI_SCOPED_LOCK(&lock);
    for (const gw_context *each = oldest; each; each = each->next_sibling) {
        if (each == context)
            continue;
        if (last->awaited >= 0)
            theirs.awaited = rank_of(&each->link, context->link.processes[last->awaited], 0);
        gwi_last_operation_store(each->last_operation, &theirs);
    }
}

void gwi_siblings_clear_awaited(const gw_context *context) {
    GWI_SCOPED_LOCK(&lock);
    for (const gw_context *each = oldest; each; each = each->next_sibling)
        if (each != context)
            gwi_last_operation_clear_awaited(each->last_operation);
}

gwi_claim_answer gwi_siblings_claim(const gw_context *context, int rank, int distance,
                                    double quiet) {
    const gwi_link *link = &context->link;
    GWI_SCOPED_LOCK(&lock);
    for (const gw_context *each = oldest; context->has_siblings && each != context;
         each = each->next_sibling) {
        const int found = rank_of(&each->link, link->processes[rank], 0);
        if (found >= 0) {
            link = &each->link;
            rank = found;
            break;
        }
    }
    int arbiter = (rank + distance) % link->ranks;
    /* Other hosts get no answer from a rank that has ended, and go on to the next too. */
    while (arbiter != link->rank && gwi_link_is_local(link, arbiter) &&
           gwi_link_liveness(link, arbiter) == GWI_ENDED)
        arbiter = (arbiter + 1) % link->ranks;
    return gwi_link_claim(link, arbiter, quiet);
}
