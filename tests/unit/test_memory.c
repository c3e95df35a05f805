#include "tests/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/soak/memory.h"

/* It climbs by 10 MiB a second for a minute, then by `leak`, with a spike now and then. */
static struct memory_trend trend_of(int seconds, double leak)
{
    struct memory_series series = {0};
    for (int s = 1; s <= seconds; s++) {
        memory_series_add(&series, s,
                          s < 60 ? 10 * s : 600 + leak * (s - 60) + 500 * (s % 10 == 0));
        memory_series_add(&series, s, NAN);
    }
    struct memory_trend trend;
    assert_true(memory_trend(&trend, &series, 60));
    free(series.samples);
    return trend;
}

static void test_warming_up_and_spikes_are_no_growth(void **state)
{
    (void)state;
    const struct memory_trend trend = trend_of(150, 0);
    assert_true(trend.from_s == 60 && trend.peak_mib == 1100);
    assert_true(trend.early_mib == 600 && trend.late_mib == 600);
}

static void test_a_leak_is_growth(void **state)
{
    (void)state;
    const struct memory_trend trend = trend_of(150, 1);
    assert_float_equal(trend.late_mib - trend.early_mib, 60, 2);
}

static void test_a_short_run_is_judged_by_its_second_half(void **state)
{
    (void)state;
    const struct memory_trend trend = trend_of(10, 0);
    assert_true(trend.from_s == 5 && trend.early_mib == 50 && trend.late_mib == 90);
    assert_true(trend_of(1, 0).late_mib == 10);
    assert_false(memory_trend(&(struct memory_trend){0}, &(struct memory_series){0}, 60));
}

static void test_host_memory_is_read_for_a_live_process_only(void **state)
{
    (void)state;
    assert_true(memory_of_host(getpid(), "VmRSS") > 0.1);
    assert_true(isnan(memory_of_host(-1, "VmRSS")));
}

static void test_gpu_memory_is_summed_over_cards(void **state)
{
    (void)state;
    char folder[] = "/tmp/pixhist-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    setenv("PATH", folder, 1);
    assert_true(isnan(memory_of_all_gpus()));

    snprintf(path, sizeof(path), "%s/nvidia-smi", folder);
    FILE *script = fopen(path, "w");
    fputs("#!/bin/sh\ncase $1 in\n--query-gpu=*) printf '1000\\n24\\n';;\n"
          "*) printf '12, 600\\n123, 7\\n12, 40\\n5, [N/A]\\n';;\nesac\n",
          script);
    fclose(script);
    chmod(path, 0700);
    assert_true(memory_of_all_gpus() == 1024);
    assert_true(memory_of_process_on_gpus(12) == 640);
    assert_true(isnan(memory_of_process_on_gpus(5)) && isnan(memory_of_process_on_gpus(1)));
    unlink(path);
    rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_warming_up_and_spikes_are_no_growth),
        cmocka_unit_test(test_a_leak_is_growth),
        cmocka_unit_test(test_a_short_run_is_judged_by_its_second_half),
        cmocka_unit_test(test_host_memory_is_read_for_a_live_process_only),
        cmocka_unit_test(test_gpu_memory_is_summed_over_cards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
