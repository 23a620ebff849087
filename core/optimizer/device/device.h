/* The back end for weights on a device. The offload back end shares all but its update. */
#pragma once

#include "core/optimizer/device/state.h"
#include "core/optimizer/step.h"

gw_status gwi_device_plan(gwi_step *step);
gw_status gwi_device_measure(gwi_step *step);
gw_status gwi_device_collect(gwi_step *step);
gw_status gwi_device_decide(gwi_step *step);
gw_status gwi_device_finish(gwi_step *step, gw_status status);

/* Tells the device of the rules and parts, as they are now. */
gw_status gwi_device_describe(const gwi_step *step);

/* Merges each sparse gradient's repeated rows. It waits for the device, to learn their counts. */
gw_status gwi_device_merge_rows(gwi_step *step);
