libinternal_la_SOURCES += \
    core/device/batch.c \
    core/device/batch.h \
    core/device/block.c \
    core/device/block.h \
    core/device/copy.c \
    core/device/device.c \
    core/device/device.h \
    core/device/module.c \
    core/device/module.h \
    core/device/pinned.c \
    core/device/pinned.h \
    core/device/staging.c \
    core/device/staging.h
