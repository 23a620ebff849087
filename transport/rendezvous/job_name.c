#include "transport/rendezvous/job_name.h"

#include "core/base/object.h"
#include "transport/rendezvous/socket.h"

#include <sys/queue.h>

struct gwi_job_name {
    LIST_ENTRY(gwi_job_name) listed;
    uint64_t name;
    int socket, holders;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, gwi_job_name) held_names;

static void lock_names(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_names(void) {
    pthread_mutex_unlock(&lock);
}

/* A data loader's worker that outlives its rank must not keep the job from starting again. */
static void drop_in_child(void) {
    for (gwi_job_name *held = LIST_FIRST(&held_names); held; held = LIST_NEXT(held, listed))
        gwi_socket_close(&held->socket);
    unlock_names();
}

static void watch_forks(void) {
    pthread_atfork(lock_names, unlock_names, drop_in_child);
}

static gw_status add_name(uint64_t name, gwi_job_name **held) {
    int socket;
    GWI_TRY(gwi_socket_open(name, GWI_SOCKET_BIND, &socket));
    if (socket < 0)
        return GW_OK;
    *held = gwi_allocate(1, sizeof **held, "start-up");
    if (!*held) {
        gwi_socket_close(&socket);
        return GW_ERROR_MEMORY;
    }
    **held = (gwi_job_name){.name = name, .socket = socket, .holders = 1};
    LIST_INSERT_HEAD(&held_names, *held, listed);
    return GW_OK;
}

gw_status gwi_job_name_take(uint64_t name, gwi_job_name **held) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    GWI_SCOPED_LOCK(&lock);
    *held = LIST_FIRST(&held_names);
    while (*held && ((*held)->name != name || (*held)->socket < 0))
        *held = LIST_NEXT(*held, listed);
    if (!*held)
        return add_name(name, held);
    (*held)->holders++;
    return GW_OK;
}

void gwi_job_name_release(gwi_job_name *held) {
    GWI_SCOPED_LOCK(&lock);
    if (held && --held->holders == 0) {
        LIST_REMOVE(held, listed);
        gwi_socket_close(&held->socket);
        free(held);
    }
}
