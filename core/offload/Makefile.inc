libinternal_la_SOURCES += \
    core/offload/chunks.c \
    core/offload/engine.h \
    core/offload/gradients.c \
    core/offload/offload.c \
    core/offload/offload.h
