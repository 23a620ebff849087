noinst_PROGRAMS += tests/languages/rank
tests_languages_rank_LDADD = libgradwire.la
