/* Starts a UCX worker with the settings that lanes need. */
#include "transport/ucx/worker.h"

#include "core/base/settings.h"
#include "transport/ucx/devices.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

/* UCX aborts if it cannot make the few that its own thread needs. This leaves a margin. */
enum { STARTING_DESCRIPTORS = 16 };

static gw_status checked(ucs_status_t status, const char *action) {
    return status == UCS_OK ? GW_OK
                            : GWI_FAIL(GW_ERROR_SYSTEM, "UCX cannot %s: %s", action,
                                       gwi_ucp.ucs_status_string(status));
}

/* A release may lack the key, or the transport that it is for. */
static void set(ucp_config_t *config, const char *key, const char *value) {
    (void)gwi_ucp.ucp_config_modify(config, key, value);
}

bool gwi_ucx_is_oldest_release(void) {
    unsigned major, minor, patch;
    gwi_ucp.ucp_get_version(&major, &minor, &patch);
    return major == 1 && minor == 13;
}

/* 1.13 takes TCP's keys without their prefix, and warns of the long form that 1.22 wants. */
static void set_for_tcp(ucp_config_t *config, const char *key, const char *value) {
    set(config, key + strlen("TCP_"), value);
    if (!gwi_ucx_is_oldest_release())
        set(config, key, value);
}

static void choose_devices(ucp_config_t *config, const gwi_ucx_options *options, gwi_text *names) {
    gwi_ucx_device_list list;
    const char *devices = options->devices ? options->devices : gwi_setting("UCX_NET_DEVICES");
    if (!devices) {
        list = gwi_ucx_devices_with_rdma(options->interface);
        devices = list.names;
    }
    set(config, "NET_DEVICES", devices);
    gwi_text_add(names, "%.100s", devices);
    gwi_log("UCX's devices: %s", devices);
    /* Later releases pass over a bridge, even if it is the way to the other hosts. */
    if (!gwi_ucx_is_oldest_release() && !gwi_setting("UCX_NET_DEVICES"))
        set(config, "TCP_BRIDGE_ENABLE", "y");
}

static bool may_use_more_than_tcp(void) {
    const char *chosen = gwi_setting("UCX_TLS");
    return chosen && strcmp(chosen, "tcp") != 0 && strcmp(chosen, "tcp,self") != 0;
}

static void choose_transports(ucp_config_t *config) {
    /* UCX's local senders share one queue to each reader. One killed in it blocks it for good. */
    if (!gwi_setting("UCX_TLS"))
        set(config, "TLS", "^sm");
    /* Without this, the error mode that we need makes local ranks fall back to TCP. */
    else if (may_use_more_than_tcp())
        set(config, "MM_ERROR_HANDLING", "y");
}

static bool has_rdma(void) {
    return gwi_ucx_devices_with_rdma("").names[0] != '\0';
}

static void tune(ucp_config_t *config, gwi_ucx *ucx) {
    /* A blocking connect to a host that is cut off would hold the lock for minutes. */
    set_for_tcp(config, "TCP_CONN_NB", "y");
    /* UCX aborts if it takes several events, and the first closes the second's connection. */
    set_for_tcp(config, "TCP_MAX_POLL", "1");
    /* A zero-copy send whose peer dies halfway is completed twice, in 1.13 and in 1.22. */
    set_for_tcp(config, "TCP_MAX_IOV", "0");
    /* A peer killed inside an eager message of several fragments leaves a receive hanging. */
    set(config, "RNDV_THRESH", "8192");
    if (gwi_setting("UCX_TCP_TX_SEG_SIZE") || gwi_setting("UCX_TCP_RX_SEG_SIZE"))
        return;
    /* Each segment costs system calls, so one holds a whole frame and UCX's header. */
    const gwi_text segment = gwi_text_of("%d", GWI_LARGEST_FRAME + 1024);
    set_for_tcp(config, "TCP_TX_SEG_SIZE", segment.data);
    set_for_tcp(config, "TCP_RX_SEG_SIZE", segment.data);
    /* So over TCP a frame is one fragment, and can go without the round trip of a handshake. */
    ucx->is_eager = !has_rdma() && !may_use_more_than_tcp();
    if (ucx->is_eager)
        set(config, "RNDV_THRESH", "inf");
}

static gw_status require_descriptors(int needed, const char *action) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return GW_OK;
    int spare = 0;
    for (rlim_t descriptor = 0; descriptor < limit.rlim_cur && spare < needed; descriptor++)
        spare += fcntl((int)descriptor, F_GETFD) < 0;
    if (spare >= needed)
        return GW_OK;
    errno = EMFILE;
    return GWI_FAIL_ERRNO("UCX needs %d file descriptors to %s, but %d are left (raise ulimit -n)",
                          needed, action, spare);
}

static gw_status start_context(gwi_ucx *ucx, const gwi_ucx_options *options) {
    GWI_TRY(require_descriptors(STARTING_DESCRIPTORS, "start"));
    GWI_TRY(gwi_ucx_devices_check_count(options->devices));
    ucp_config_t *config;
    GWI_TRY(checked(gwi_ucp.ucp_config_read(NULL, NULL, &config), "read its settings"));
    choose_devices(config, options, &ucx->devices);
    choose_transports(config);
    tune(config, ucx);
    /* By these UCX chooses RDMA transports that scale. An all-to-all may connect every rank. */
    const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES |
                                                 UCP_PARAM_FIELD_ESTIMATED_NUM_EPS |
                                                 UCP_PARAM_FIELD_ESTIMATED_NUM_PPN,
                                   .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
                                   .estimated_num_eps = (size_t)GWI_MAX(options->connections, 1),
                                   .estimated_num_ppn = (size_t)options->local_ranks};
    const ucs_status_t status =
        gwi_ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, config, &ucx->context);
    gwi_ucp.ucp_config_release(config);
    /* Only now, so that UCX's warning can list the devices that there are. */
    GWI_TRY(gwi_ucx_devices_check_present(options->devices));
    return checked(status, "start (check GRADWIRE_INTERFACE, UCX_NET_DEVICES and UCX_TLS)");
}

/*
 * A rank that runs out while it connects cannot tell the others so. Two ranks that call each other
 * at once hold two sockets each for a moment, and accept() needs one more. RDMA takes none.
 */
static gw_status check_descriptors(const gwi_ucx_options *options) {
    if (!options->connections || has_rdma())
        return GW_OK;
    enum { USUAL_CONNECTIONS = 64 }; /* all that collectives need, but for an all-to-all */
    return require_descriptors(2 * GWI_MIN(options->connections, USUAL_CONNECTIONS) + 1 -
                                   options->freed_descriptors,
                               "connect to the other ranks");
}

gw_status gwi_ucx_start_worker(gwi_ucx *ucx, const gwi_ucx_options *options) {
    GWI_TRY(start_context(ucx, options));
    const ucp_worker_params_t serialized = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                            .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    GWI_TRY(checked(gwi_ucp.ucp_worker_create(ucx->context, &serialized, &ucx->worker),
                    "make a worker"));
    GWI_TRY(checked(gwi_ucp.ucp_worker_get_efd(ucx->worker, &ucx->events), "wait for events"));
    GWI_TRY(checked(gwi_ucp.ucp_worker_get_address(ucx->worker, &ucx->address, &ucx->address_bytes),
                    "give its address"));
    ucx->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (ucx->wakeup < 0)
        return GWI_FAIL_ERRNO("cannot make an event descriptor");
    return check_descriptors(options);
}
