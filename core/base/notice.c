#include "core/base/notice.h"

#include "core/base/settings.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_SECONDS = 30 };

gw_status gwi_notice_seconds(double *seconds) {
    static const char name[] = "GRADWIRE_STALL_NOTICE";
    if (gwi_setting(name) && !gwi_setting_unless_off(name)) {
        *seconds = INFINITY;
        return GW_OK;
    }
    *seconds = DEFAULT_SECONDS;
    return gwi_setting_seconds(name, seconds);
}

void gwi_notice_print(int rank, double waited, const char *call, const char *whom, double timeout) {
    (void)fprintf(stderr,
                  "gradwire: rank %d has waited %.*f s in %s for %s. It goes on waiting, for up to "
                  "%g s in all\n",
                  rank, waited < 10, waited, call, whom, timeout);
}
