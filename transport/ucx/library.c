#include "transport/ucx/library.h"

#include "core/base/memory.h"
#include "core/base/object.h"
#include "core/base/settings.h"
#include "transport/ucx/ucx.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

gwi_ucx_functions gwi_ucp;
static bool is_printing; /* if not, UCX's warnings and errors go only to our log */
static _Thread_local gwi_text *captured;

/* UCX accepts connections on a thread of its own, and reports a failure there only to its log. */
static struct {
    pthread_mutex_t lock;
    double time;
    gwi_text text;
} shortage = {.lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
on_message(const char *file, unsigned line, const char *function, ucs_log_level_t level,
           const ucs_log_component_config_t *component, const char *format, va_list values) {
    (void)file, (void)line, (void)function, (void)component;
    if (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN)
        return UCS_LOG_FUNC_RC_CONTINUE;
    const int cause = errno;
    gwi_text text;
    (void)vsnprintf(text.data, sizeof text.data, format, values);
    if (captured)
        gwi_text_add(captured, "; %s", text.data);
    if (cause == EMFILE || cause == ENFILE) {
        GWI_SCOPED_LOCK(&shortage.lock);
        shortage.time = gwi_now();
        shortage.text = text;
    }
    if (!is_printing)
        gwi_log("UCX: %s", text.data);
    errno = cause;
    return is_printing ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

void gwi_ucx_log_capture(gwi_text *text) {
    captured = text;
}

bool gwi_ucx_log_lacked_descriptors(double since, gwi_text *text) {
    GWI_SCOPED_LOCK(&shortage.lock);
    *text = shortage.text;
    return shortage.time > since;
}

/*
 * Left alone, loading UCX takes over SIGSEGV, SIGHUP and others, which crashes hosts such as Julia.
 * Only variables, which it reads while it loads, prevent that. The user's own are respected.
 *
 * setenv() would free the array that another thread's getenv() may be reading. So `environ` points
 * to a longer copy meanwhile, which is never freed.
 */
static gw_status open_quietly(const char *soname, void **library) {
    char *const settings[][2] = {
        {"UCX_HANDLE_ERRORS", "UCX_HANDLE_ERRORS=none"},
        {"UCX_DEBUG_SIGNO", "UCX_DEBUG_SIGNO=0"},
    };
    enum { COUNT = sizeof settings / sizeof *settings };
    static char **volatile kept;
    char **original = environ;
    size_t count = 0;
    while (original && original[count])
        count++;
    char **copy = kept = gwi_allocate(count + COUNT + 1, sizeof *copy, "UCX's settings");
    if (!copy)
        return GW_ERROR_MEMORY;
    gwi_copy(copy, original, count * sizeof *copy);
    for (int i = 0; i < COUNT; i++)
        if (!getenv(settings[i][0]))
            copy[count++] = settings[i][1];
    __atomic_store_n(&environ, copy, __ATOMIC_RELEASE);
    *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    /* Unless a setenv() has replaced the copy, and freed the original. */
    __atomic_compare_exchange_n(&environ, &copy, original, false, __ATOMIC_RELEASE,
                                __ATOMIC_RELAXED);
    return GW_OK;
}

/* The system's UCX comes first: the fallback is for pip's, which cannot use InfiniBand. */
static gw_status open_ucx(void **library) {
    GWI_TRY(open_quietly("libucp.so.0", library));
    const char *fallback = secure_getenv("GRADWIRE_UCX_FALLBACK");
    if (!*library && fallback && *fallback) {
        gwi_log("UCX: %s, so opening %s", dlerror(), fallback);
        GWI_TRY(open_quietly(fallback, library));
    }
    if (!*library)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "cannot load UCX (Debian: libucx0; pip: gradwire[ucx]): %s", dlerror());
    return GW_OK;
}

static gw_status load(void) {
    /* Another library that uses UCX, such as MPI, keeps its warnings. */
    const bool is_shared = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD) != NULL;
    void *library;
    GWI_TRY(open_ucx(&library));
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
    is_printing = is_shared || gwi_setting("UCX_LOG_LEVEL");
    gwi_ucp.ucs_log_push_handler(on_message);
    return GW_OK;
}

gw_status gwi_ucx_probe(const char **version) {
    static gwi_once loading = {.function = load};
    GWI_TRY(gwi_once_run(&loading));
    *version = gwi_ucp.ucp_get_version_string();
    return GW_OK;
}
