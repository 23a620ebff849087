noinst_PROGRAMS += tests/languages/rank
tests_languages_rank_LDADD = libgradwire.la
# A member of the cargo workspace, which does not load without it.
EXTRA_DIST += tests/languages/Cargo.toml tests/languages/rank.rs
