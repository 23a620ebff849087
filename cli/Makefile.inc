bin_PROGRAMS += gradwire
gradwire_LDADD = libgradwire.la $(JANSSON_LIBS)
gradwire_SOURCES = \
    cli/bench/bench.c \
    cli/bench/collectives.c \
    cli/bench/links.c \
    cli/bench/steps.c \
    cli/bench/table.c \
    cli/bench/workload.h \
    cli/blame.c \
    cli/blame.h \
    cli/checkpoint.c \
    cli/checkpoint.h \
    cli/checkpoint_show.c \
    cli/commands.h \
    cli/info.c \
    cli/main.c \
    cli/output.c \
    cli/output.h \
    cli/print.c \
    cli/print.h \
    cli/process.c \
    cli/process.h \
    cli/run.c \
    cli/supervisor.c \
    cli/supervisor.h \
    cli/trace/read.c \
    cli/trace/summary.c \
    cli/trace/text.c \
    cli/trace/trace.c \
    cli/trace/trace.h
