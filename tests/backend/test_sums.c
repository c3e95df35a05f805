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
    const struct rig_extras read_out = {.histograms = true,
                                        .products = PRODUCTS_MAPPED,
                                        .n_regions = 1,
                                        .n_spectra = 1,
                                        .regions = {{0, 0, 0, 1}}};
    const uint32_t bin_counts[] = {300, 60000};
    for (size_t i = 0; i < 4; i++) {
        struct rig_setup setup = rig_setup_of(1, 2, bin_counts[i % 2]);
        struct traffic traffic = in_one_bin(2, 100);
        traffic.layout = i < 2 ? PIXHIST_BY_PIXEL : PIXHIST_LIST;
        setup.window = 0;
        struct rig *rig = rig_create(&setup);
        rig_seed(rig, 1, 0, bin_counts[i % 2] / 3, &(uint64_t){UINT32_MAX - 100}, 1);
        for (uint32_t frame = 0; frame < 2; frame++) { /* To the limit, then past it. */
            rig_send(rig, traffic);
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
        drawn_run(seed, windows[seed % 4], 20, false);
    }
}

static void test_both_back_ends_give_the_same_bits(void **state)
{
    (void)state;
    rig_skip_unless_gpu();
    for (uint64_t seed = 2000; seed < 2040; seed++) {
        assert_int_equal(drawn_run(seed, seed % 4, 8, false), drawn_run(seed, seed % 4, 8, true));
    }
}

static void test_few_events_on_many_pixels(void **state)
{
    (void)state;
    const struct rig_extras all = {.products = PRODUCTS_MAPPED | PRODUCT_POINTS};
    for (uint32_t way = 0; way < 6; way++) {
        struct rig_setup setup = rig_setup_of(50, 61, 64);
        setup.window = way % 3;
        setup.analysis.pool_reach = way / 3;
        struct rig *rig = rig_create(&setup);
        for (uint32_t frame = 0; frame < 5; frame++) {
            rig_send(rig, (struct traffic){.seed = frame,
                                           .look = frame % 2 ? LOOK_RETURNS : LOOK_ONE_BIN,
                                           .pixels = {300 * frame, 1500},
                                           .n_events = 25,
                                           .layout = PIXHIST_LIST,
                                           .word_bytes = 2,
                                           .uneven = true});
            rig_submit(rig, &all);
        }
        assert_true(*rig_settle(rig)->points.n_points > 0);
        rig_destroy(rig);
    }
}

static void test_counts_take_the_narrowest_type(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(1, 3, 65536);
    setup.window = 0;
    struct rig *rig = rig_create(&setup);
    const struct rig_extras maps = {.skips_peaks = true, .products = PRODUCTS_MAPPED};
    for (uint32_t bytes = 1; bytes <= 4; bytes *= 2) {
        for (uint32_t more = 0; more < 2; more++) {
            rig_seed(rig, 1, 0, 65535, &(uint64_t){(UINT64_C(1) << 8 * bytes) - 1 + more}, 1);
            rig_describe(rig, &maps);
            assert_int_equal(*rig_settle(rig)->maps.counts_bytes, bytes << more);
        }
    }
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_window_holds_its_last_frames_on_any_number_of_streams),
        cmocka_unit_test(test_a_bin_saturates_and_is_flagged),
        cmocka_unit_test(test_a_saturated_bin_comes_back_exact_when_its_frames_expire),
        cmocka_unit_test(test_totals_past_32_bits_are_searched),
        cmocka_unit_test(test_a_window_that_memory_cannot_hold_is_refused),
        cmocka_unit_test(test_few_events_on_many_pixels),
        cmocka_unit_test(test_counts_take_the_narrowest_type),
        cmocka_unit_test_teardown(test_both_back_ends_give_the_same_bits, drawn_report),
        cmocka_unit_test_teardown(test_any_sum_agrees_with_the_reference, drawn_report),
    };
    const int status = rig_choose_backend(argc, argv);
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
