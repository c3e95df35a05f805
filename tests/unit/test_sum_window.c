#include "tests/testing.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compute/sum_window.h"
#include "support/numbers.h"
#include "support/random.h"

/* Plays frames such as "0 1 2L r 7 n 0": L says LAST, r resets and n starts a new run. In the
 * result each frame is a dot, [ starts a sum and ] closes an exposure. */
static const char *play(bool block, uint32_t length, const char *script)
{
    static char text[128];
    const struct sum_window window = {block, length};
    struct sum_position position = {0};
    uint64_t run = 0;
    char *out = text;
    for (char *end; *script; script = end + (*end != '\0')) {
        const uint64_t number = strtoull(script, &end, 10);
        if (end == script) {
            run += *end == 'n';
            const bool closes = *end++ == 'r' && sum_position_reset(&position, window);
            out = stpcpy(out, closes ? "]" : "");
            continue;
        }
        const struct sum_step sum_step =
            sum_position_advance(&position, window, run, number, *end == 'L');
        end += *end == 'L';
        out = stpcpy(out, sum_step.closes_before ? "]" : "");
        out = stpcpy(out, sum_step.restarts ? "[." : ".");
        out = stpcpy(out, sum_step.closes_after ? "]" : "");
    }
    return text;
}

static void test_blocks_span_frame_numbers_from_the_first_frame_on(void **state)
{
    (void)state;
    assert_string_equal(play(true, 3, "7 8 9 10 11 12 13"), "[...][...][.");
    assert_string_equal(play(true, 1, "0 1 5"), "[.][.][.]");
    assert_string_equal(play(true, 3, "0 2 3 4 8 9"), "[..][..][.][.");
    assert_string_equal(play(true, 3, "0 18446744073709551614"), "[.][.]");
}

static void test_last_a_new_run_and_a_reset_close_a_block_early_and_only_once(void **state)
{
    (void)state;
    assert_string_equal(play(true, 3, "0 1L n 4 5 6"), "[..][...]");
    assert_string_equal(play(true, 3, "0 1 n 2 3 4"), "[..][...]");
    assert_string_equal(play(true, 3, "0 r r 1 2 3 r"), "[.][...]");
    assert_string_equal(play(true, 0, "0 1 900 901L 902 r"), "[....][.]");
}

static void test_a_block_goes_on_over_a_restart(void **state)
{
    (void)state;
    assert_string_equal(play(true, 3, "90 91 0 1 2 3"), "[...][...]");
}

static void test_only_a_new_run_or_a_reset_empties_a_sliding_window(void **state)
{
    (void)state;
    assert_string_equal(play(false, 2, "0 1 2L 3 900 5 n 0 1 r 2"), "[......[..[.");
}

static void test_the_census_equals_a_plain_count(void **state)
{
    (void)state;
    static const uint8_t FLAGS[] = {0, PIXHIST_NO_CHUNK, PIXHIST_SATURATED, PIXHIST_MISSING,
                                    PIXHIST_MISSING | PIXHIST_SATURATED};
    struct random random = {2};
    for (uint32_t length = 0; length < 6; length++) {
        struct sum_contents *contents = sum_contents_create((struct sum_window){false, length}, 1);
        bool present[100];
        for (uint32_t frame = 0, start = 0; frame < ARRAY_SIZE(present); frame++) {
            const uint32_t kind = random_below(&random, ARRAY_SIZE(FLAGS));
            present[frame] = kind < 3;
            start = random_chance(&random, 0.1) ? frame : start;
            const struct held_frame held = {10 * frame,
                                            present[frame] && random_chance(&random, 0.7)};
            sum_contents_add(contents, frame == start, held, &FLAGS[kind]);

            const uint32_t first = length && frame - start >= length ? frame + 1 - length : start;
            uint32_t n_present = 0;
            for (uint32_t i = first; i <= frame; i++) {
                n_present += present[i];
            }
            assert_int_equal(contents->first_frame, 10 * first);
            assert_int_equal(contents->n_frames, frame + 1 - first);
            assert_int_equal(contents->n_frames - contents->frames_missed[0], n_present);
        }
        sum_contents_destroy(contents);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_blocks_span_frame_numbers_from_the_first_frame_on),
        cmocka_unit_test(test_last_a_new_run_and_a_reset_close_a_block_early_and_only_once),
        cmocka_unit_test(test_a_block_goes_on_over_a_restart),
        cmocka_unit_test(test_only_a_new_run_or_a_reset_empties_a_sliding_window),
        cmocka_unit_test(test_the_census_equals_a_plain_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
