libinternal_la_SOURCES += \
    core/reducer/accumulate.c \
    core/reducer/accumulate.h \
    core/reducer/accumulator.c \
    core/reducer/accumulator.h \
    core/reducer/accumulator_finish.c \
    core/reducer/accumulator_rounds.c \
    core/reducer/accumulator_turns.c \
    core/reducer/bucket.c \
    core/reducer/claims.c \
    core/reducer/device.c \
    core/reducer/device.h \
    core/reducer/host_copies.c \
    core/reducer/launches.c \
    core/reducer/reducer.c \
    core/reducer/reducer.h \
    core/reducer/sums.c \
    core/reducer/window.c
