/* The variables that the library reads, each through the code that gives it its meaning. */
#include "api/settings.h"

#include "api/arguments.h"
#include "core/base/notice.h"
#include "core/base/settings.h"
#include "core/runtime/context.h"
#include "transport/nccl/nccl.h"
#include "transport/rendezvous/handshake.h"
#include "transport/rendezvous/tcp.h"

#include <math.h>

/* Each replaces `value`, which is the variable's text or else the row's. */
typedef gw_status reader(const char *name, const char **value);

static const char *text_of_number(double number) {
    static _Thread_local gwi_text text;
    text = gwi_text_of("%.15g", number);
    char *comma = strchr(text.data, ','); /* from the locale */
    if (comma)
        *comma = '.';
    return text.data;
}

static gw_status read_transport(const char *name, const char **value) {
    (void)name;
    gw_transport transport = GW_TRANSPORT_AUTO;
    GWI_TRY(gwi_transport_default(&transport));
    *value = gwi_transport_names[transport];
    return GW_OK;
}

static gw_status read_isa(const char *name, const char **value) {
    (void)name;
    const gwi_kernels *kernels;
    GWI_TRY(gwi_kernels_select(&kernels));
    *value = kernels->name;
    return GW_OK;
}

static gw_status read_threads(const char *name, const char **value) {
    (void)name;
    int threads;
    GWI_TRY(gwi_threads_default(1, 1, &threads));
    *value = text_of_number(threads);
    return GW_OK;
}

static gw_status read_seconds(const char *name, double seconds, const char **value) {
    GWI_TRY(gwi_setting_seconds(name, &seconds));
    *value = text_of_number(seconds);
    return GW_OK;
}

static gw_status read_timeout(const char *name, const char **value) {
    return read_seconds(name, GWI_DEFAULT_TIMEOUT, value);
}

static gw_status read_heartbeat(const char *name, const char **value) {
    return read_seconds(name, GWI_DEFAULT_HEARTBEAT, value);
}

static gw_status read_stall_notice(const char *name, const char **value) {
    (void)name;
    double seconds;
    GWI_TRY(gwi_notice_seconds(&seconds));
    *value = isinf(seconds) ? "off" : text_of_number(seconds);
    return GW_OK;
}

static gw_status read_device_transport(const char *name, const char **value) {
    (void)name;
    int choice;
    GWI_TRY(gwi_setting_device_transport(&choice));
    *value = gwi_device_transport_names[choice];
    return GW_OK;
}

static gw_status read_rendezvous(const char *name, const char **value) {
    gwi_tcp_address address;
    return gwi_setting(name) ? gwi_tcp_parse_address(*value, &address) : GW_OK;
}

static gw_status read_secret(const char *name, const char **value) {
    const char *secret = gwi_setting(name);
    if (!secret)
        return GW_OK;
    *value = "hidden";
    return gwi_setting("GRADWIRE_RENDEZVOUS") ? gwi_secret_check(secret) : GW_OK;
}

static gw_status read_presence(const char *name, const char **value) {
    *value = gwi_setting(name) ? "on" : "off";
    return GW_OK;
}

static gw_status read_switch(const char *name, const char **value) {
    *value = gwi_setting_unless_off(name) ? "on" : "off";
    return GW_OK;
}

static gw_status read_unless_off(const char *name, const char **value) {
    if (!gwi_setting_unless_off(name))
        *value = "off";
    return GW_OK;
}

static const struct {
    const char *name;
    reader *read;
    const char *if_unset; /* "auto" is a choice that is made once it is needed */
} settings[] = {
    {"GRADWIRE_TRANSPORT", read_transport, NULL},
    {"GRADWIRE_ISA", read_isa, NULL},
    {"GRADWIRE_THREADS", read_threads, NULL},
    {"GRADWIRE_TIMEOUT", read_timeout, NULL},
    {"GRADWIRE_HEARTBEAT", read_heartbeat, NULL},
    {"GRADWIRE_STALL_NOTICE", read_stall_notice, NULL},
    {"GRADWIRE_LOG", read_switch, NULL},
    {"GRADWIRE_TRACE", read_unless_off, NULL},
    {"GRADWIRE_RENDEZVOUS", read_rendezvous, "none"},
    {"GRADWIRE_SECRET", read_secret, "none"},
    {"GRADWIRE_INTERFACE", NULL, "auto"},
    {"GRADWIRE_DEVICE_TRANSPORT", read_device_transport, NULL},
    {"GRADWIRE_CUDA_MODULE", NULL, GWI_DEVICE_MODULE_FILE},
    {"GRADWIRE_NCCL_LIBRARY", NULL, GWI_NCCL_FILE},
    {"GRADWIRE_UCX_FALLBACK", NULL, "none"},
    {"GRADWIRE_BLAS_LIBRARY", NULL, "auto"},
    {"GRADWIRE_CUBLAS_LIBRARY", NULL, "auto"},
    {"GRADWIRE_JOB", NULL, "auto"},
    {"GRADWIRE_TERMINAL", read_presence, NULL},
    {"GRADWIRE_CAUSES", NULL, "none"},
};

const int gwi_setting_count = sizeof settings / sizeof *settings;

gw_status gw_setting_describe(int32_t index, gw_setting_info *info) {
    GWI_REQUIRE(info);
    if (index < 0 || index >= gwi_setting_count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "index %d is out of range for %d settings", index,
                        gwi_setting_count);
    const char *name = settings[index].name, *text = gwi_setting(name);
    gw_setting_info known = {
        .name = name, .value = text ? text : settings[index].if_unset, .is_set = text != NULL};
    if (settings[index].read)
        GWI_TRY(settings[index].read(name, &known.value));
    return GWI_WRITE_STRUCT(info, info->size, &known, is_set);
}
