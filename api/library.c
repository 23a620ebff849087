#include "api/arguments.h"

#include "api/settings.h"
#include "core/device/module.h"
#include "core/runtime/context.h"
#include "transport/nccl/nccl.h"

/* Numbered after the transport's. Each probe gives a version, or fails with the reason. */
static const struct {
    const char *name;
    gw_status (*probe)(const char **detail);
} device_backends[] = {{"cuda", gwi_device_module_probe}, {"nccl", gwi_nccl_probe}};

enum { BACKENDS = GWI_BACKENDS + sizeof device_backends / sizeof *device_backends };

static gw_status probe(int index, const char **name, const char **detail) {
    if (index < GWI_BACKENDS)
        return gwi_backend_probe(index, name, detail);
    *name = device_backends[index - GWI_BACKENDS].name;
    return device_backends[index - GWI_BACKENDS].probe(detail);
}

const char *gw_status_name(gw_status status) {
    return gwi_status_name(status);
}

const char *gw_last_error(void) {
    return gwi_error_message();
}

int32_t gw_version(void) {
    return GW_VERSION_MAJOR * 10000 + GW_VERSION_MINOR * 100 + GW_VERSION_PATCH;
}

gw_status gw_retain(void *handle) {
    GWI_TRY(gwi_object_check(handle, NULL, "handle"));
    gwi_retain(handle);
    return GW_OK;
}

gw_status gw_release(void *handle) {
    const gw_status status = handle ? gwi_object_check(handle, NULL, "handle") : GW_OK;
    if (status != GW_OK)
        return status == GW_ERROR_STATE ? GW_OK : status; /* inherited through fork */
    gwi_release(handle);
    gwi_object_destroy_deferred();
    return GW_OK;
}

gw_status gw_library_describe(gw_library_info *info) {
    GWI_REQUIRE(info);
    const gwi_kernels *kernels;
    GWI_TRY(gwi_kernels_select(&kernels));
    gw_library_info known = {.version = PACKAGE_VERSION,
                             .isa = kernels->name,
                             .backends = BACKENDS,
                             .settings = gwi_setting_count};
    GWI_TRY(gwi_threads_default(1, 1, &known.threads));
    return GWI_WRITE_STRUCT(info, info->size, &known, backends);
}

gw_status gw_backend_describe(int32_t index, gw_backend_info *info) {
    GWI_REQUIRE(info);
    if (index < 0 || index >= BACKENDS)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "index %d is out of range for %d back ends", index,
                        BACKENDS);
    gw_backend_info known = {0};
    known.available = probe(index, &known.name, &known.detail) == GW_OK;
    if (!known.available)
        known.detail = gwi_error_message();
    return GWI_WRITE_STRUCT(info, info->size, &known, available);
}

gw_status gw_set_parallel_for(gw_parallel_for_fn parallel_for, void *user) {
    gwi_parallel_for_set(parallel_for, user);
    return GW_OK;
}
