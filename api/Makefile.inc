include_HEADERS = api/gradwire.h api/gradwire_dlopen.h
pkgconfig_DATA = api/gradwire.pc
cmakedir = $(libdir)/cmake/Gradwire
cmake_DATA = api/GradwireConfig.cmake api/GradwireConfigVersion.cmake
pkgdata_DATA = wrappers/python/gradwire/gradwire.cdef
EXTRA_DIST += api/gradwire.map

noinst_LTLIBRARIES += libapi.la
libapi_la_CFLAGS = $(LIBRARY_CFLAGS)
libapi_la_SOURCES = \
    api/arguments.c \
    api/channel.c \
    api/checkpoint.c \
    api/collective.c \
    api/context.c \
    api/group.c \
    api/library.c \
    api/message.c \
    api/optimizer.c \
    api/parameters.c \
    api/reducer.c \
    api/request.c \
    api/schedule.c \
    api/settings.c \
    api/settings.h \
    api/sharding.c \
    api/table.c \
    api/tensor.c \
    api/arguments.h

lib_LTLIBRARIES = libgradwire.la
libgradwire_la_SOURCES =
libgradwire_la_LIBADD = libapi.la libinternal.la
# nodelete: fork handlers and thread-local destructors must outlive a dlclose.
libgradwire_la_LDFLAGS = -version-info 0:0:0 -pthread -Wl,-z,nodelete \
    -Wl,--version-script=$(srcdir)/api/gradwire.map
EXTRA_libgradwire_la_DEPENDENCIES = api/gradwire.map
