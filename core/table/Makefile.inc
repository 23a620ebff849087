libinternal_la_SOURCES += \
    core/table/bags.c \
    core/table/bags.h \
    core/table/exchange.c \
    core/table/exchange.h \
    core/table/forward.c \
    core/table/gradients.c \
    core/table/gradients.h \
    core/table/ids.c \
    core/table/ids.h \
    core/table/lookup.c \
    core/table/lookup.h \
    core/table/plan.c \
    core/table/plan.h \
    core/table/sum.c \
    core/table/sum.h
