#include "tests/testing.h"

#include "support/latency_histogram.h"
#include "support/random.h"

static void test_a_quantile_is_at_most_a_thirty_second_too_high(void **state)
{
    (void)state;
    struct random random = {1};
    for (int i = 0; i < 2000; i++) {
        const uint64_t ns = i == 0 ? UINT64_MAX : random_next(&random) >> (i % 64);
        struct latency_histogram latency = {0};
        latency_histogram_add(&latency, ns);
        const uint64_t found_ns = latency_histogram_quantile_ns(&latency, 0.5);
        assert_true(found_ns >= ns && found_ns - ns <= ns / 32);
    }
}

static void test_quantiles_count_from_the_smallest(void **state)
{
    (void)state;
    struct latency_histogram latency = {0};
    assert_int_equal(latency_histogram_quantile_ns(&latency, 0.5), 0);
    for (uint64_t ns = 40; ns > 0; ns--) {
        latency_histogram_add(&latency, ns);
    }
    assert_int_equal(latency_histogram_quantile_ns(&latency, 0), 1);
    assert_int_equal(latency_histogram_quantile_ns(&latency, 0.5), 20);
    assert_int_equal(latency_histogram_quantile_ns(&latency, 0.99), 40);
}

static void test_counts_are_exact_just_below_a_power_of_two(void **state)
{
    (void)state;
    struct latency_histogram latency = {0};
    latency_histogram_add(&latency, (1 << 20) - 1);
    latency_histogram_add(&latency, 1 << 20);
    assert_int_equal(latency_histogram_count_up_to(&latency, (1 << 19) - 1), 0);
    assert_int_equal(latency_histogram_count_up_to(&latency, (1 << 20) - 1), 1);
    assert_int_equal(latency_histogram_count_up_to(&latency, UINT64_MAX), 2);
}

static void test_subtracting_leaves_what_was_added_since(void **state)
{
    (void)state;
    struct latency_histogram latency = {0};
    latency_histogram_add(&latency, 9000);
    const struct latency_histogram earlier = latency;
    latency_histogram_add(&latency, 7);
    latency_histogram_subtract(&latency, &earlier);
    assert_int_equal(latency.count, 1);
    assert_int_equal(latency.sum_ns, 7);
    assert_int_equal(latency_histogram_quantile_ns(&latency, 1), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_quantile_is_at_most_a_thirty_second_too_high),
        cmocka_unit_test(test_quantiles_count_from_the_smallest),
        cmocka_unit_test(test_counts_are_exact_just_below_a_power_of_two),
        cmocka_unit_test(test_subtracting_leaves_what_was_added_since),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
