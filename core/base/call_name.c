#include "core/base/call_name.h"

static _Thread_local struct {
    char given[GWI_CALL_NAME_BYTES];
    const char *entered;
} names;

const char *gwi_call_name(void) {
    return names.given[0] ? names.given : names.entered;
}

gw_status gwi_call_name_set(const char *name) {
    const size_t bytes = name ? strlen(name) : 0;
    if (bytes >= sizeof names.given)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the name \"%.60s\" has more than %zu bytes", name,
                        sizeof names.given - 1);
    names.given[gwi_copy(names.given, name, bytes)] = '\0';
    return GW_OK;
}

bool gwi_call_name_enter(const char *name) {
    if (names.entered)
        return false;
    names.entered = name;
    return true;
}

void gwi_call_name_leave(const bool *has_entered) {
    if (*has_entered)
        names.entered = NULL;
}
