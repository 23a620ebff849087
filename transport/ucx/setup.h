/* Starts UCX with the settings that lanes need. */
#ifndef GWI_UCX_SETUP_H
#define GWI_UCX_SETUP_H

#include "core/base/error.h"
#include "transport/ucx/library.h"

/* A null `interface` leaves the choice to UCX. */
gw_status gwi_ucx_start(const char *interface, ucp_context_h *context);

/* Turns a failure into "UCX cannot `action`". */
gw_status gwi_ucx_checked(ucs_status_t status, const char *action);

#endif
