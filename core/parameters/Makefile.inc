libinternal_la_SOURCES += \
    core/parameters/broadcast.c \
    core/parameters/checksums.c \
    core/parameters/gather.c \
    core/parameters/gradients.c \
    core/parameters/parameters.c \
    core/parameters/parameters.h \
    core/parameters/sharded_weights.c \
    core/parameters/sharded_weights.h \
    core/parameters/sharding.c \
    core/parameters/sharding.h \
    core/parameters/tables.c \
    core/parameters/ties.c \
    core/parameters/writes.c
