#include "transport/ucx/devices.h"

#include "core/base/text.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RDMA_FOLDER "/sys/class/infiniband/"

gwi_ucx_device_list gwi_ucx_devices_with_rdma(const char *interface) {
    gwi_ucx_device_list list;
    char *end = list.names + snprintf(list.names, sizeof list.names, "%.79s", interface);
    glob_t ports = {0};
    (void)glob(RDMA_FOLDER "*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc && i + 1 < GWI_UCX_MOST_DEVICES; i++) {
        char device[64], port[8];
        if (sscanf(ports.gl_pathv[i], RDMA_FOLDER "%63[^/]/ports/%7s", device, port) == 2)
            end += snprintf(end, sizeof device + sizeof port + 1, ",%s:%s", device, port);
    }
    globfree(&ports);
    return list;
}

gw_status gwi_ucx_devices_check_count(const char *names) {
    int count = 1;
    for (const char *at = names; at && *at; at++)
        count += *at == ',';
    if (count <= GWI_UCX_MOST_DEVICES)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "the network interface (GRADWIRE_INTERFACE) has %d names, but UCX takes %d",
                    count, GWI_UCX_MOST_DEVICES);
}

static bool is_present(const char *name, int length) {
    const int stem = (int)strcspn(name, ":,");
    gwi_text path = {0};
    if (stem == length)
        gwi_text_add(&path, "/sys/class/net/%.*s/ifindex", length, name);
    else
        gwi_text_add(&path, RDMA_FOLDER "%.*s/ports/%.*s", stem, name, length - stem - 1,
                     name + stem + 1);
    return access(path.data, F_OK) == 0;
}

/* UCX would only warn, and then find no way to any peer. */
gw_status gwi_ucx_devices_check_present(const char *names) {
    if (!names)
        return GW_OK;
    for (const char *name = names; *name; name += *name == ',') {
        const size_t length = strcspn(name, ",");
        if (is_present(name, (int)length))
            return GW_OK;
        name += length;
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "the network interface (GRADWIRE_INTERFACE) is \"%.100s\", but this host has "
                    "none of that name",
                    names);
}
