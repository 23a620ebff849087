/* Starts UCX with the settings that lanes need. */
#ifndef GWI_UCX_SETUP_H
#define GWI_UCX_SETUP_H

#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

/* Also names the devices that UCX was given, for messages. */
gw_status gwi_ucx_start(const gwi_ucx_options *options, ucp_context_h *context, gwi_text *devices);

/* Fails unless the process may open enough descriptors for its connections. */
gw_status gwi_ucx_check_descriptors(const gwi_ucx_options *options);

/* Whether the UCX that is loaded is 1.13. */
bool gwi_ucx_is_oldest_release(void);

/* Turns a failure into "UCX cannot `action`". */
gw_status gwi_ucx_checked(ucs_status_t status, const char *action);

#endif
