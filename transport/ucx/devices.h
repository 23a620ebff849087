/* The network devices of this host, by UCX's names: "eth0", or "mlx5_0:1" for an RDMA port. */
#pragma once

#include "core/base/error.h"

/* UCX aborts if it is given more. */
enum { GWI_UCX_MOST_DEVICES = 64 };

typedef struct {
    char names[GWI_UCX_MOST_DEVICES * 80]; /* with commas between */
} gwi_ucx_device_list;

/* `interface` and every RDMA port. UCX has one list for both, and listens on all TCP ones in it. */
gwi_ucx_device_list gwi_ucx_devices_with_rdma(const char *interface);

/* Both accept null. Hosts may differ, so it is enough that one of the names is present. */
gw_status gwi_ucx_devices_check_count(const char *names);
gw_status gwi_ucx_devices_check_present(const char *names);
