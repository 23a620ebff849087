libinternal_la_LIBADD += $(JANSSON_LIBS)
libinternal_la_SOURCES += \
    core/checkpoint/array.c \
    core/checkpoint/array.h \
    core/checkpoint/checkpoint.c \
    core/checkpoint/checkpoint.h \
    core/checkpoint/folder.c \
    core/checkpoint/folder.h \
    core/checkpoint/json.c \
    core/checkpoint/json.h \
    core/checkpoint/load.c \
    core/checkpoint/manifest.c \
    core/checkpoint/manifest.h \
    core/checkpoint/offer.c \
    core/checkpoint/plan.c \
    core/checkpoint/plan.h \
    core/checkpoint/reader.c \
    core/checkpoint/reader.h \
    core/checkpoint/record.c \
    core/checkpoint/record.h \
    core/checkpoint/relay.c \
    core/checkpoint/relay.h \
    core/checkpoint/safetensors.c \
    core/checkpoint/safetensors.h \
    core/checkpoint/save.c
