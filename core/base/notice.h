/* The line on standard error that tells of a long wait, which goes on. */
#pragma once

#include "core/base/error.h"

/* After how long: GRADWIRE_STALL_NOTICE, or infinity if that turns notices off. */
gw_status gwi_notice_seconds(double *seconds);

/* `whom` follows "for", as in "rank 2 to join the job". */
void gwi_notice_print(int rank, double waited, const char *call, const char *whom, double timeout);
