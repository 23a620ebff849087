libinternal_la_SOURCES += \
    core/carrier/carrier.c \
    core/carrier/guard.c \
    core/carrier/guard.h \
    core/carrier/move.c \
    core/carrier/reduce.c \
    core/carrier/sparse.c \
    core/carrier/staging.c \
    core/carrier/state.h
