#include "api/arguments.h"

#include "core/runtime/request.h"
#include "core/tensor/tensor.h"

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

gw_status gw_request_wait_stream(gw_request *request, gw_stream stream) {
    GWI_REQUIRE_HANDLE(request, request);
    if (gwi_interrupt_is_running())
        return GWI_FAIL(GW_ERROR_STATE, "an interrupt callback may poll a request, but not wait");
    return gwi_request_wait_stream(request, stream);
}

/* The default stream is held behind each step. */
gw_status gw_tensor_ready(gw_tensor *tensor, gw_request **request) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE(request);
    gw_request *made;
    GWI_TRY(gwi_request_create_done(true, &made));
    return GWI_KEEP_IF_OK(
        gwi_request_end_behind(made, tensor->device, gwi_default_stream(tensor->device)), made,
        request);
}

gw_status gw_set_interrupt(gw_interrupt_fn interrupt, void *user) {
    gwi_interrupt_set(interrupt, user);
    return GW_OK;
}

gw_status gw_set_call_name(const char *name) {
    return gwi_call_name_set(name);
}
