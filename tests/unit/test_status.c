#include "tests/testing.h"

#include <string.h>

#include "daemon/control/status.h"
#include "support/clock.h"

static struct status status;
static struct engine_state engine;
static uint64_t now_ns;

static int start(void **state)
{
    (void)state;
    status = (struct status){0};
    engine = (struct engine_state){.backend = "cpu", .device = "a processor"};
    now_ns = 7 * NS_PER_S;
    status_update(&status, &engine, now_ns);
    return 0;
}

/* Each tick is 100 ms. */
static void run(int n_ticks, int frames_per_tick, uint64_t latency_ns)
{
    for (int tick = 0; tick < n_ticks; tick++) {
        for (int i = 0; i < frames_per_tick; i++) {
            engine.counters.value[FRAMES_PUBLISHED]++;
            latency_histogram_add(&engine.latency, latency_ns);
        }
        status_update(&status, &engine, now_ns += 100 * NS_PER_MS);
    }
}

static void assert_shows(const char *state, double rate, json_int_t p99_ns)
{
    json_t *json = status_to_json(&status, NULL, NULL);
    assert_string_equal(json_string_value(json_object_get(json, "state")), state);
    assert_float_equal(json_real_value(json_object_get(json, "frames_per_second")), rate, 1e-6);
    assert_in_range(json_integer_value(json_object_get(json_object_get(json, "latency_ns"), "p99")),
                    p99_ns, p99_ns + p99_ns / 25);
    json_decref(json);
}

static void test_a_stream_runs_between_its_frames_and_then_goes_idle(void **state)
{
    (void)state;
    assert_shows("idle", 0, 0);
    run(20, 10, 5000);
    run(1, 0, 0);
    assert_shows("running", 100, 5000);
    run(1000, 0, 0);
    assert_shows("idle", 0, 5000);
    engine.busy = true;
    run(1, 0, 0);
    assert_shows("running", 0, 5000);
}

static void test_latency_forgets_a_slow_spell(void **state)
{
    (void)state;
    run(10, 10, 900000);
    assert_shows("running", 100, 900000);
    run(100, 5, 2000);
    assert_shows("running", 50, 2000);
}

static void test_the_summary_names_losses_and_a_fallback(void **state)
{
    (void)state;
    char line[200];
    engine.counters.value[EVENTS_MASKED] = 9;
    run(10, 10, 1);
    status_summarise(&status, line, sizeof(line));
    assert_string_equal(line, "running on cpu, 100.0 frames/s, 100 published; no losses");

    engine.fallback = "no driver";
    engine.counters.value[EVENTS_LATE] = 3;
    engine.counters.value[FRAMES_SKIPPED] = 1;
    run(10, 0, 0);
    status_summarise(&status, line, sizeof(line));
    assert_string_equal(line, "idle on cpu (fallback: no usable GPU), 0.0 frames/s, 100 published; "
                              "losses: events_late 3, frames_skipped 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_stream_runs_between_its_frames_and_then_goes_idle, start),
        cmocka_unit_test_setup(test_latency_forgets_a_slow_spell, start),
        cmocka_unit_test_setup(test_the_summary_names_losses_and_a_fallback, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
