libinternal_la_SOURCES += \
    core/optimizer/device_rows.c \
    core/optimizer/device_sweep.c \
    core/optimizer/groups.c \
    core/optimizer/optimizer.c \
    core/optimizer/optimizer.h \
    core/optimizer/peers.c \
    core/optimizer/peers.h \
    core/optimizer/plan.c \
    core/optimizer/plan.h \
    core/optimizer/publish.c \
    core/optimizer/resident.c \
    core/optimizer/resident.h \
    core/optimizer/report.c \
    core/optimizer/rule.c \
    core/optimizer/rule.h \
    core/optimizer/scaler.c \
    core/optimizer/scaler.h \
    core/optimizer/slices.c \
    core/optimizer/slices.h \
    core/optimizer/state.c \
    core/optimizer/step.c \
    core/optimizer/sweep.c \
    core/optimizer/vote.c \
    core/optimizer/vote.h
