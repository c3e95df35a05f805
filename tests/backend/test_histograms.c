/* Single frames. The rig compares every result with the reference. */
#include "support/numbers.h"
#include "tests/backend/drawn.h"

static const struct rig_extras EVERYTHING = {.cube = true,
                                             .histograms = true,
                                             .products = PRODUCTS_MAPPED | PRODUCT_POINTS,
                                             .n_regions = 1,
                                             .n_spectra = 1,
                                             .regions = {{0, 0, 0, 0}}};

static struct traffic whole(const struct rig_setup *setup, uint32_t n_events)
{
    return (struct traffic){.seed = 1,
                            .pixels = setup->config.shard,
                            .n_events = n_events,
                            .word_bytes = setup->config.n_bins > INT16_MAX ? 4 : 2};
}

/* By both methods, and twice over the streams: a frame must leave nothing behind. */
static void run_frames(struct rig_setup setup, struct traffic traffic, uint32_t n_peaks)
{
    for (setup.config.method = 0; setup.config.method <= HIST_SHARED; setup.config.method++) {
        struct rig *rig = rig_create(&setup);
        for (uint32_t frame = 0; frame < 2 * setup.config.n_streams; frame++, traffic.seed++) {
            rig_send(rig, traffic);
            rig_submit(rig, frame == 1 ? &EVERYTHING : NULL);
        }
        assert_int_equal(rig_settle(rig)->count[setup.config.shard.count - 1], n_peaks);
        rig_destroy(rig);
    }
}

static void test_every_shape_works(void **state)
{
    (void)state;
    const uint32_t shapes[][3] = {{3, 7, 512},   {1, 1, 8192},  {8, 8, 8192},  {2, 3, 1001},
                                  {1, 3, 16384}, {1, 2, 50001}, {3, 1, 65536}, {33, 33, 128}};
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        const struct rig_setup setup = rig_setup_of(shapes[i][0], shapes[i][1], shapes[i][2]);
        run_frames(setup, whole(&setup, 500), 3);
    }
}

/* On the GPU, so many rows take several launches of the kernel that builds and searches them. */
static void test_many_long_rows_work(void **state)
{
    (void)state;
    rig_skip_unless_gpu();
    struct rig_setup setup = rig_setup_of(1, 1100, 32000);
    struct rig *rig = rig_create(&setup);
    rig_send(rig, whole(&setup, 100));
    rig_submit(rig, NULL);
    assert_true(rig_settle(rig)->count[1099] > 0);
    rig_destroy(rig);
}

static void test_an_empty_frame_has_no_counts(void **state)
{
    (void)state;
    const struct rig_setup setup = rig_setup_of(3, 7, 16);
    run_frames(setup, whole(&setup, 0), 0);
}

static void test_no_count_wraps_at_16_bits(void **state)
{
    (void)state;
    const struct rig_setup setup = rig_setup_of(1, 2, 512);
    for (uint8_t layout = 0; layout < 4; layout++) {
        for (uint32_t n_events = UINT16_MAX; n_events <= UINT16_MAX + 1; n_events++) {
            struct traffic traffic = whole(&setup, n_events);
            traffic.look = LOOK_ONE_BIN;
            traffic.layout = layout;
            run_frames(setup, traffic, 1);
        }
    }
}

static void test_no_count_wraps_over_several_messages(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(1, 3, 512);
    setup.config.method = HIST_SHARED;
    struct rig *rig = rig_create(&setup);
    for (uint32_t first = 0; first < 2; first++) {
        rig_send(rig, (struct traffic){.look = LOOK_ONE_BIN,
                                       .pixels = {first, 2},
                                       .n_events = 35000,
                                       .word_bytes = 2});
    }
    rig_submit(rig, NULL);
    assert_int_equal(rig_settle(rig)->valid[1], 70000);
    rig_destroy(rig);
}

/* The same 600 events of each pixel, in messages of so many pixels and so many parts. */
static uint64_t digest_of(struct rig_setup setup, struct traffic traffic, uint32_t n_pixels,
                          uint32_t n_parts)
{
    struct rig *rig = rig_create(&setup);
    traffic.n_events = 600 / n_parts;
    for (uint32_t part = 0; part < n_parts; part++) {
        for (uint32_t first = 0; first < setup.config.shard.count; first += n_pixels) {
            traffic.pixels = (struct pixel_range){first, n_pixels};
            traffic.first_event = part * traffic.n_events;
            rig_send(rig, traffic);
        }
    }
    rig_submit(rig, &(struct rig_extras){.products = PRODUCTS_MAPPED});
    rig_describe(rig, &EVERYTHING);
    return rig_destroy(rig);
}

static void test_the_same_events_give_the_same_bits_however_sent(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(3, 7, 2048);
    struct traffic traffic = whole(&setup, 0);
    const uint64_t digest = digest_of(setup, traffic, 21, 1);
    for (uint32_t way = 0; way < 32; way++) {
        traffic.layout = way % 4;
        traffic.word_bytes = way & 4 ? 4 : 2;
        setup.config.method = way & 8 ? HIST_SHARED : HIST_GLOBAL;
        setup.config.n_threads = 1 + way % 3;
        assert_int_equal(digest_of(setup, traffic, way & 16 ? 1 : 7, 1 + way % 3), digest);
    }
}

static void test_each_pixel_has_its_own_knots(void **state)
{
    (void)state;
    struct rig_setup setup = rig_setup_of(1, 3, 400);
    setup.analysis.calibration = (struct calibration){
        .kind = CALIBRATION_KNOTS,
        .n_pixels = 3,
        .n_knots = 5,
        .knot_start = (uint32_t[]){0, 0, 2},
        .knot_count = (uint32_t[]){2, 0, 3},
        .knot_bin = (float[]){0, 1, 0, 100, 200},
        .knot_value = (float[]){0, 2, 0, 10, 110},
    };
    struct rig *rig = rig_create(&setup);
    struct traffic traffic = whole(&setup, 100);
    traffic.look = LOOK_ONE_BIN; /* Bin 133. */
    rig_send(rig, traffic);
    rig_submit(rig, NULL);
    const float *value = rig_settle(rig)->value;
    assert_float_equal(value[0], 266, 0.01);
    assert_true(isnan(value[4]));
    assert_float_equal(value[8], 43, 0.01);
    rig_destroy(rig);
}

/* A job uploads only what was not preloaded, so its results are right only if the pieces came. */
static void test_a_gpu_preloads(void **state)
{
    (void)state;
    const struct rig_setup setup = rig_setup_of(3, 7, 512);
    rig_skip_unless_gpu();
    struct rig *rig = rig_create(&setup);
    for (struct traffic traffic = whole(&setup, 500); traffic.seed <= 6; traffic.seed++) {
        rig_send(rig, traffic);
        rig_submit(rig, NULL);
    }
    assert_true(rig_preloaded_bytes(rig) > 0);
    rig_destroy(rig);
}

static void test_any_mix_of_messages_agrees_with_the_reference(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        drawn_run(seed, 1, 6, false);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_shape_works),
        cmocka_unit_test(test_many_long_rows_work),
        cmocka_unit_test(test_an_empty_frame_has_no_counts),
        cmocka_unit_test(test_no_count_wraps_at_16_bits),
        cmocka_unit_test(test_no_count_wraps_over_several_messages),
        cmocka_unit_test(test_the_same_events_give_the_same_bits_however_sent),
        cmocka_unit_test(test_each_pixel_has_its_own_knots),
        cmocka_unit_test(test_a_gpu_preloads),
        cmocka_unit_test_teardown(test_any_mix_of_messages_agrees_with_the_reference, drawn_report),
    };
    const int status = rig_choose_backend(argc, argv);
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
