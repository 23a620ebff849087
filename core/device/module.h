/* The CUDA module, opened on first use. */
#pragma once

#include "kernels/device.h"

typedef struct {
    const gwi_device_ops *ops;
    int devices; /* at least one */
} gwi_device_module;

/* GW_ERROR_UNAVAILABLE says what is missing: the module, the driver or a GPU. */
gw_status gwi_device_module_open(gwi_device_module *module);

/* Whether anything in this process has opened it. */
bool gwi_device_module_is_loaded(void);

/* For gw_backend_describe(). */
gw_status gwi_device_module_probe(const char **detail);
