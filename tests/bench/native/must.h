#pragma once

#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>

static inline void must(gw_status status) {
    if (status != GW_OK) {
        fprintf(stderr, "%s: %s\n", gw_status_name(status), gw_last_error());
        exit(1);
    }
}

/* A tensor's description. */
static inline gw_tensor_info describe(const gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    must(gw_tensor_describe(tensor, &info));
    return info;
}
