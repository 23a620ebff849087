#include "transport/ucx/library.h"

#include "core/base/settings.h"
#include "transport/ucx/ucx.h"

#include <dlfcn.h>
#include <stdlib.h>

gwi_ucx_functions gwi_ucp;
static gwi_error outcome;

/*
 * Left alone, loading UCX takes over SIGSEGV, SIGHUP and others, which crashes hosts such as Julia,
 * and UCX prints about failures that we report ourselves. It reads these variables only while it
 * loads. Those that the user has set are respected.
 */
static void *open_quietly(const char *soname) {
    const char *const settings[][2] = {
        {"UCX_HANDLE_ERRORS", "none"},
        {"UCX_DEBUG_SIGNO", "0"},
        {"UCX_LOG_LEVEL", gwi_is_logging() ? "warn" : "fatal"},
    };
    enum { COUNT = sizeof settings / sizeof *settings };
    bool ours[COUNT];
    for (int i = 0; i < COUNT; i++)
        ours[i] = !getenv(settings[i][0]) && setenv(settings[i][0], settings[i][1], 0) == 0;
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    for (int i = 0; i < COUNT; i++)
        if (ours[i])
            unsetenv(settings[i][0]);
    return library;
}

static gw_status load(void) {
    void *library = open_quietly("libucp.so.0");
    if (!library)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "cannot load UCX (Debian: libucx0): %s", dlerror());
#define RESOLVE(name)                                                                              \
    gwi_ucp.name = (__typeof__(name) *)dlsym(library, #name);                                      \
    if (!gwi_ucp.name)                                                                             \
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "UCX lacks %s: 1.13 or later is needed", #name);
    GWI_UCX_FUNCTIONS(RESOLVE)
#undef RESOLVE
    unsigned major, minor, patch;
    gwi_ucp.ucp_get_version(&major, &minor, &patch);
    if (major == 1 && minor < 13)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "UCX is %u.%u: 1.13 or later is needed", major,
                        minor);
    return GW_OK;
}

static void load_once(void) {
    gwi_error_save(&outcome, load());
}

gw_status gwi_ucx_probe(const char **version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (outcome.status != GW_OK)
        return gwi_error_raise(&outcome);
    *version = gwi_ucp.ucp_get_version_string();
    return GW_OK;
}
