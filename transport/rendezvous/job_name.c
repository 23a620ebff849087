#include "transport/rendezvous/job_name.h"

#include "core/base/memory.h"
#include "transport/rendezvous/socket.h"

#include <pthread.h>

struct gwi_job_name {
    gwi_job_name *next;
    uint64_t name;
    int socket, holders;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gwi_job_name *held_names;

static void lock_names(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_names(void) {
    pthread_mutex_unlock(&lock);
}

/* A data loader's worker that outlives its rank must not keep the job from starting again. */
static void drop_in_child(void) {
    for (gwi_job_name *held = held_names; held; held = held->next)
        gwi_socket_close(&held->socket);
    unlock_names();
}

static void watch_forks(void) {
    pthread_atfork(lock_names, unlock_names, drop_in_child);
}

static gw_status add_name(uint64_t name, gwi_job_name **held) {
    int socket;
    GWI_TRY(gwi_socket_bind(name, &socket));
    if (socket < 0)
        return GW_OK;
    *held = gwi_allocate(1, sizeof **held, "start-up");
    if (!*held) {
        gwi_socket_close(&socket);
        return GW_ERROR_MEMORY;
    }
    **held = (gwi_job_name){held_names, name, socket, 1};
    held_names = *held;
    return GW_OK;
}

gw_status gwi_job_name_take(uint64_t name, gwi_job_name **held) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_names();
    *held = held_names;
    while (*held && ((*held)->name != name || (*held)->socket < 0))
        *held = (*held)->next;
    gw_status status = GW_OK;
    if (*held)
        (*held)->holders++;
    else
        status = add_name(name, held);
    unlock_names();
    return status;
}

void gwi_job_name_release(gwi_job_name *held) {
    lock_names();
    if (held && --held->holders == 0) {
        gwi_job_name **link = &held_names;
        while (*link != held)
            link = &(*link)->next;
        *link = held->next;
        gwi_socket_close(&held->socket);
        free(held);
    }
    unlock_names();
}
