noinst_PROGRAMS += examples/c/classifier
examples_c_classifier_SOURCES = examples/c/classifier.c examples/c/corpus.c examples/c/corpus.h
examples_c_classifier_CFLAGS = $(AM_CFLAGS) -ftree-vectorize
examples_c_classifier_LDADD = libgradwire.la
EXTRA_DIST += examples/cffi examples/cmake examples/dlopen examples/jax examples/julia \
    examples/quickstart examples/rust scripts/common.sh

if HAVE_CHECK
check_PROGRAMS += tests/examples/test_corpus
TESTS += tests/examples/test_corpus
tests_examples_test_corpus_SOURCES = tests/examples/test_corpus.c examples/c/corpus.c examples/c/corpus.h
tests_examples_test_corpus_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
tests_examples_test_corpus_LDADD = $(CHECK_LIBS)
endif
