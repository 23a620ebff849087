/* Copies between two orders of a tensor's elements. */
#pragma once

#include "core/device/device.h"

/* Both sides are on `device`, where it is only queued, or with null on the host. */
gw_status gwi_rearrange(const gwi_device *device, gwi_stream stream, const gwi_rearrange_job *job);
/* The same with the block on the host, wherever the array is. It returns when the copy is done. */
gw_status gwi_rearrange_from_host(const gwi_device *device, gwi_stream stream,
                                  const gwi_rearrange_job *job);
