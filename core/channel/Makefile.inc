libinternal_la_SOURCES += \
    core/channel/channel.c \
    core/channel/channel.h \
    core/channel/device_payload.c \
    core/channel/device_payload.h \
    core/channel/header.c \
    core/channel/header.h \
    core/channel/message.c \
    core/channel/message.h \
    core/channel/packer.c \
    core/channel/packer.h \
    core/channel/progress.c \
    core/channel/receive.c \
    core/channel/rendezvous.c \
    core/channel/send.c \
    core/channel/transfer.c \
    core/channel/transfer.h
