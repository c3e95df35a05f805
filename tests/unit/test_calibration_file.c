#include "tests/testing.h"

#include <errno.h>
#include <string.h>

#include "daemon/config/calibration_file.h"
#include "support/numbers.h"

static const struct calibration_shard WHOLE = {2000, 0, 2000, 100};

static struct error error;

static int try_parse(struct calibration *out, const char *text, struct calibration_shard shard)
{
    return calibration_file_parse(out, (struct span){text, text + strlen(text)}, "k.csv", shard,
                                  &error);
}

static struct calibration parse(const char *text, struct calibration_shard shard)
{
    struct calibration calibration = {0};
    if (try_parse(&calibration, text, shard)) {
        fail_msg("%s\nin: %s", error.text, text);
    }
    return calibration;
}

static void test_a_sheet_reads_the_same_however_it_was_saved(void **state)
{
    (void)state;
    static const char *const TEXTS[] = {
        "pixel,bin,value\n1,0,-0.5\n1,1000,1234.25\n",
        "\xEF\xBB\xBFPixel,Bin,VALUE\r\n1,0,-0.5\r\n1,1000,1234.25",
        "pixel,bin,value\r1,0,-.5\r1,1e3,+1234.25\r",
        "sep=;\npixel;bin;value\n1;0;-0,5\n1;1000;1234,25\n",
        "pixel;bin;value\n1;0;-0.5\n1;1000;1234.25\n",
        "pixel;bin;value\n1;0;\u22120,5\n1;1.000;1.234,25\n",
        "pixel;bin;value\n1;0;-5,0E-01\n1;1\u202F000;1 234,250\n",
        "pixel\tbin\tvalue\n1\t0\t-0,5\n1\t1000\t1234,25\n",
        "pixel   bin  value\n  1     0   -0.5\n  1  1000  1234.25\n",
        "\"pixel\",\"bin\",\"value\"\n\"1\",\"0\",\"-0,5\"\n\"1\",\"1000\",\"1234,25\"\n",
        "pixel,bin,value\n1.0,0.0,-0.5\n1,\"1,000\",\"1,234.25\"\n",
        "Value (m),note, Pixel ,bin\n1234.25,\"a, \"\"b\"\"\nc\",1,1000\n-0.5,3\" lens, 1 ,0\n",
        "Bench \"3, pixel and bin\n,,\n\npixel,bin,value,,\n1,0,-0.5,,\n1,1000,1234.25\n \n",
        "pixel,bin,value\n,,\n1,0,-0.5\n\n# Far, far\n#1,5,5\n#####\n1,1000,1234.25\n",
        "# pixel,bin,value\n1,0,-0.5\n1,1000,1234.25\n",
        "# has pixel, bin, value, in any order\nvalue,bin,pixel\n-0.5,0,1\n1234.25,1000,1\n",
        ",pixel,bin,value\n0,1,0,-0.5\n,pixel,bin,value\n1,1,1000,1234.25\n",
        "\n1;0;-0,5\n1;1000;1234,25\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(TEXTS); i++) {
        struct calibration found = parse(TEXTS[i], WHOLE);
        assert_int_equal(found.n_knots, 2);
        assert_int_equal(found.knot_count[1], 2);
        assert_memory_equal(found.knot_bin, ((float[]){0, 1000}), 2 * sizeof(float));
        assert_memory_equal(found.knot_value, ((float[]){-0.5F, 1234.25F}), 2 * sizeof(float));
        calibration_clear(&found);
    }
}

static void test_three_decimals_follow_the_separator_or_the_other_numbers(void **state)
{
    (void)state;
    static const char *const TEXTS[] = {
        "pixel,bin,value\n0,0,0\n0,1,1.125\n",
        "pixel;bin;value\n0;0;0\n0;1;1,125\n",
        "pixel;bin;value\n0;1;1.125\n0;0;0.0\n",
    };
    for (size_t i = 0; i < ARRAY_SIZE(TEXTS); i++) {
        struct calibration found = parse(TEXTS[i], WHOLE);
        assert_true(found.knot_value[1] == 1.125F);
        calibration_clear(&found);
    }
}

static void test_a_share_gets_its_own_knots_and_those_of_the_star(void **state)
{
    (void)state;
    const char *own = "pixel,bin,value\n11,10,30\n9,0,0\n11,0,10\n9,1,1\n11,110,40\n";
    struct calibration found = parse(own, (struct calibration_shard){16, 10, 2, 100});
    assert_int_equal(found.n_knots, 3);
    assert_true(isnan(calibration_value(&found, 0, 5)));
    assert_true(calibration_value(&found, 1, -5) == 0);
    assert_true(calibration_value(&found, 1, 5) == 20);
    assert_true(calibration_value(&found, 1, 210) == 50);
    calibration_clear(&found);

    found = parse("pixel,bin,value\n*,1,7\n11,0,0\n*,0,5\n11,1,1\n",
                  (struct calibration_shard){16, 10, 3, 100});
    assert_true(calibration_value(&found, 0, 2) == 9);
    assert_true(calibration_value(&found, 1, 2) == 2);
    assert_true(calibration_value(&found, 2, 2) == 9);
    calibration_clear(&found);
}

static void test_a_bad_sheet_is_refused_with_its_line(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"", "k.csv:1: no header"},
        {"bin,pixel,energy\n0,0,0\n1,0,1\n", "k.csv:1: no header"},
        {"pixel,bin,value,value\n", "k.csv:1: the header has pixel, bin or value twice"},
        {"title\npixel,bin,value\n", "k.csv:2: no knots"},
        {"pixel,bin,value\r\n5,1,1\r\n\r\n5,1.0,2\r\n",
         "k.csv:4: pixel 5 repeats the knot at bin 1 from line 2"},
        {"pixel,bin,value\n5,1,1\n5,1.00000001,2\n", "k.csv:3: pixel 5 repeats"},
        {"pixel,bin,value\n0,0,0\n0,1,1\n1999,1,1\n", "k.csv:4: pixel 1999 has only one knot"},
        {"pixel,bin,value\n*,0,0\n", "k.csv:2: pixel * has only one knot"},
        {"pixel,bin,value\n2000,0,0\n", "k.csv:2: pixel 2000 is outside the detector"},
        {"pixel,bin,value\n-1,0,0\n", "k.csv:2: pixel -1 is outside"},
        {"pixel,bin,value\n0.5,0,0\n", "k.csv:2: pixel 0.5 is outside"},
        {"pixel,bin,value\n0,0,0,5\n", "k.csv:2: the row has 4 fields, not 3"},
        {"pixel,bin,value\n0,0\n", "k.csv:2: the value is missing"},
        {"pixel,bin,value\n0,0,nan\n", "k.csv:2: the value \"nan\" is not a number"},
        {"pixel,bin,value\n#N/A,0,0\n", "k.csv:2: the pixel \"#N/A\" is not a number"},
        {"pixel,bin,value\n0,0,1 2\n", "k.csv:2: the value \"1 2\" is not a number"},
        {"pixel,bin,value\n0,1e39,0\n", "k.csv:2: the bin \"1e39\" is too large"},
        {"pixel,bin,value\n0,0,\"0\n0,1,1\n", "k.csv:2: a quote is not closed"},
        {"pixel,bin,value\n0,0,\"1,234\"\n", "k.csv:2: the value \"1,234\" may be thousands"},
        {"pixel;bin;value\n0;1.000;2\n", "k.csv:2: the bin \"1.000\" may be thousands"},
        {"pixel;bin;value\n0;0;0,5\n0;1;1.5\n", "k.csv:3: the value \"1.5\" mixes decimal"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
        struct calibration found;
        const int result =
            try_parse(&found, CASES[i][0], (struct calibration_shard){2000, 0, 10, 100});
        if (result != -EINVAL || !strstr(error.text, CASES[i][1])) {
            fail_msg("want: %s\ngot:  %s", CASES[i][1], result ? error.text : "success");
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_sheet_reads_the_same_however_it_was_saved),
        cmocka_unit_test(test_three_decimals_follow_the_separator_or_the_other_numbers),
        cmocka_unit_test(test_a_share_gets_its_own_knots_and_those_of_the_star),
        cmocka_unit_test(test_a_bad_sheet_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
