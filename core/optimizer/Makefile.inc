libinternal_la_SOURCES += \
    core/optimizer/optimizer.c \
    core/optimizer/optimizer.h \
    core/optimizer/rule.c \
    core/optimizer/rule.h \
    core/optimizer/slices.c \
    core/optimizer/slices.h \
    core/optimizer/step.c
