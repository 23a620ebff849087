libinternal_la_SOURCES += \
    core/reducer/accumulate.c \
    core/reducer/accumulate.h \
    core/reducer/bucket.c \
    core/reducer/claims.c \
    core/reducer/device_bucket.c \
    core/reducer/mirrors.c \
    core/reducer/on_device.c \
    core/reducer/on_device.h \
    core/reducer/reducer.c \
    core/reducer/reducer.h \
    core/reducer/scatter.c \
    core/reducer/window.c
