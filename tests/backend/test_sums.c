/* Sums of frames. The rig compares every result with the reference. */
#include <errno.h>
#include <string.h>

#include "tests/backend/drawn.h"

static struct traffic in_one_bin(uint32_t n_pixels, uint32_t n_events)
{
    return (struct traffic){
        .look = LOOK_ONE_BIN, .pixels = {0, n_pixels}, .n_events = n_events, .word_bytes = 2};
}

static void test_a_window_holds_its_last_frames_on_any_number_of_streams(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(3, 7, 512);
    setup.window = 3;
    for (setup.config.n_streams = 1; setup.config.n_streams <= 5; setup.config.n_streams++) {
        struct rig *rig = rig_create(&setup);
        for (uint32_t frame = 1; frame <= 20; frame++) {
            rig_send(rig, in_one_bin(21, frame));
            rig_submit(rig, NULL);
        }
        assert_int_equal(rig_settle(rig)->valid[20], 18 + 19 + 20);
        rig_destroy(rig);
    }
}

static void test_a_bin_saturates_and_is_flagged(void **state)
{
    (void)state;
    const struct rig_extras read_out = {
        .histograms = true, .n_regions = 1, .regions = {{0, 0, 0, 1}}};
    const uint32_t bin_counts[] = {300, 60000};
    for (size_t i = 0; i < 2; i++) {
        struct rig_setup setup = rig_setup_of(1, 2, bin_counts[i]);
        setup.window = 0;
        struct rig *rig = rig_create(&setup);
        rig_seed(rig, 1, 0, bin_counts[i] / 3, &(uint64_t){UINT32_MAX - 100}, 1);
        for (uint32_t frame = 0; frame < 2; frame++) { /* To the limit, then past it. */
            rig_send(rig, in_one_bin(2, 100));
            rig_submit(rig, &read_out);
            assert_int_equal(rig_settle(rig)->saturated[1], frame);
            assert_int_equal(rig_settle(rig)->saturated[0], false);
            assert_int_equal(rig_settle(rig)->count[1], 1);
        }
        rig_destroy(rig);
    }
}

static void test_a_saturated_bin_comes_back_exact_when_its_frames_expire(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(1, 1, 300);
    setup.window = 2;
    struct rig *rig = rig_create(&setup);
    rig_seed(rig, 0, 0, 100, &(uint64_t){UINT32_MAX - 10}, 1);
    for (uint32_t frame = 0; frame < 3; frame++) {
        rig_send(rig, in_one_bin(1, frame ? 1 : 1000));
        rig_submit(rig, NULL);
        assert_int_equal(rig_settle(rig)->saturated[0], frame < 2);
    }
    assert_int_equal(rig_settle(rig)->valid[0], UINT32_MAX - 8);
    rig_destroy(rig);
}

static void test_totals_past_32_bits_are_searched(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(1, 2, 256);
    setup.window = 0;
    setup.analysis.searched = SEARCHED_BOTH;
    struct rig *rig = rig_create(&setup);
    for (uint32_t bin = 0; bin < 256; bin++) {
        rig_seed(rig, 0, bin % 2, bin, &(uint64_t){bin == 200 ? 4000000000 : 100000000}, 1);
    }
    rig_send(rig, in_one_bin(2, 100));
    rig_submit(rig, NULL);
    assert_int_equal(rig_settle(rig)->count[0], 1);
    assert_float_equal(rig_settle(rig)->position[0], 200, 0.01);
    rig_destroy(rig);
}

static void test_a_window_that_memory_cannot_hold_is_refused(void **state)
{
    (void)state;
    const struct rig_setup setup = rig_setup_of(64, 64, 16);
    struct rig *rig = rig_create(&setup);
    struct backend *backend = rig_backend(rig);
    struct sum *sum;
    struct error error;
    assert_int_equal(backend->ops->sum_create(backend, &sum, UINT32_MAX, &error), -ENOMEM);
    assert_non_null(strstr(error.text, "histogram.window"));
    rig_send(rig, in_one_bin(4096, 3));
    rig_submit(rig, NULL);
    rig_destroy(rig);
}

static void test_any_sum_agrees_with_the_reference(void **state)
{
    (void)state;
    const uint32_t windows[] = {0, 2, 3, 7};
    for (uint64_t seed = 1000; seed < 1060; seed++) {
        drawn_run(seed, windows[seed % 4], 20);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_window_holds_its_last_frames_on_any_number_of_streams),
        cmocka_unit_test(test_a_bin_saturates_and_is_flagged),
        cmocka_unit_test(test_a_saturated_bin_comes_back_exact_when_its_frames_expire),
        cmocka_unit_test(test_totals_past_32_bits_are_searched),
        cmocka_unit_test(test_a_window_that_memory_cannot_hold_is_refused),
        cmocka_unit_test_teardown(test_any_sum_agrees_with_the_reference, drawn_report),
    };
    const int status = rig_choose_backend(argc, argv);
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
