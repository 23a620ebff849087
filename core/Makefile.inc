libinternal_la_SOURCES += \
    core/base/bell.c \
    core/base/bell.h \
    core/base/dtype.c \
    core/base/dtype.h \
    core/base/error.c \
    core/base/error.h \
    core/base/hash.c \
    core/base/hash.h \
    core/base/memory.c \
    core/base/memory.h \
    core/base/object.c \
    core/base/object.h \
    core/base/pool.c \
    core/base/pool.h \
    core/base/settings.c \
    core/base/settings.h \
    core/base/text.c \
    core/base/text.h \
    core/context.h \
    core/group.h \
    core/parameters.h \
    core/queue.h \
    core/request.h \
    core/sparse/merge.h \
    core/sparse/workspace.h \
    core/tensor.h
