/* UCX, opened at run time: its functions, and its log, which says more than its statuses do. */
#pragma once

#include "core/base/text.h"

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

// clang-format off
#define GWI_UCX_FUNCTIONS(X) \
    X(ucp_cleanup) \
    X(ucp_config_modify) \
    X(ucp_config_read) \
    X(ucp_config_release) \
    X(ucp_ep_close_nbx) \
    X(ucp_ep_create) \
    X(ucp_get_version) \
    X(ucp_get_version_string) \
    X(ucp_init_version) \
    X(ucp_request_cancel) \
    X(ucp_request_free) \
    X(ucp_tag_msg_recv_nbx) \
    X(ucp_tag_probe_nb) \
    X(ucp_tag_recv_nbx) \
    X(ucp_tag_send_nbx) \
    X(ucp_tag_send_sync_nbx) \
    X(ucp_worker_arm) \
    X(ucp_worker_create) \
    X(ucp_worker_destroy) \
    X(ucp_worker_get_address) \
    X(ucp_worker_get_efd) \
    X(ucp_worker_progress) \
    X(ucp_worker_release_address) \
    X(ucs_log_push_handler) \
    X(ucs_status_string)
// clang-format on

typedef struct {
#define GWI_UCX_MEMBER(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    GWI_UCX_FUNCTIONS(GWI_UCX_MEMBER)
#undef GWI_UCX_MEMBER
} gwi_ucx_functions;

/* Filled once gwi_ucx_probe() has succeeded. */
extern gwi_ucx_functions gwi_ucp;

/* Adds what UCX logs on this thread to `text`, until this is called with null. */
void gwi_ucx_log_capture(gwi_text *text);

/* Whether UCX has run out of file descriptors after the time `since`, and what it said of that. */
bool gwi_ucx_log_lacked_descriptors(double since, gwi_text *text);
