/* What each fault may cost, from the send log to the bound. */
#include "support/clock.h"
#include "support/numbers.h"
#include "tests/testing.h"
#include "tools/cli/loadgen/loss_bound.h"

enum {
    FRAMES = 200,
    MODULES = 2, /* Each sends one message a frame. */
    EVENTS = 100,
    PERIOD_MS = 10,
    HIT = 50, /* The frame that a fault hits. */
    /* Those that begin within the transit time and half a timeout of a frame, with itself. */
    SETTLING_FRAMES = 1 + (5 + 50) / PERIOD_MS,
};

/* A run at 100 frames/s, and what differs for the second module's message in frame HIT. */
struct run {
    struct load load;
    struct loss_rules rules;
    uint64_t n_frames;
    uint32_t n_left_out; /* Of that frame's messages. */
    struct sent_message hit;
    uint64_t delay_ms;
};

static struct run usual_run(void)
{
    return (struct run){
        .load = {.pixel_count = MODULES, .modules = MODULES, .message_pixels = 1, .parts = 1},
        .rules = {.timeout_ns = 100 * NS_PER_MS, .ring = 16, .transit_ns = 5 * NS_PER_MS},
        .n_frames = FRAMES,
    };
}

static void send(struct send_log *log, struct sent_message message, uint64_t tick,
                 uint64_t delay_ms)
{
    message.tick = tick;
    message.events = EVENTS;
    message.begin_ns = message.end_ns = NS_PER_S + (tick * PERIOD_MS + delay_ms) * NS_PER_MS;
    send_log_sent(log, &message);
}

static struct loss_bound bound_of(const struct run *run)
{
    struct send_log *log = send_log_create();
    assert_non_null(log);
    send_log_left_out(log, HIT, run->n_left_out);
    for (uint64_t tick = 0; tick < run->n_frames; tick++) {
        const uint32_t n_plain = tick == HIT ? !run->n_left_out + run->hit.is_copy : MODULES;
        for (uint32_t i = 0; i < n_plain; i++) {
            send(log, (struct sent_message){0}, tick, 0);
        }
        if (tick == HIT + run->delay_ms / PERIOD_MS && run->n_left_out < MODULES) {
            send(log, run->hit, HIT, run->delay_ms);
        }
    }
    const struct send_entry *entries;
    const size_t n_entries = send_log_entries(log, &entries);
    const struct loss_bound bound =
        loss_bound_of(&run->load, &run->rules, run->n_frames, entries, n_entries);
    send_log_destroy(log);
    return bound;
}

static void assert_cost(const struct run *run, uint64_t events, uint64_t incomplete,
                        uint64_t skipped)
{
    const struct loss_bound bound = bound_of(run);
    const struct counters most = {{[EVENTS_LATE] = events,
                                   [EVENTS_DUPLICATE] = events,
                                   [FRAMES_INCOMPLETE] = incomplete,
                                   [FRAMES_SKIPPED] = skipped}};
    assert_memory_equal(&bound.most, &most, sizeof(most));
    assert_int_equal(bound.most_events, events);
    assert_int_equal(bound.least_published, run->load.free_running ? 1 : run->n_frames - skipped);
}

static void assert_at_risk(const struct run *run, uint64_t n_frames)
{
    const struct loss_bound bound = bound_of(run);
    assert_int_equal(bound.frames_at_risk, n_frames);
    assert_int_equal(bound.most_events, n_frames * MODULES * EVENTS);
    assert_int_equal(bound.most.value[FRAMES_INCOMPLETE], n_frames);
    assert_int_equal(bound.least_published, FRAMES - n_frames);
    assert_int_equal(bound.most_published, FRAMES);
}

static void test_without_a_fault_no_loss_counter_may_rise(void **state)
{
    (void)state;
    const struct run run = usual_run();
    const struct loss_bound bound = bound_of(&run);
    for (int i = 0; i < N_COUNTERS; i++) {
        struct counters counted = {0};
        counted.value[i] = 1;
        assert_int_equal(loss_bound_allows_losses(&bound, &counted), !COUNTERS[i].is_loss);
    }
    for (uint64_t n = FRAMES - 1; n <= FRAMES + 1; n++) {
        const struct counters counted = {{[FRAMES_PUBLISHED] = n}};
        assert_int_equal(loss_bound_allows_frames(&bound, &counted), n == FRAMES);
    }
}

static void test_lost_messages_spoil_or_skip_their_frame_alone(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.n_left_out = 1;
    assert_cost(&run, 0, 1, 0);
    run.n_left_out = MODULES;
    assert_cost(&run, 0, 0, 1);
}

static void test_a_duplicate_costs_its_events_once(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.is_copy = true;
    assert_cost(&run, EVENTS, 0, 0);
    const struct loss_bound bound = bound_of(&run);
    struct counters counted = {{[EVENTS_LATE] = EVENTS}};
    assert_true(loss_bound_allows_losses(&bound, &counted));
    counted.value[EVENTS_DUPLICATE] = 1;
    assert_false(loss_bound_allows_losses(&bound, &counted));
}

static void test_reordering_costs_only_parts_and_chunks(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.is_reordered = true;
    run.delay_ms = PERIOD_MS;
    assert_cost(&run, 0, 0, 0);
    run.load.parts = 2;
    assert_cost(&run, EVENTS, 1, 0);
    run.load.free_running = true;
    assert_cost(&run, 0, 4, 0);
}

static void test_a_lag_counts_from_half_the_timeout(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.delay_ms = 49;
    assert_at_risk(&run, 0);
    run.delay_ms = 50;
    assert_at_risk(&run, 6);
    run.delay_ms = 100; /* Ten frames: the daemon may have stopped waiting for the module. */
    assert_at_risk(&run, 10 + SETTLING_FRAMES);
    run.delay_ms = 500;
    assert_true(bound_of(&run).most_published > FRAMES);
}

static void test_being_held_back_by_the_daemon_is_no_lag(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.delay_ms = 100;
    run.hit.queue_full_ns = NS_PER_S + (HIT * PERIOD_MS + 90) * NS_PER_MS;
    assert_at_risk(&run, 0);
}

static void test_a_lead_of_a_ring_on_one_connection_is_a_risk(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.overtaken_ticks = run.rules.ring - 2;
    assert_at_risk(&run, 0);
    run.hit.overtaken_ticks++;
    assert_at_risk(&run, SETTLING_FRAMES);
}

static void test_only_a_long_outage_costs_frames_after_it(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.absent_ticks = 9;
    assert_at_risk(&run, 0);
    run.hit.absent_ticks = 10;
    assert_at_risk(&run, SETTLING_FRAMES);
}

static void test_a_restart_within_a_run_costs_half_a_second(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.repeats_numbers = true;
    assert_at_risk(&run, 50 + SETTLING_FRAMES);
    run.rules.transit_ns += 100 * NS_PER_MS;
    assert_at_risk(&run, 60 + SETTLING_FRAMES);
}

static void test_a_new_run_costs_nothing_unless_it_competes_with_the_old(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.begins_run = true;
    assert_at_risk(&run, 0);
    run.rules.drops = true;
    assert_at_risk(&run, 2 * SETTLING_FRAMES - 1);
    run = usual_run();
    run.hit.follows_next_run = true;
    assert_at_risk(&run, 2 * SETTLING_FRAMES - 1);
}

static void test_a_restart_in_a_scan_costs_only_its_run_unless_ids_come_again(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.hit.repeats_numbers = true;
    run.load.run_frames = 3;
    assert_at_risk(&run, 3);
    run.load.run_ids = 1;
    assert_at_risk(&run, 50 + SETTLING_FRAMES);
}

static void test_a_stall_costs_only_its_modules_events(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.load.scene.events = EVENTS;
    run.hit.is_stalled = true;
    run.delay_ms = 60 * PERIOD_MS;
    const uint64_t n_frames = 60 + SETTLING_FRAMES;
    const struct loss_bound bound = bound_of(&run);
    const struct counters most = {
        {[EVENTS_LATE] = n_frames * EVENTS, [FRAMES_INCOMPLETE] = n_frames}};
    assert_memory_equal(&bound.most, &most, sizeof(most));
    assert_int_equal(bound.most_events, n_frames * EVENTS);
    assert_int_equal(bound.frames_stalled, n_frames);
    assert_int_equal(bound.least_published, FRAMES);
    assert_int_equal(bound.most_published, FRAMES);
}

static void test_a_run_longer_than_the_log_keeps_a_narrow_bound(void **state)
{
    (void)state;
    struct run run = usual_run();
    run.n_frames = 5 * SEND_LOG_ENTRIES + 1; /* Eight frames to an entry. */
    run.n_left_out = 1;
    assert_cost(&run, 0, 1, 0);
    run.hit.repeats_numbers = true;
    assert_in_range(bound_of(&run).frames_at_risk, 50 + SETTLING_FRAMES, 50 + SETTLING_FRAMES + 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_without_a_fault_no_loss_counter_may_rise),
        cmocka_unit_test(test_lost_messages_spoil_or_skip_their_frame_alone),
        cmocka_unit_test(test_a_duplicate_costs_its_events_once),
        cmocka_unit_test(test_reordering_costs_only_parts_and_chunks),
        cmocka_unit_test(test_a_lag_counts_from_half_the_timeout),
        cmocka_unit_test(test_being_held_back_by_the_daemon_is_no_lag),
        cmocka_unit_test(test_a_lead_of_a_ring_on_one_connection_is_a_risk),
        cmocka_unit_test(test_only_a_long_outage_costs_frames_after_it),
        cmocka_unit_test(test_a_restart_within_a_run_costs_half_a_second),
        cmocka_unit_test(test_a_new_run_costs_nothing_unless_it_competes_with_the_old),
        cmocka_unit_test(test_a_restart_in_a_scan_costs_only_its_run_unless_ids_come_again),
        cmocka_unit_test(test_a_stall_costs_only_its_modules_events),
        cmocka_unit_test(test_a_run_longer_than_the_log_keeps_a_narrow_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
