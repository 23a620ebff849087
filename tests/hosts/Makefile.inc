# Jobs on several hosts. Linked statically, so that a test can speak the bootstrap protocol.
if HAVE_CHECK
if HAVE_UCX
check_PROGRAMS += tests/hosts/suite
TESTS += tests/hosts/suite tests/hosts/mpirun.sh
tests_hosts_suite_LDADD = tests/support/libsupport.a libapi.la libinternal.la $(CHECK_LIBS)
tests_hosts_suite_SOURCES = \
    tests/hosts/bootstrap.c \
    tests/hosts/hierarchy.c \
    tests/hosts/interfaces.c \
    tests/hosts/placement.c \
    tests/hosts/privacy.c \
    tests/hosts/reduction.c \
    tests/hosts/slow_links.c \
    tests/hosts/strangers.c \
    tests/hosts/wire_dtype.c

# Built with everything else, since the Python tests need it too.
noinst_PROGRAMS += tests/hosts/on_hosts
tests_hosts_on_hosts_SOURCES = tests/hosts/on_hosts.c tests/support/network.c tests/support/slow_switch.c
endif
endif
EXTRA_DIST += tests/hosts/fuzz_bootstrap.c tests/hosts/mpirun.sh tests/hosts/remote
