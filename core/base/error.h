/* Statuses and the per-thread message that explains them. */
#pragma once

#include "gradwire.h"

enum { GWI_MESSAGE_BYTES = 1020 };

/* What a message says about where its failure began, however often it has been passed on since. */
typedef enum { GWI_NAMES_RANK = 1, GWI_NAMES_CHANNEL = 2 } gwi_attribution;

/* A failure kept for another thread or rank to report. Ranks of all versions share the layout. */
typedef struct {
    int16_t status;
    uint16_t attributions;
    char message[GWI_MESSAGE_BYTES];
} gwi_error;

/* Sets this thread's message and yields `status`. A macro, so that analysers see the value. */
#define GWI_FAIL(status, ...) (gwi_error_format(__VA_ARGS__), (gw_status)(status))

/* The same for a failed system call, with errno's text appended. */
#define GWI_FAIL_ERRNO(...)                                                                        \
    (gwi_error_format_errno(__VA_ARGS__) ? GW_ERROR_MEMORY : GW_ERROR_SYSTEM)

#define GWI_TRY(...)                                                                               \
    do {                                                                                           \
        const gw_status tried = (__VA_ARGS__);                                                     \
        if (tried != GW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* The arguments may include the current message, to add to it. */
__attribute__((format(printf, 1, 2), cold)) void gwi_error_format(const char *format, ...);
/* Returns whether errno was ENOMEM. */
__attribute__((format(printf, 1, 2), cold)) int gwi_error_format_errno(const char *format, ...);

/* Puts "`origin`: " before this thread's message, unless it has that attribution already. */
void gwi_error_attribute(gwi_attribution attribution, const char *origin);

const char *gwi_error_message(void);
const char *gwi_status_name(gw_status status);

/* Keeps `status` and this thread's message. */
void gwi_error_save(gwi_error *error, gw_status status);
/* Makes a kept failure this thread's, and returns its status. */
gw_status gwi_error_raise(const gwi_error *error);
/* Given every rank's outcome, raises the first failure, if any, under its rank's number. */
gw_status gwi_error_first(const gwi_error *outcomes, int ranks);
