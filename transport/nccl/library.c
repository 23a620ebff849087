#include "transport/nccl/library.h"

#include "core/base/text.h"
#include "transport/nccl/nccl.h"

#include <dlfcn.h>
#include <pthread.h>

gwi_nccl_functions gwi_nccl_library;
static gwi_error outcome;
static gwi_text version_text;

static gwi_text version_of(int code) {
    gwi_text text = {0};
    const int major = code < 10000 ? 1000 : 10000; /* the encoding changed after 2.8 */
    gwi_text_add(&text, "%d.%d.%d", code / major, code % major / 100, code % 100);
    return text;
}

/* By soname and late, so that a process has one NCCL: a framework's, if it has brought one. */
static gw_status load(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "cannot load NCCL: %s", dlerror());
#define RESOLVE(name, ...)                                                                         \
    gwi_nccl_library.name = (__typeof__(gwi_nccl_library.name))dlsym(library, #name);              \
    if (!gwi_nccl_library.name)                                                                    \
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "NCCL lacks %s: %s or later is needed", #name,       \
                        version_of(GWI_NCCL_OLDEST).data);
    GWI_NCCL_CALLS(RESOLVE)
    GWI_NCCL_TEXTS(RESOLVE)
#undef RESOLVE
    int code = 0;
    gwi_nccl_library.ncclGetVersion(&code);
    version_text = version_of(code);
    if (code < GWI_NCCL_OLDEST)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "NCCL is %s: %s or later is needed",
                        version_text.data, version_of(GWI_NCCL_OLDEST).data);
    return GW_OK;
}

static void load_once(void) {
    gwi_error_save(&outcome, load());
}

gw_status gwi_nccl_probe(const char **version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (outcome.status != GW_OK)
        return gwi_error_raise(&outcome);
    *version = version_text.data;
    return GW_OK;
}
