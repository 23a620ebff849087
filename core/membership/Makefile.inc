libinternal_la_SOURCES += \
    core/membership/membership.h \
    core/membership/shrink.c \
    core/membership/split.c
