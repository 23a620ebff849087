/* The timeline that GRADWIRE_TRACE asks for, in the JSON of Chrome's tracing. Thread safe. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

/* Opens the trace for a context's rank, if there is one. The rest needs `tracing`. */
gw_status gwi_trace_open(int rank, int ranks, bool *tracing);

/* A new row of the timeline. Spans on one row must not overlap, unless they nest. */
int gwi_trace_add_row(const char *name);
/* The row of the calling thread. */
int gwi_trace_thread_row(void);

/* Records what began at `since`, on gwi_now()'s clock, and ends now. `outcome` may be null. */
void gwi_trace_span(int row, const char *name, double since, const char *outcome);

void gwi_trace_flush(void);
