#include "tests/support/expect.h"

#include "tests/support/reference.h"

#include <check.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static expect_trail own_trail;
static expect_trail *trail = &own_trail;
static void (*end_process)(void);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local const char *thread_file;
static _Thread_local int thread_line;

void expect_redirect(expect_trail *shared, void (*on_failure)(void)) {
    trail = shared;
    end_process = on_failure;
}

void expect_mark(const char *file, int line) {
    trail->file = thread_file = file;
    trail->line = thread_line = line;
}

gw_status expect_mark_again(const char *file, int line, gw_status status) {
    expect_mark(file, line);
    return status;
}

void expect_note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&lock);
    (void)vsnprintf(trail->note, sizeof trail->note, format, values);
    pthread_mutex_unlock(&lock);
    va_end(values);
}

void expect_fail(const char *format, ...) {
    char text[1600];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    pthread_mutex_lock(&lock);
    (void)snprintf(trail->failure, sizeof trail->failure, "%s:%d: %s [%s]", thread_file,
                   thread_line, text, trail->note);
    if (end_process)
        end_process();
    ck_abort_msg("%s", trail->failure);
    abort();
}

void expect_equal(const char *text, double got, double wanted) {
    expect_near(text, got, wanted, 0);
}

void expect_near(const char *text, double got, double wanted, double within) {
    if (got != wanted && !(fabs(got - wanted) <= within))
        expect_fail("%s is %.17g, not %.17g (within %g)", text, got, wanted, within);
}

void expect_bits(const char *text, gw_dtype dtype, const void *got, const void *wanted,
                 int64_t count) {
    if (count == 0 || memcmp(got, wanted, (size_t)count * dtype_bytes(dtype)) == 0)
        return;
    int64_t i = 0;
    while (element_bits(dtype, got, i) == element_bits(dtype, wanted, i))
        i++;
    expect_fail("element %" PRId64 " of %" PRId64 " of %s is %.9g (%#" PRIx64
                "), not %.9g (%#" PRIx64 ")",
                i, count, text, element_get(dtype, got, i), element_bits(dtype, got, i),
                element_get(dtype, wanted, i), element_bits(dtype, wanted, i));
}

void expect_status(const char *text, gw_status got, gw_status wanted, const char *const *words) {
    const char *message = got > GW_PENDING ? gw_last_error() : "";
    if (got != wanted)
        expect_fail("%.300s gave %s, not %s: \"%s\"", text, gw_status_name(got),
                    gw_status_name(wanted), message);
    for (; words && *words; words++)
        if (!strstr(message, *words))
            expect_fail("%.300s does not say \"%s\": \"%s\"", text, *words, message);
}
