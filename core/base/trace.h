/* The timeline that GRADWIRE_TRACE asks for, in the JSON of Chrome's tracing. Thread safe. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

/* A thread that writes events out, so that those of a rank that is stuck reach the file too. */
typedef struct gwi_trace_writer gwi_trace_writer;

/* Opens the trace for a context's rank, if there is one. The rest needs a `writer`. */
gw_status gwi_trace_open(int rank, int ranks, gwi_trace_writer **writer);
/* Takes null. */
void gwi_trace_close(gwi_trace_writer *writer);

typedef struct {
    double seconds;
    int rank; /* of the job, which came last */
} gwi_waited;

/* A new row of the timeline. Spans on one row must not overlap, unless they nest. */
int gwi_trace_add_row(const char *name);
/* The row of the calling thread. */
int gwi_trace_thread_row(void);

/* Records what began at `since`, on gwi_now()'s clock, and ends now. `outcome` may be null. */
void gwi_trace_span(int row, const char *name, double since, const char *outcome);
/* The same for work that may have waited for other ranks. */
void gwi_trace_waiting_span(int row, const char *name, double since, const char *outcome,
                            gwi_waited waited);
/* Writes at once that `call` is still waiting for a rank, which `last` began something. */
void gwi_trace_stall(const char *call, gwi_waited waited, const char *last);

void gwi_trace_flush(void);
