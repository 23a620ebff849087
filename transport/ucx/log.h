/* UCX's statuses say little, and its log says the rest. This keeps the log for our own errors. */
#ifndef GWI_UCX_LOG_H
#define GWI_UCX_LOG_H

#include "core/base/text.h"

#include <stdbool.h>

/* Call once. Unless `lets_ucx_print`, UCX's warnings and errors go only to our log from now on. */
void gwi_ucx_log_open(bool lets_ucx_print);

/* Adds what UCX logs on this thread to `text`, until this is called with null. */
void gwi_ucx_log_capture(gwi_text *text);

/* Whether UCX has run out of file descriptors after the time `since`, and what it said of that. */
bool gwi_ucx_log_lacked_descriptors(double since, gwi_text *text);

#endif
