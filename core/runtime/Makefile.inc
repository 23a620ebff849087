libinternal_la_SOURCES += \
    core/runtime/cause.c \
    core/runtime/cause.h \
    core/runtime/completion.c \
    core/runtime/completion.h \
    core/runtime/context.c \
    core/runtime/context.h \
    core/runtime/group.c \
    core/runtime/group.h \
    core/runtime/last_operation.c \
    core/runtime/last_operation.h \
    core/runtime/queue.c \
    core/runtime/queue.h \
    core/runtime/request.c \
    core/runtime/request.h \
    core/runtime/shared_storage.c \
    core/runtime/siblings.c \
    core/runtime/siblings.h \
    core/runtime/stall.c \
    core/runtime/stall.h \
    core/runtime/topology.h \
    core/runtime/wait.c \
    core/runtime/wait.h
