/* Checks that every exported function applies to its arguments. Include this first under api/. */
#pragma once

#pragma GCC visibility push(default)
#include "gradwire.h"
#pragma GCC visibility pop

#include "core/base/call_name.h"
#include "core/base/object.h"

/* For a function that has collectives of other names inside it: messages give its own. */
#define GWI_NAME_THIS_CALL GWI_SCOPED_CALL_NAME(__func__ + sizeof "gw_" - 1)

/*
 * Each returns from the calling function with a message that names the argument. The first is a
 * declaration: to the end of its block, it also keeps destructors out of the handle's family.
 */
#define GWI_REQUIRE_HANDLE(handle, kind) GWI_ENTER_HANDLE(handle, kind, GWI_ENTERED(__COUNTER__))
#define GWI_ENTERED(number)              GWI_JOINED(entered_, number)
#define GWI_JOINED(left, right)          left##right
#define GWI_ENTER_HANDLE(handle, kind, name)                                                       \
    __attribute__((cleanup(gwi_family_leave), unused)) gwi_object *const name = ({                 \
        GWI_TRY(gwi_object_check(handle, &gwi_##kind##_kind, #handle));                            \
        gwi_family_enter(handle);                                                                  \
    })
#define GWI_REQUIRE(pointer)                                                                       \
    GWI_TRY((pointer) ? GW_OK : GWI_FAIL(GW_ERROR_ARGUMENT, "%s is null", #pointer))
#define GWI_REQUIRE_ARRAY(pointer, count) GWI_TRY(gwi_array_check(pointer, count, #pointer, #count))

gw_status gwi_array_check(const void *array, int64_t count, const char *name,
                          const char *count_name);

/*
 * Structs start with their size and only ever grow. `last` is the last field that the struct had
 * when it was first released: anything shorter than that is refused.
 */
#define GWI_SIZE_THROUGH(type, last) (offsetof(type, last) + sizeof(__typeof__(((type *)0)->last)))

/* Copies the caller's options, if any, over the defaults in `known`. */
#define GWI_READ_STRUCT(given, known, last)                                                        \
    gwi_struct_read(given, known, sizeof *(known), GWI_SIZE_THROUGH(__typeof__(*(known)), last),   \
                    #given)

/* Fills the caller's struct of `size` bytes from `known`. */
#define GWI_WRITE_STRUCT(given, size, known, last)                                                 \
    gwi_struct_write(given, size, known, sizeof *(known),                                          \
                     GWI_SIZE_THROUGH(__typeof__(*(known)), last), #given)

gw_status gwi_struct_read(const void *given, void *known, size_t known_size, size_t least,
                          const char *name);
gw_status gwi_struct_write(void *given, uint64_t size, const void *known, size_t known_size,
                           size_t least, const char *name);
