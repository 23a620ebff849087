#include "cli/output.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A longer line is passed on in pieces, so that endless output cannot exhaust memory. */
enum { LONGEST_LINE = 16 << 20, READ_BYTES = 64 << 10 };

static bool lost_output;

static void close_source(rank_output *self) {
    if (self->source >= 0)
        close(self->source);
    self->source = -1;
}

/* On failure the source is closed, so the rank gets a broken pipe as it would without us. */
static void fail(rank_output *self) {
    if (errno != EPIPE && !lost_output) {
        perror("gradwire: cannot pass on output");
        lost_output = true;
    }
    close_source(self);
}

static void put(rank_output *self, const char *text, size_t length) {
    while (length > 0 && self->source >= 0) {
        ssize_t written = write(self->target, text, length);
        if (written >= 0) {
            text += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = self->target, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            fail(self);
        }
    }
}

static void put_line(rank_output *self, const char *text, size_t length) {
    if (!(self->after_return && text[0] == '\n')) {
        char label[16];
        put(self, label, (size_t)snprintf(label, sizeof label, "[%d] ", self->rank));
    }
    put(self, text, length);
    self->after_return = text[length - 1] == '\r';
}

static void end_line(rank_output *self) {
    if (self->length > 0)
        put_line(self, self->pending, self->length);
    if (self->length > 0 || self->after_return)
        put(self, "\n", 1);
    self->length = 0;
    self->after_return = false;
}

bool output_forward(rank_output *self) {
    if (self->source < 0)
        return false;
    char *text = realloc(self->pending, self->length + READ_BYTES);
    if (!text) {
        fail(self);
        return false;
    }
    self->pending = text;
    ssize_t got = read(self->source, text + self->length, READ_BYTES);
    if (got == 0) {
        end_line(self);
        close_source(self);
    }
    if (got <= 0)
        return false;

    size_t start = 0, end = self->length + (size_t)got;
    for (size_t at = self->length; at < end; at++) {
        if (text[at] == '\n' || text[at] == '\r') {
            put_line(self, text + start, at + 1 - start);
            start = at + 1;
        }
    }
    self->length = end - start;
    memmove(text, text + start, self->length);
    if (self->length >= LONGEST_LINE)
        end_line(self);
    return true;
}

void output_finish(rank_output *self) {
    while (output_forward(self)) {
    }
    end_line(self);
    close_source(self);
    free(self->pending);
    self->pending = NULL;
}

bool output_was_lost(void) {
    return lost_output;
}
