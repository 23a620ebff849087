libinternal_la_SOURCES += \
    core/pipeline/schedule.c \
    core/pipeline/schedule.h
