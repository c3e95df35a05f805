#include "tests/testing.h"

#include <sysexits.h>

#include "support/numbers.h"
#include "tools/cli/options.h"

static struct parsed {
    bool force;
    uint64_t count;
    double rate;
    int color;
    const char *name;
    struct text_list to, operands;
} parsed;

#define PARSE(...) parse((const char *[]){"try", __VA_ARGS__, NULL})

static int parse(const char **argv)
{
    static const char *const COLORS[] = {"red", "green", NULL};
    parsed = (struct parsed){.count = 5};
    const struct option_spec options[] = {
        option_with_letter('f', option_flag("force", &parsed.force, "")),
        option_with_letter('n', option_uint("count", &parsed.count, 1, UINT64_MAX, "")),
        option_real("rate", &parsed.rate, -1, 1e3, ""),
        option_choice("color", &parsed.color, COLORS, ""),
        option_text("name", &parsed.name, "TEXT", ""),
        option_texts("to", &parsed.to, "TEXT", ""),
        {0},
    };
    int argc = 0;
    while (argv[argc]) {
        argc++;
    }
    const struct usage usage = {"try", "A [B]", 1, 2, "", options};
    return options_parse(&usage, argc, (char **)argv, &parsed.operands);
}

static void test_options_and_operands_come_in_any_order(void **state)
{
    (void)state;
    assert_int_equal(PARSE("--to", "a", "file", "-fn010", "--rate=-0.5", "--color", "GREEN",
                           "--to=b", "--name", "--help", "--", "--force"),
                     OPTIONS_PARSED);
    assert_true(parsed.force);
    assert_int_equal(parsed.count, 10);
    assert_true(parsed.rate == -0.5);
    assert_int_equal(parsed.color, 1);
    assert_string_equal(parsed.name, "--help");
    assert_int_equal(parsed.to.count, 2);
    assert_string_equal(parsed.to.text[1], "b");
    assert_int_equal(parsed.operands.count, 2);
    assert_string_equal(parsed.operands.text[1], "--force");
}

static void test_whole_numbers_reach_the_top_and_no_further(void **state)
{
    (void)state;
    assert_int_equal(PARSE("a", "--count", "0xffffffffffffffff"), OPTIONS_PARSED);
    assert_int_equal(parsed.count, UINT64_MAX);
    const char *const bad[] = {"18446744073709551616", "0", "-1", " -1", "", "1.5", "1e3", "7x"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(PARSE("a", "--count", bad[i]), EX_USAGE);
    }
}

static void test_real_numbers_are_finite_and_within_their_limits(void **state)
{
    (void)state;
    assert_int_equal(PARSE("a", "--rate", "1e3"), OPTIONS_PARSED);
    const char *const bad[] = {"nan", "inf", "1000.1", "-1.1", "", "0,5"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        assert_int_equal(PARSE("a", "--rate", bad[i]), EX_USAGE);
    }
}

static void test_other_mistakes_are_bad_usage(void **state)
{
    (void)state;
    assert_int_equal(PARSE("a", "--colour", "red"), EX_USAGE);
    assert_int_equal(PARSE("a", "--color", "blue"), EX_USAGE);
    assert_int_equal(PARSE("a", "--count"), EX_USAGE);
    assert_int_equal(PARSE("a", "--force=yes"), EX_USAGE);
    assert_int_equal(PARSE("a", "b", "c"), EX_USAGE);
    assert_int_equal(PARSE("-f"), EX_USAGE);
}

static void test_help_comes_before_anything_is_stored(void **state)
{
    (void)state;
    assert_int_equal(PARSE("--count", "9", "--bad", "-h"), 0);
    assert_int_equal(parsed.count, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_options_and_operands_come_in_any_order),
        cmocka_unit_test(test_whole_numbers_reach_the_top_and_no_further),
        cmocka_unit_test(test_real_numbers_are_finite_and_within_their_limits),
        cmocka_unit_test(test_other_mistakes_are_bad_usage),
        cmocka_unit_test(test_help_comes_before_anything_is_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
