# Jobs on several hosts. Linked statically, so that a test can speak the meeting's protocol.
if HAVE_CHECK
if HAVE_UCX
check_PROGRAMS += tests/hosts/suite
TESTS += tests/hosts/suite
tests_hosts_suite_LDADD = tests/support/libsupport.a libapi.la libinternal.la $(CHECK_LIBS)
tests_hosts_suite_SOURCES = \
    tests/hosts/meeting.c \
    tests/hosts/placement.c \
    tests/hosts/privacy.c \
    tests/hosts/reduction.c \
    tests/hosts/strangers.c
endif
endif
EXTRA_DIST += tests/hosts/fuzz_meeting.c
