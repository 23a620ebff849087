/* The example classifier's reader of labelled text. */
#include "examples/c/corpus.h"

#include <check.h>
#include <string.h>

static corpus data;

static bool read_bytes(const char *text, size_t bytes) {
    FILE *file = fmemopen((void *)text, bytes, "r");
    bool done = corpus_read(file, &data);
    fclose(file);
    return done;
}

static const char *const same_file[] = {
    "__label__x a foobar\n__label__y caf\xC3\xA9\n",
    "\xEF\xBB\xBF__label__x a foobar\r\n__label__y caf\xC3\xA9\r\n",
    "__label__x a foobar\r__label__y caf\xC3\xA9",
    "\n \t\n__label__x\tA, FooBar!\n\n__label__y Caf\xC3\xA9\n\n",
    "__label__x a\xC2\xA0\xE2\x80\x9C"
    "foobar\xE2\x80\x9D\n__label__y caf\xC3\xA9",
    "__label__x\xC2\xA0"
    "a\xE3\x80\x80"
    "foobar\n\xC2\xA0\n__label__y\xE2\x80\xAF"
    "caf\xC3\xA9",
};

START_TEST(the_way_a_file_was_saved_changes_nothing) {
    ck_assert(read_bytes(same_file[_i], strlen(same_file[_i])));
    ck_assert_int_eq(data.count, 2);
    ck_assert_int_eq(data.examples[0].length, 3);
    /* The halves of FNV-1a's published values for "a" and "foobar". */
    ck_assert_int_eq(data.examples[0].features[0], (0xaf63dc4c ^ 0x8601ec8c) % BUCKETS);
    ck_assert_int_eq(data.examples[0].features[1], (0x85944171 ^ 0xf73967e8) % BUCKETS);
    ck_assert_int_eq(data.examples[1].length, 1);
    ck_assert_int_eq(data.examples[1].label, 1);
    corpus_free(&data);
}
END_TEST

static const char *const bad_lines[][2] = {
    {"__label__x a\r\n\r\nb c\r\n", "line 3: no label"},
    {"\n\n__label__ a", "line 3: no label"},
    {"__label__x a\n__label__x __label__y b", "line 2: a second label"},
    {"__label__x a__label__y b", "line 1: a second label"},
    {"__label__x a\n__label__y \x93quoted\x94", "line 2: not UTF-8"},
    {"__label__x caf\xE9", "line 1: not UTF-8"},
};

START_TEST(a_bad_line_is_reported_with_its_number) {
    ck_assert(!read_bytes(bad_lines[_i][0], strlen(bad_lines[_i][0])));
    ck_assert_ptr_nonnull(strstr(data.error, bad_lines[_i][1]));
    corpus_free(&data);
}
END_TEST

START_TEST(utf16_is_refused) {
    ck_assert(!read_bytes("\xFF\xFE_\0_\0", 6));
    ck_assert_ptr_nonnull(strstr(data.error, "UTF-16"));
    corpus_free(&data);
}
END_TEST

int main(void) {
    Suite *suite = suite_create("corpus");
    TCase *cases = tcase_create("reader");
    tcase_add_loop_test(cases, the_way_a_file_was_saved_changes_nothing, 0,
                        sizeof same_file / sizeof *same_file);
    tcase_add_loop_test(cases, a_bad_line_is_reported_with_its_number, 0,
                        sizeof bad_lines / sizeof *bad_lines);
    tcase_add_test(cases, utf16_is_refused);
    suite_add_tcase(suite, cases);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
