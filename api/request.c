#include "api/arguments.h"

#include "core/runtime/request.h"

#include <math.h>

gw_status gw_request_wait(gw_request *request, double timeout) {
    GWI_REQUIRE_HANDLE(request, request);
    if (isnan(timeout) || (timeout < 0 && timeout != GW_UNTIL_DONE))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "timeout is %g, but must be 0 or more, or GW_UNTIL_DONE",
                        timeout);
    return gwi_request_wait(request, timeout);
}
