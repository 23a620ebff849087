#include "cli/output.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

/* A longer line is passed on in pieces, so that endless output cannot exhaust memory. */
enum { LONGEST_LINE = 16 << 20, READ_BYTES = 64 << 10 };

static bool lost_output;

static void close_source(rank_output *self) {
    if (self->source >= 0)
        close(self->source);
    self->source = -1;
}

/*
 * On failure the rank's next write meets a broken pipe, as it would without us. A closed terminal
 * raises no SIGPIPE, and few programs check printf(), so that stays open until the write comes.
 */
static void fail(rank_output *self) {
    if (errno != EPIPE && !lost_output) {
        perror("gradwire: cannot pass on output");
        lost_output = true;
    }
    self->is_refused = tcflush(self->source, TCIFLUSH) == 0;
    if (!self->is_refused)
        close_source(self);
}

static void break_pipe(rank_output *self) {
    char byte;
    const ssize_t got = read(self->source, &byte, 1);
    const pid_t writers = *self->writers;
    if (got > 0 && writers > 0)
        kill(-writers, SIGPIPE);
    if (got >= 0 || errno != EAGAIN)
        close_source(self);
}

static void put(rank_output *self, const char *text, size_t length) {
    while (length > 0 && self->source >= 0 && !self->is_refused) {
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
    if (self->rank >= 0 && !(self->after_return && text[0] == '\n')) {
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
    if (self->is_refused) {
        break_pipe(self);
        return false;
    }
    char *text = realloc(self->pending, self->length + READ_BYTES);
    if (!text) {
        fail(self);
        return false;
    }
    self->pending = text;
    ssize_t got = read(self->source, text + self->length, READ_BYTES);
    if (got == 0 || (got < 0 && errno == EIO)) { /* a terminal ends with EIO */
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
