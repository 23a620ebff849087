# Jobs on several hosts. Linked statically, so that a test can speak the meeting's protocol.
if HAVE_CHECK
if HAVE_UCX
check_PROGRAMS += tests/hosts/suite
TESTS += tests/hosts/suite
tests_hosts_suite_LDADD = tests/support/libsupport.a libapi.la libinternal.la $(CHECK_LIBS)
tests_hosts_suite_SOURCES = \
    tests/hosts/placement.c
endif
endif
