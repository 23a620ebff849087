#include "core/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[GWI_MESSAGE_BYTES];
static _Thread_local uint16_t attributions;

__attribute__((format(printf, 1, 0))) static void set_message(const char *format, va_list values) {
    char text[sizeof message];
    (void)vsnprintf(text, sizeof text, format, values);
    memcpy(message, text, strlen(text) + 1);
    attributions = 0;
}

void gwi_error_format(const char *format, ...) {
    va_list values;
    va_start(values, format);
    set_message(format, values);
    va_end(values);
}

int gwi_error_format_errno(const char *format, ...) {
    const int cause = errno;
    va_list values;
    va_start(values, format);
    set_message(format, values);
    va_end(values);
    errno = cause;
    gwi_error_format("%s: %m", message);
    return cause == ENOMEM;
}

void gwi_error_attribute(gwi_attribution attribution, const char *origin) {
    const uint16_t before = attributions;
    if (!(before & attribution))
        gwi_error_format("%s: %s", origin, message);
    attributions = (uint16_t)(before | attribution);
}

const char *gwi_error_message(void) {
    return message;
}

const char *gwi_status_name(gw_status status) {
#define NAMED(code) [code] = #code
    static const char *const names[] = {
        NAMED(GW_OK),
        NAMED(GW_PENDING),
        NAMED(GW_ERROR_ARGUMENT),
        NAMED(GW_ERROR_STATE),
        NAMED(GW_ERROR_UNSUPPORTED),
        NAMED(GW_ERROR_UNAVAILABLE),
        NAMED(GW_ERROR_MEMORY),
        NAMED(GW_ERROR_SYSTEM),
        NAMED(GW_ERROR_MISMATCH),
        NAMED(GW_ERROR_TIMEOUT),
        NAMED(GW_ERROR_PEER),
        NAMED(GW_ERROR_ABORTED),
        NAMED(GW_ERROR_DIVERGED),
        NAMED(GW_ERROR_CORRUPT),
    };
#undef NAMED
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

void gwi_error_save(gwi_error *error, gw_status status) {
    error->status = (int16_t)status;
    error->attributions = attributions;
    memcpy(error->message, message, strlen(message) + 1);
}

gw_status gwi_error_raise(const gwi_error *error) {
    gwi_error_format("%.*s", GWI_MESSAGE_BYTES - 1, error->message);
    attributions = error->attributions;
    return error->status;
}

gw_status gwi_error_first(const gwi_error *outcomes, int ranks) {
    for (int rank = 0; rank < ranks; rank++) {
        if (outcomes[rank].status == GW_OK)
            continue;
        const gw_status status = gwi_error_raise(&outcomes[rank]);
        if (ranks > 1) {
            gwi_error_format("rank %d: %s", rank, message);
            attributions = outcomes[rank].attributions | GWI_NAMES_RANK;
        }
        return status;
    }
    return GW_OK;
}
