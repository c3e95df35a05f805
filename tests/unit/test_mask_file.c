#include "tests/testing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "daemon/config/mask_file.h"
#include "support/numbers.h"

enum {
    N_PIXELS = 4096,
};

static struct error error;

/* The listed pixels of the shard as text, such as "17 2040 ", or NULL if the file is refused. */
static const char *parse_shard(const char *text, struct pixel_range shard)
{
    static char found[64];
    uint8_t listed[N_PIXELS] = {0};
    const int result = mask_file_parse(listed, (struct span){text, text + strlen(text)}, "m.txt",
                                       shard, N_PIXELS, &error);
    if (result) {
        assert_int_equal(result, -EINVAL);
        return NULL;
    }
    found[0] = '\0';
    for (size_t pixel = 0, used = 0; pixel < N_PIXELS; pixel++) {
        used +=
            listed[pixel] ? (size_t)snprintf(found + used, sizeof(found) - used, "%zu ", pixel) : 0;
    }
    return found;
}

static void expect_pixels(const char *text, const char *expected)
{
    const char *found = parse_shard(text, (struct pixel_range){0, N_PIXELS});
    if (!found || strcmp(found, expected) != 0) {
        fail_msg("%s\nfrom: %s", found ? found : error.text, text);
    }
}

static void test_a_list_reads_the_same_however_it_was_saved(void **state)
{
    (void)state;
    static const char *const TEXTS[] = {
        "17\n2040\n",
        "2040\r17\r17",
        "\uFEFF17\r\n\r\n  2040  \r\n",
        "# 2 pixels\n17 # since 2024, 3 times\n#18\n2040\n",
        "Mask of detector 3\n\npixel,reason\n17,hot\n2040,dead,0\n",
        "sep=;\n;\"pixel\";\"reason\"\n;\"17\";\"hot, very\"\n;;\n;\"2040\";\n",
        "pixel\treason\n17\thot\n2040|dead\n",
        "1.700000000000000000e+01\n2.040000000000000000e+03\n",
        "Mask of detector 3\n\n17\n2040\n",
        "Hot pixels\n17\n2040\n",
        "17.0\n+2040\xC2\xA0\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(TEXTS); i++) {
        expect_pixels(TEXTS[i], "17 2040 ");
    }
}

static void test_a_list_may_be_empty(void **state)
{
    (void)state;
    expect_pixels("", "");
    expect_pixels("# None in 2025.\npixel,reason\n", "");
}

static void test_a_line_that_may_mean_something_else_is_refused_by_its_number(void **state)
{
    (void)state;
    static const struct {
        const char *text, *error;
    } CASES[] = {
        {"17\n3,5\n", "m.txt:2: \"3,5\" has several numbers"},
        {"2 040\n", "m.txt:1: \"2 040\" has several numbers"},
        {",pixel\n0,17\n", "m.txt:2: \"0,17\" has several numbers"},
        {"17\r\n\r\n4096\r\n", "m.txt:3: \"4096\" is outside the detector"},
        {"-1\n", "m.txt:1: \"-1\" is outside the detector"},
        {"1e999\n", "m.txt:1: \"1e999\" is outside the detector"},
        {"2.000\n", "m.txt:1: \"2.000\" does not start with a pixel number"},
        {"17.5\n", "m.txt:1: \"17.5\" does not start"},
        {"10-20\n30\n", "m.txt:1: \"10-20\" does not start"},
        {"3 hot pixels\n17\n", "m.txt:1: \"3 hot pixels\" does not start"},
        {"l8\n17\n", "m.txt:1: \"l8\" does not start"},
        {"17\nl8\n", "m.txt:2: \"l8\" does not start"},
        {"Pixel,reason\nn/a,hot\n17,hot\n", "m.txt:2: \"n/a,hot\" does not start"},
        {"reason,pixel\nhot,17\n", "m.txt:2: \"hot,17\" does not start"},
        {"[17, 2040]\n", "m.txt:1: \"[17, 2040]\" does not start"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
        assert_null(parse_shard(CASES[i].text, (struct pixel_range){0, N_PIXELS}));
        if (!strstr(error.text, CASES[i].error)) {
            fail_msg("%s\nfrom: %s", error.text, CASES[i].text);
        }
    }
}

static void test_a_shard_takes_its_own_pixels_and_checks_all(void **state)
{
    (void)state;
    const struct pixel_range shard = {100, 10};
    assert_string_equal(parse_shard("99\n100\n109\n110\n", shard), "0 9 ");
    assert_null(parse_shard("100\n4096\n", shard));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_list_reads_the_same_however_it_was_saved),
        cmocka_unit_test(test_a_list_may_be_empty),
        cmocka_unit_test(test_a_line_that_may_mean_something_else_is_refused_by_its_number),
        cmocka_unit_test(test_a_shard_takes_its_own_pixels_and_checks_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
