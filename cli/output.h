/* Copies a rank's output to ours, with the rank's label in front of each line. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct rank_output {
    int source; /* a non-blocking pipe or terminal, or -1 once closed */
    int target;
    int rank;                     /* -1 for no label */
    const _Atomic pid_t *writers; /* the rank's process group, or 0 once it has ended */
    bool is_refused; /* by the target, while the source is a terminal that is still open */
    char *pending;   /* text that does not end a line yet */
    size_t length;
    bool after_return; /* the last byte passed on was a carriage return */
} rank_output;

/* Passes on the whole lines of one read. Returns whether there may be more to read at once. */
bool output_forward(rank_output *self);

/* Passes on all that is left, ends the last line, and closes the source. */
void output_finish(rank_output *self);

/* Whether output was lost for any reason other than a reader that left. */
bool output_was_lost(void);
