#include "tests/testing.h"

#include "daemon/compute/pace.h"
#include "support/clock.h"
#include "support/random.h"

static const uint64_t START_NS = 5 * NS_PER_S;

/* Plays frames from `first` on, `gap_ms` apart. In the result, x is one that gets results. */
static const char *play(uint64_t period_ms, uint32_t every, uint64_t first, uint64_t gap_ms)
{
    static char text[13];
    const struct pace pace = {period_ms * NS_PER_MS, every};
    uint64_t last_ns = 0;
    for (uint64_t i = 0; i + 1 < sizeof(text); i++) {
        const uint64_t now_ns = START_NS + i * gap_ms * NS_PER_MS;
        text[i] = pace_allows(pace, &last_ns, first + i, now_ns) ? 'x' : '.';
    }
    return text;
}

static void test_without_a_limit_every_frame_is_allowed(void **state)
{
    (void)state;
    assert_string_equal(play(0, 1, 0, 0), "xxxxxxxxxxxx");
    assert_string_equal(play(10, 1, 0, 10), "xxxxxxxxxxxx");
}

static void test_every_goes_by_the_frame_number_alone(void **state)
{
    (void)state;
    assert_string_equal(play(0, 3, 0, 0), "x..x..x..x..");
    assert_string_equal(play(0, 3, 7, 500), "..x..x..x..x");
}

static void test_a_rate_allows_the_first_frame_and_then_one_in_each_period(void **state)
{
    (void)state;
    assert_string_equal(play(40, 1, 0, 10), "x...x...x...");
    assert_string_equal(play(25, 1, 0, 10), "x..x.x..x.x.");
    assert_string_equal(play(60000, 1, 0, 10), "x...........");
}

static void test_a_frame_must_satisfy_both(void **state)
{
    (void)state;
    assert_string_equal(play(40, 2, 1, 10), ".x...x...x..");
}

static void test_a_pause_earns_no_burst(void **state)
{
    (void)state;
    const struct pace pace = {100 * NS_PER_MS, 1};
    uint64_t last_ns = 0;
    assert_true(pace_allows(pace, &last_ns, 0, START_NS));
    assert_true(pace_allows(pace, &last_ns, 1, 2 * START_NS));
    assert_false(pace_allows(pace, &last_ns, 2, 2 * START_NS + 99 * NS_PER_MS));
}

static void test_jitter_neither_lowers_the_rate_nor_exceeds_it(void **state)
{
    (void)state;
    const struct pace pace = {100 * NS_PER_MS, 1};
    struct random random = {3};
    uint64_t last_ns = 0, n_allowed = 0;
    for (uint64_t ns = 0; ns < 100 * NS_PER_S; ns += random_below(&random, 20 * NS_PER_MS)) {
        n_allowed += pace_allows(pace, &last_ns, 0, START_NS + ns);
        assert_in_range(n_allowed, ns / pace.period_ns, ns / pace.period_ns + 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_without_a_limit_every_frame_is_allowed),
        cmocka_unit_test(test_every_goes_by_the_frame_number_alone),
        cmocka_unit_test(test_a_rate_allows_the_first_frame_and_then_one_in_each_period),
        cmocka_unit_test(test_a_frame_must_satisfy_both),
        cmocka_unit_test(test_a_pause_earns_no_burst),
        cmocka_unit_test(test_jitter_neither_lowers_the_rate_nor_exceeds_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
