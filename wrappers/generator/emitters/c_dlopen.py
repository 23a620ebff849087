"""A header for C and C++ programs that open the library at run time."""

from string import Template

from emitters import NOTICE
from model import Header

_TEXT = Template(r"""/* $notice */
/* clang-format off */
/*
 * Opens Gradwire at run time, for a program that must also start where it is not installed.
 * Link with -ldl in place of -lgradwire, and call gw.name(...) in place of gw_name(...):
 *
 *     gw_functions gw;
 *     if (gw_dlopen(NULL, &gw) != GW_OK)
 *         fprintf(stderr, "%s\n", gw.dlopen_error);
 *     else
 *         printf("%d\n", gw.version());
 */
#ifndef GRADWIRE_DLOPEN_H
#define GRADWIRE_DLOPEN_H

#include "gradwire.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

/** Every function of gradwire.h. Its layout follows that header, so it is not part of the ABI. */
typedef struct gw_functions {
$members
    char dlopen_error[1024]; /**< why gw_dlopen() failed, or "" */
} gw_functions;

/**
 * Fills `gw` from the library at `path`, or from libgradwire.so.0 if that is null or empty. The
 * library stays loaded. If it is missing, is of a version that this header does not suit, or lacks
 * a function, the result is GW_ERROR_UNAVAILABLE and every function is null. Thread safe.
 */
static inline gw_status gw_dlopen(const char *path, gw_functions *gw) {
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {
$symbols
    };
    if (!gw)
        return GW_ERROR_ARGUMENT;
    memset(gw, 0, sizeof *gw);
    if (!path || !*path)
        path = "libgradwire.so.0";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "cannot load the Gradwire library: %.900s", dlerror());
        return GW_ERROR_UNAVAILABLE;
    }

    const char *missing = NULL;
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && !missing)
            missing = symbols[i].name;
        /* ISO C has no cast from an object pointer to a function pointer. */
        memcpy((char *)gw + symbols[i].offset, &address, sizeof address);
    }
    const int version = gw->version ? gw->version() : -1;
    const int major = version / 10000, minor = version / 100 % 100;
    const int suits = major == GW_VERSION_MAJOR && minor >= GW_VERSION_MINOR;
    if (suits && !missing)
        return GW_OK;

    memset(gw, 0, sizeof *gw);
    dlclose(library);
    if (version < 0)
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is not the Gradwire library: it has no gw_version", path);
    else if (!suits)
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is Gradwire %d.%d, but this program needs %d.%d or a later %d.x", path,
                 major, minor, GW_VERSION_MAJOR, GW_VERSION_MINOR, GW_VERSION_MAJOR);
    else
        snprintf(gw->dlopen_error, sizeof gw->dlopen_error,
                 "%.900s is too old: it has no %s", path, missing);
    return GW_ERROR_UNAVAILABLE;
}

#endif
""")


def emit(header: Header) -> dict[str, str]:
    members, symbols = [], []
    for function in header.functions:
        member = function.name.removeprefix("gw_")
        members.append(f"    __typeof__({function.name}) *{member};")
        symbols.append(f'        {{"{function.name}", offsetof(gw_functions, {member})}},')
    text = _TEXT.substitute(notice=NOTICE, members="\n".join(members), symbols="\n".join(symbols))
    return {"api/gradwire_dlopen.h": text}
