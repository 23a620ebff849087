#include "transport/ucx/log.h"

#include "core/base/deadline.h"
#include "core/base/settings.h"
#include "transport/ucx/library.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

static bool is_printing;
static _Thread_local gwi_text *captured;

/* UCX accepts connections on a thread of its own, and reports a failure there only to its log. */
static struct {
    pthread_mutex_t lock;
    double time;
    gwi_text text;
} shortage = {.lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
on_message(const char *file, unsigned line, const char *function, ucs_log_level_t level,
           const ucs_log_component_config_t *component, const char *format, va_list values) {
    (void)file, (void)line, (void)function, (void)component;
    if (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN)
        return UCS_LOG_FUNC_RC_CONTINUE;
    const int cause = errno;
    gwi_text text;
    (void)vsnprintf(text.data, sizeof text.data, format, values);
    if (captured)
        gwi_text_add(captured, "; %s", text.data);
    if (cause == EMFILE || cause == ENFILE) {
        pthread_mutex_lock(&shortage.lock);
        shortage.time = gwi_now();
        shortage.text = text;
        pthread_mutex_unlock(&shortage.lock);
    }
    if (!is_printing)
        gwi_log("UCX: %s", text.data);
    errno = cause;
    return is_printing ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

void gwi_ucx_log_open(bool lets_ucx_print) {
    is_printing = lets_ucx_print;
    gwi_ucp.ucs_log_push_handler(on_message);
}

void gwi_ucx_log_capture(gwi_text *text) {
    captured = text;
}

bool gwi_ucx_log_lacked_descriptors(double since, gwi_text *text) {
    pthread_mutex_lock(&shortage.lock);
    const bool lacked = shortage.time > since;
    *text = shortage.text;
    pthread_mutex_unlock(&shortage.lock);
    return lacked;
}
