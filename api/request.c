#include "api/arguments.h"

#include "core/runtime/request.h"

#include <math.h>

gw_status gw_request_wait(gw_request *request, double timeout) {
    GWI_REQUIRE_HANDLE(request, request);
    if (isnan(timeout) || (timeout < 0 && timeout != GW_UNTIL_DONE))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "timeout is %g, but must be 0 or more, or GW_UNTIL_DONE",
                        timeout);
    /* The work may be queued behind the very call that the callback is holding up. */
    if (timeout != 0 && gwi_interrupt_is_running())
        return GWI_FAIL(GW_ERROR_STATE, "an interrupt callback may poll a request, but not wait");
    return gwi_request_wait(request, timeout);
}

gw_status gw_set_interrupt(gw_interrupt_fn interrupt, void *user) {
    gwi_interrupt_set(interrupt, user);
    return GW_OK;
}
