#include "core/device/module.h"

#include "core/base/object.h"
#include "core/base/settings.h"
#include "core/base/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gwi_device_module loaded;
static gwi_text summary;
static _Atomic pid_t loader;

static gw_status find_beside_library(char *path, size_t size) {
    Dl_info library;
    char folder[PATH_MAX];
    if (!dladdr(&loaded, &library) || !realpath(library.dli_fname, folder))
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "cannot tell which folder the library is in: set "
                        "GRADWIRE_CUDA_MODULE to the path of its CUDA module");
    *strrchr(folder, '/') = '\0';
    (void)snprintf(path, size, "%s/" GWI_DEVICE_MODULE_FILE, folder);
    if (access(path, F_OK) != 0)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "there is no CUDA module at %s: build Gradwire where nvcc is installed",
                        path);
    return GW_OK;
}

static void set_message(const char *message) {
    gwi_error_format("%s", message);
}

static gw_status load(void) {
    char beside[PATH_MAX + sizeof GWI_DEVICE_MODULE_FILE];
    const char *path = secure_getenv("GRADWIRE_CUDA_MODULE");
    if (!path || !*path) {
        GWI_TRY(find_beside_library(beside, sizeof beside));
        path = beside;
    }
    void *file = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!file)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "cannot load the CUDA module: %s", dlerror());
    const gwi_device_entry *entry = dlsym(file, GWI_DEVICE_ENTRY);
    if (!entry || strcmp(entry->version, PACKAGE_VERSION) != 0)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "%s is not the CUDA module of Gradwire %s", path,
                        PACKAGE_VERSION);
    entry->attach(set_message);
    loaded.ops = entry->ops;
    GWI_TRY(loaded.ops->count(&loaded.devices));
    gwi_device_identity first;
    GWI_TRY(loaded.ops->identify(0, &first));
    gwi_text_add(&summary, "CUDA %d.%d, %d GPU%s (%s)", entry->cuda_version / 1000,
                 entry->cuda_version % 1000 / 10, loaded.devices, loaded.devices == 1 ? "" : "s",
                 first.name);
    gwi_log("loaded %s: %s", path, summary.data);
    loader = getpid();
    return GW_OK;
}

bool gwi_device_module_is_loaded(void) {
    return loader;
}

gw_status gwi_device_module_open(gwi_device_module *module) {
    static gwi_once loading = {.function = load};
    GWI_TRY(gwi_once_run(&loading));
    if (loader != getpid())
        return GWI_FAIL(GW_ERROR_STATE,
                        "CUDA was started before this process was forked, and does not work in "
                        "the child: start ranks before using or describing a GPU");
    *module = loaded;
    return GW_OK;
}

gw_status gwi_device_module_probe(const char **detail) {
    gwi_device_module module;
    GWI_TRY(gwi_device_module_open(&module));
    *detail = summary.data;
    return GW_OK;
}
