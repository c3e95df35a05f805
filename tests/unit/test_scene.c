#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"
#include "tools/cli/loadgen/scene.h"

enum {
    SIDE = 8,
    MAX_EVENTS = 40000,
};

static const uint32_t INVALID = UINT32_C(1) << 31;
static uint32_t words[MAX_EVENTS];

static struct scene_truth draw(const struct scene *scene, uint64_t number, uint32_t pixel)
{
    const struct scene_frame frame = scene_at(scene, number);
    const struct pixhist_header header = {
        .first_pixel = pixel, .pixel_count = 1, .event_count = scene->events, .word_bytes = 4};
    memset(words, 0xff, scene->events * sizeof(*words));
    scene_fill(&frame, &header, 0, words);
    return scene_truth(&frame, pixel);
}

static void check_totals(const struct scene *scene, uint32_t pixel)
{
    const struct scene_truth truth = draw(scene, pixel, pixel);
    uint32_t n_invalid = 0, in_returns = 0;
    for (size_t i = 0; i < scene->events; i++) {
        assert_true((words[i] & ~INVALID) < scene->bins);
        n_invalid += words[i] >= INVALID;
    }
    for (unsigned r = 0; r < truth.n_returns; r++) {
        in_returns += truth.returns[r].events;
    }
    assert_int_equal(n_invalid, truth.invalid);
    assert_int_equal(truth.valid + truth.invalid, scene->events);
    assert_true(in_returns <= truth.valid);
}

static void test_totals_are_exact_and_bins_in_range_for_any_size(void **state)
{
    (void)state;
    const uint64_t sizes[][2] = {{16, 1000}, {17, 0}, {128, 1}, {300, 7}, {65536, 2310}};
    for (int kind = 0; SCENE_NAMES[kind]; kind++) {
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
            const struct scene scene = {kind, SIDE, SIDE, .bins = sizes[i][0],
                                        .events = sizes[i][1]};
            for (uint32_t pixel = 0; pixel < SIDE * SIDE; pixel++) {
                check_totals(&scene, pixel);
            }
        }
    }
}

static void check_moments(const struct scene_return *wanted)
{
    double n = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < MAX_EVENTS; i++) {
        const double offset = words[i] - wanted->position;
        if (fabs(offset) < 4.5 * wanted->sigma) {
            n++;
            sum += offset;
            squares += offset * offset;
        }
    }
    assert_float_equal(n / wanted->events, 1, 0.01);
    assert_float_equal(sum / n, 0, 4 * wanted->sigma / sqrt(n));
    assert_float_equal(sqrt(squares / n - 1 / 12.0) / wanted->sigma, 1, 0.05);
}

static void test_returns_lie_where_the_truth_says(void **state)
{
    (void)state;
    for (int kind = SCENE_LIDAR; kind <= SCENE_SPECTRUM; kind++) {
        const struct scene scene = {kind, SIDE, SIDE, .bins = 65536, .events = MAX_EVENTS};
        for (uint32_t pixel = 0; pixel < SIDE * SIDE; pixel += 5) {
            const struct scene_truth truth = draw(&scene, 77, pixel);
            for (unsigned r = 0; r < truth.n_returns; r++) {
                check_moments(&truth.returns[r]);
            }
        }
    }
}

static void check_spacing(const struct scene_truth *truth)
{
    for (unsigned r = 1; r < truth->n_returns; r++) {
        assert_true(truth->returns[r].events < truth->returns[r - 1].events);
        for (unsigned q = 0; q < r; q++) {
            assert_true(fabs(truth->returns[r].position - truth->returns[q].position) > 20);
        }
    }
}

static void test_the_lidar_has_up_to_four_separate_returns(void **state)
{
    (void)state;
    const struct scene scene = {SCENE_LIDAR, 32, 32, .bins = 256, .events = 1000};
    unsigned seen = 0;
    for (uint64_t number = 0; number < 400; number += 10) {
        const struct scene_frame frame = scene_at(&scene, number);
        for (uint32_t pixel = 0; pixel < 32 * 32; pixel++) {
            const struct scene_truth truth = scene_truth(&frame, pixel);
            check_spacing(&truth);
            seen |= 1U << truth.n_returns;
        }
    }
    assert_int_equal(seen, 0x1f);
}

static void test_a_still_scene_keeps_its_returns_but_not_its_events(void **state)
{
    (void)state;
    struct scene scene = {SCENE_LIDAR, SIDE, SIDE, .bins = 8192, .events = 100};
    const uint32_t centre = SIDE * SIDE / 2 + SIDE / 2;
    assert_true(draw(&scene, 0, centre).returns[0].position !=
                draw(&scene, 100, centre).returns[0].position);
    scene.still = true;
    const double position = draw(&scene, 0, centre).returns[0].position;
    uint32_t before[100];
    memcpy(before, words, sizeof(before));
    assert_true(draw(&scene, 100, centre).returns[0].position == position);
    assert_memory_not_equal(before, words, sizeof(before));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_totals_are_exact_and_bins_in_range_for_any_size),
        cmocka_unit_test(test_returns_lie_where_the_truth_says),
        cmocka_unit_test(test_the_lidar_has_up_to_four_separate_returns),
        cmocka_unit_test(test_a_still_scene_keeps_its_returns_but_not_its_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
