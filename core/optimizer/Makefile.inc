libinternal_la_SOURCES += \
    core/optimizer/agree.c \
    core/optimizer/agree.h \
    core/optimizer/device/device.c \
    core/optimizer/device/device.h \
    core/optimizer/device/rows.c \
    core/optimizer/device/state.c \
    core/optimizer/device/state.h \
    core/optimizer/groups.c \
    core/optimizer/host/host.c \
    core/optimizer/host/rows.c \
    core/optimizer/offload/chunks.c \
    core/optimizer/offload/gradients.c \
    core/optimizer/offload/offload.c \
    core/optimizer/offload/offload.h \
    core/optimizer/optimizer.c \
    core/optimizer/optimizer.h \
    core/optimizer/parts.c \
    core/optimizer/report.c \
    core/optimizer/rule.c \
    core/optimizer/rule.h \
    core/optimizer/scaler.c \
    core/optimizer/scaler.h \
    core/optimizer/slices.c \
    core/optimizer/slices.h \
    core/optimizer/state.c \
    core/optimizer/step.c \
    core/optimizer/step.h
