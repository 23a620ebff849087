/* Assertions that work in a rank's process, on any of its threads, and in a plain Check test. */
#pragma once

#include "gradwire.h"

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define EXPECT_THAT(condition, ...)                                                                \
    (expect_mark(__FILE__, __LINE__), (condition) ? (void)0 : expect_fail(__VA_ARGS__))
#define EXPECT(condition) EXPECT_THAT(condition, "expected %s", #condition)

/* The place is marked first, so that a call that hangs or crashes is reported with it. */
#define EXPECT_AT(check, ...) (expect_mark(__FILE__, __LINE__), check(__VA_ARGS__))

/* A helper inside `call` marks places of its own. */
#define STATUS_OF(call) expect_mark_again(__FILE__, __LINE__, call)

#define EXPECT_EQUAL(got, wanted)        EXPECT_AT(expect_equal, #got, (double)(got), (double)(wanted))
#define EXPECT_NEAR(got, wanted, within) EXPECT_AT(expect_near, #got, got, wanted, within)
#define EXPECT_BITS(dtype, got, wanted, count)                                                     \
    EXPECT_AT(expect_bits, #got, dtype, got, wanted, count)

/* The call returns `status`, with a message that contains each of the strings that follow. */
#define FAILS(call, status, ...)                                                                   \
    EXPECT_AT(expect_status, #call, STATUS_OF(call), status,                                       \
              (const char *const[]){__VA_ARGS__, NULL})
#define RETURNS(call, status) EXPECT_AT(expect_status, #call, STATUS_OF(call), status, NULL)
#define OK(call)              RETURNS(call, GW_OK)

/* Says which case of a loop is running. A failure's report includes it. */
__attribute__((format(printf, 1, 2))) void expect_note(const char *format, ...);

/* How far a process got. Ranks keep theirs in memory that the test's own process reads. */
typedef struct {
    const char *_Atomic file;
    _Atomic int line;
    char note[256];
    char failure[2048];
} expect_trail;

/* From now on a failure is written to `trail`, and `on_failure` ends the process. */
void expect_redirect(expect_trail *trail, void (*on_failure)(void));

void expect_mark(const char *file, int line);
gw_status expect_mark_again(const char *file, int line, gw_status status);
__attribute__((format(printf, 1, 2), noreturn)) void expect_fail(const char *format, ...);
void expect_equal(const char *text, double got, double wanted);
void expect_near(const char *text, double got, double wanted, double within);
void expect_bits(const char *text, gw_dtype dtype, const void *got, const void *wanted,
                 int64_t count);
void expect_status(const char *text, gw_status got, gw_status wanted, const char *const *words);
