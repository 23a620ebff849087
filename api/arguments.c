#include "api/arguments.h"

#include "core/base/memory.h"

#include <inttypes.h>
#include <string.h>

/* A larger size is far more likely an uninitialized struct than a newer one. */
enum { LARGEST_STRUCT = 4096 };

gw_status gwi_array_check(const void *array, int64_t count, const char *name,
                          const char *count_name) {
    if (count < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %" PRId64 ", but cannot be negative", count_name,
                        count);
    if (count > 0 && !array)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is null, but %s is %" PRId64, name, count_name,
                        count);
    return GW_OK;
}

static gw_status check_size(uint64_t size, size_t least, const char *name) {
    if (size < least || size > LARGEST_STRUCT)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the size of %s is given as %" PRIu64 ", but must be from %zu to %d: "
                        "use its init function, or set its size field to its sizeof",
                        name, size, least, LARGEST_STRUCT);
    return GW_OK;
}

gw_status gwi_struct_read(const void *given, void *known, size_t known_size, size_t least,
                          const char *name) {
    if (!given)
        return GW_OK;
    const uint64_t size = *(const uint64_t *)given;
    GWI_TRY(check_size(size, least, name));
    for (size_t i = known_size; i < size; i++)
        if (((const char *)given)[i])
            return GWI_FAIL(
                GW_ERROR_UNSUPPORTED,
                "%s sets a field at byte %zu that Gradwire %s does not know: upgrade it", name, i,
                PACKAGE_VERSION);
    memcpy(known, given, GWI_MIN(size, known_size));
    *(uint64_t *)known = known_size;
    return GW_OK;
}

gw_status gwi_struct_write(void *given, uint64_t size, const void *known, size_t known_size,
                           size_t least, const char *name) {
    if (!given)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is null", name);
    GWI_TRY(check_size(size, least, name));
    memset(given, 0, size);
    memcpy(given, known, GWI_MIN(size, known_size));
    *(uint64_t *)given = size;
    return GW_OK;
}
