/* The rules for runs, jumps, strays, restarts and front ends that part ways, at exact times. */
#include "tests/unit/assembly_rig.h"

#include <string.h>

#include "support/clock.h"

static void start_after_frame_zero(struct assembly_config config)
{
    rig_start(config);
    send(.frame = 0);
    assert_out("0");
}

static const struct assembly_config BLOCK = {.n_slots = 16};

static void test_a_new_run_follows_last_at_once(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 1, .flags = PIXHIST_LAST);
    send(.run = 5);
    send(.frame = 1, .flags = PIXHIST_LAST);
    send(.run = 5, .frame = 1);
    assert_out("1L 5:0 5:1");
    assert_counter(EVENTS_LATE, 8);
    assert_counter(RESTARTS, 0);
}

static void test_without_last_the_old_run_ends_when_it_has_been_silent(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, OTHERS);
    rig_pass_ms(99);
    send(.frame = 1, ONE);
    rig_pass_ms(99);
    assert_out("");
    rig_pass_ms(1);
    assert_out("1[mmm.] 5:0[...m]");
}

static void test_a_front_end_that_is_busy_with_the_old_run_is_awaited_in_the_new(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 1, LEFT);
    send(.frame = 2, LEFT, .flags = PIXHIST_LAST);
    send(.run = 5, LEFT);
    for (uint64_t frame = 1; frame <= 2; frame++) {
        rig_pass_ms(90);
        send(.frame = frame, RIGHT, .lane = 1);
    }
    rig_pass_ms(90);
    send(.run = 5, RIGHT, .lane = 1);
    assert_out("1 2L 5:0");
}

static void test_a_lone_jump_is_followed_if_nothing_else_comes(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 17);
    rig_pass_ms(99);
    assert_out("");
    rig_pass_ms(1);
    assert_out("17");
    assert_counter(RESTARTS, 1);
    assert_counter(FRAMES_SKIPPED, 16);
}

static void test_a_jump_of_any_size_leaves_counters_that_json_can_hold(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = UINT64_MAX);
    rig_pass_ms(100);
    assert_out("18446744073709551615");
    assert_counter(FRAMES_SKIPPED, INT64_MAX);
}

static void test_a_stray_is_dropped_if_the_stream_goes_on(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, LEFT);
    send(.frame = 1000, RIGHT);
    send(.frame = 1);
    rig_pass_ms(120);
    assert_out("1");
    assert_counter(EVENTS_DROPPED, 2 * 4);
    assert_true(builder_is_idle(&rig_builder));
}

static void test_a_jump_is_confirmed_although_the_stream_has_drawn_near(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 17, ONE, .lane = 1);
    send(.frame = 1, OTHERS);
    send(.frame = 2, OTHERS);
    offer(.frame = 18, ONE, .lane = 1);
    rig_pass_ms(100);
    assert_counter(EVENTS_DROPPED, 0);
}

static void test_strays_do_not_wait_for_a_full_ring(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 0; frame < 16; frame++) {
        send(.frame = frame, LEFT);
    }
    send(.run = 5, RIGHT, .lane = 1);
    send(.run = 6, RIGHT, .lane = 1);
    send(.frame = 0, RIGHT, .lane = 1);
    assert_out("0");
}

static void test_half_a_second_of_rising_late_frames_is_a_restart(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 1000);
    rig_pass_ms(100);
    send(.frame = 0);
    rig_pass_ms(499);
    send(.frame = 1);
    rig_pass_ms(1);
    send(.frame = 1);
    assert_counter(RESTARTS, 0);
    send(.frame = 2);
    rig_pass_ms(100);
    assert_out("1000 2");
    assert_counter(RESTARTS, 1);
    assert_counter(EVENTS_LATE, 3 * 8);
}

static void test_front_ends_that_restart_far_apart_are_followed_and_meet_again(void **state)
{
    (void)state;
    for (uint64_t lead = 0; lead < 200; lead += 17) {
        rig_start(BLOCK);
        send(.frame = 1000);
        rig_pass_ms(100);
        assert_out("1000");
        uint64_t left = 0, right = lead;
        for (int step = 0; step < 600; step++) {
            assert_true(step <= 50 || rig_builder.frames.counters.value[RESTARTS] > 0);
            left += offer(.frame = left, LEFT);
            right += offer(.frame = right, RIGHT, .lane = 1);
            rig_pass_ms(10);
            const char *out = rig_collect();
            assert_true(step < 500 || (out[0] && !strchr(out, 'm')));
        }
    }
}

static void test_a_run_id_that_comes_again_after_last_is_a_new_acquisition(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (int i = 0; i < 2; i++) {
        send(.frame = 0);
        send(.frame = 1, .flags = PIXHIST_LAST);
    }
    rig_pass_ms(99);
    send(.frame = 1, .flags = PIXHIST_LAST);
    assert_out("0 1L 0 1L");
    assert_counter(EVENTS_LATE, 8);
    rig_pass_ms(1);
    send(.frame = 1, .flags = PIXHIST_LAST);
    rig_pass_ms(100);
    assert_out("1L");
    assert_counter(RESTARTS, 0);
}

static void test_a_repeat_of_last_that_its_lane_held_back_begins_nothing(void **state)
{
    (void)state;
    rig_start((struct assembly_config){.n_slots = 2});
    send(.frame = 0, .lane = 1);
    assert_out("0");
    for (uint64_t frame = 1; frame <= 2; frame++) {
        send(.frame = frame, LEFT);
        send(.frame = frame, ONE);
    }
    send(.frame = 3, LEFT, .flags = PIXHIST_LAST);
    assert_waits(.frame = 3, ONE, .flags = PIXHIST_LAST);
    rig_pass_ms(100);
    assert_out("1[..m.] 2[..m.]");
    send(.frame = 3, ONE, .flags = PIXHIST_LAST);
    send(.frame = 3, ONE, .flags = PIXHIST_LAST);
    send(.frame = 3, LEFT, .flags = PIXHIST_LAST);
    rig_pass_ms(2000);
    assert_out("3L[..m.]");
    assert_counter(EVENTS_DUPLICATE, 6);
}

static void test_an_accepted_message_shows_that_there_is_no_restart(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t step = 0; step < 10; step++) {
        send(.frame = 1000 + step, OTHERS);
        rig_pass_ms(100);
        send(.frame = step, ONE);
    }
    assert_counter(RESTARTS, 0);
    assert_counter(EVENTS_LATE, 10 * 2);
}

static void test_a_module_that_was_off_for_some_acquisitions_finds_its_place_again(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (int i = 0; i < 12; i++) {
        for (uint16_t frame = 0; frame < 2; frame++) {
            send(.frame = frame, OTHERS, .flags = frame * PIXHIST_LAST);
            if (i == 0 || i > 3) {
                send(.frame = frame, ONE, .flags = frame * PIXHIST_LAST, .lane = 1);
            }
        }
        rig_pass_ms(120);
        assert_string_equal(rig_collect(), i == 0 || i > 8 ? "0 1L" : "0[...m] 1L[...m]");
    }
}

static void test_the_daemon_returns_to_a_majority_that_had_only_paused(void **state)
{
    (void)state;
    for (uint64_t run = 0; run <= 5; run += 5) {
        start_after_frame_zero(BLOCK);
        send(.run = run, .frame = run ? 0 : 50000, ONE);
        rig_pass_ms(999);
        assert_out("");
        rig_pass_ms(1);
        assert_out(run ? "5:0[mmm.]" : "50000[mmm.]");
        send(.frame = 1, OTHERS);
        send(.frame = 1, ONE);
        rig_pass_ms(100);
        assert_out("1");
    }
}

static void test_on_a_lane_of_its_own_it_first_waits_a_second(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, ONE, .lane = 1);
    send(.run = 5, .frame = 1, ONE, .lane = 1);
    for (uint64_t frame = 1; frame <= 20; frame++) {
        assert_counter(EVENTS_DROPPED, 0);
        rig_pass_ms(1000 / 20);
        rig_collect();
        send(.frame = frame, OTHERS);
    }
    assert_counter(EVENTS_DROPPED, 2 * 2);
}

static void test_a_module_that_returns_ahead_waits_for_the_others_without_loss(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 40, ONE, .lane = 1);
    send(.frame = 41, ONE, .lane = 1);
    for (uint64_t frame = 1; frame < 40; frame++) {
        send(.frame = frame, OTHERS);
        rig_pass_ms(50);
        rig_collect();
    }
    send(.frame = 40, OTHERS);
    send(.frame = 41, OTHERS);
    assert_out("40 41");
    assert_counter(EVENTS_DROPPED, 0);
    assert_counter(RESTARTS, 0);
}

static void test_a_module_that_fills_the_ring_from_ahead_makes_nobody_late(void **state)
{
    (void)state;
    for (uint32_t ring = 2; ring <= 16; ring++) {
        for (uint64_t lead = 2; lead < 60; lead++) {
            start_after_frame_zero((struct assembly_config){.n_slots = ring});
            uint64_t others = 1, one = lead;
            while (others < 100) {
                one += offer(.frame = one, ONE, .lane = 1);
                others += offer(.frame = others, OTHERS);
                rig_pass_ms(10);
                rig_collect();
            }
            assert_counter(EVENTS_LATE, 0);
            assert_counter(EVENTS_DROPPED, 0);
        }
    }
}

static void test_a_dead_module_is_awaited_in_the_frame_that_it_has_sent_early(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    for (uint64_t frame = 1; frame <= 16; frame++) {
        send(.frame = frame, OTHERS);
    }
    rig_pass_ms(50);
    send(.frame = 17, ONE, .lane = 1);
    rig_pass_ms(50);
    rig_collect();
    send(.frame = 17, OTHERS);
    assert_out("17");
}

static void test_a_majority_that_is_held_back_leaves_the_rest_late(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    open_frames_set_mask(&rig_builder.frames,
                         (const uint8_t[]){1, 1, 1, 0}); /* So no frame waits for them. */
    for (uint64_t frame = 0; offer(.run = 5, .frame = frame, OTHERS, .lane = 1);) {
        frame++;
    }
    for (uint64_t frame = 1; frame <= 20; frame++) {
        assert_counter(EVENTS_LATE, 0);
        rig_pass_ms(1000 / 20);
        rig_collect();
        send(.frame = frame, ONE);
    }
    send(.frame = 21, ONE);
    assert_counter(EVENTS_LATE, 2);
    assert_counter(EVENTS_DROPPED, 0);
}

static void test_a_module_that_returns_runs_ahead_waits_for_the_runs_between(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.frame = 1, OTHERS, .flags = PIXHIST_LAST);
    rig_pass_ms(RIG_TIMEOUT_MS);
    send(.run = 3, ONE, .flags = PIXHIST_LAST, .lane = 1);
    send(.run = 4, ONE, .flags = PIXHIST_LAST, .lane = 1);
    for (uint64_t run = 1; run <= 4; run++) {
        send(.run = run, OTHERS, .flags = PIXHIST_LAST);
    }
    rig_pass_ms(RIG_TIMEOUT_MS);
    assert_out("1L[...m] 1:0L[...m] 2:0L[...m] 3:0L 4:0L");
}

static void test_a_scan_waits_for_a_dead_module_only_once_a_second(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    for (uint64_t run = 1; run <= DEAD_AFTER_FRAMES + 1; run++) {
        send(.run = run, OTHERS, .flags = PIXHIST_LAST);
        rig_pass_ms(RIG_TIMEOUT_MS);
        rig_collect();
    }
    send(.run = 20, OTHERS, .flags = PIXHIST_LAST);
    assert_out("20:0L[...m]");
    rig_pass_ms(1000);
    send(.run = 21, OTHERS, .flags = PIXHIST_LAST);
    send(.run = 21, ONE, .flags = PIXHIST_LAST);
    assert_out("21:0L");
}

static void test_a_counter_is_unwrapped_by_each_front_ends_own_last_frame(void **state)
{
    (void)state;
    rig_start((struct assembly_config){.n_slots = 16, .counter_mask = 15});
    for (uint64_t frame = 0; frame < 40; frame++) {
        send(.frame = frame % 16, OTHERS);
        rig_pass_ms(100);
        rig_collect();
    }
    for (uint64_t frame = 0; frame <= 40; frame++) {
        send(.frame = frame % 16, ONE, .lane = 1);
    }
    send(.frame = 40 % 16, OTHERS);
    assert_out("40");
    assert_counter(EVENTS_LATE, 40 * RIG_PER_PIXEL);
}

static void test_a_flood_of_strays_costs_only_its_own_pixels(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    for (uint64_t frame = 1; frame < 3 * MAX_ACQUISITIONS; frame++) {
        send(.run = frame, .frame = frame, ONE);
        send(.frame = frame, OTHERS);
        rig_pass_ms(1);
        rig_collect();
    }
    assert_counter(EVENTS_LATE, 0);
    assert_true(rig_builder.frames.backlog.count < 2000);
    assert_int_equal(rig_builder.frames.numbering.current, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_new_run_follows_last_at_once),
        cmocka_unit_test(test_without_last_the_old_run_ends_when_it_has_been_silent),
        cmocka_unit_test(test_a_front_end_that_is_busy_with_the_old_run_is_awaited_in_the_new),
        cmocka_unit_test(test_a_lone_jump_is_followed_if_nothing_else_comes),
        cmocka_unit_test(test_a_jump_of_any_size_leaves_counters_that_json_can_hold),
        cmocka_unit_test(test_a_stray_is_dropped_if_the_stream_goes_on),
        cmocka_unit_test(test_a_jump_is_confirmed_although_the_stream_has_drawn_near),
        cmocka_unit_test(test_strays_do_not_wait_for_a_full_ring),
        cmocka_unit_test(test_half_a_second_of_rising_late_frames_is_a_restart),
        cmocka_unit_test(test_front_ends_that_restart_far_apart_are_followed_and_meet_again),
        cmocka_unit_test(test_a_run_id_that_comes_again_after_last_is_a_new_acquisition),
        cmocka_unit_test(test_a_repeat_of_last_that_its_lane_held_back_begins_nothing),
        cmocka_unit_test(test_an_accepted_message_shows_that_there_is_no_restart),
        cmocka_unit_test(test_a_module_that_was_off_for_some_acquisitions_finds_its_place_again),
        cmocka_unit_test(test_the_daemon_returns_to_a_majority_that_had_only_paused),
        cmocka_unit_test(test_on_a_lane_of_its_own_it_first_waits_a_second),
        cmocka_unit_test(test_a_module_that_returns_ahead_waits_for_the_others_without_loss),
        cmocka_unit_test(test_a_module_that_fills_the_ring_from_ahead_makes_nobody_late),
        cmocka_unit_test(test_a_dead_module_is_awaited_in_the_frame_that_it_has_sent_early),
        cmocka_unit_test(test_a_majority_that_is_held_back_leaves_the_rest_late),
        cmocka_unit_test(test_a_module_that_returns_runs_ahead_waits_for_the_runs_between),
        cmocka_unit_test(test_a_scan_waits_for_a_dead_module_only_once_a_second),
        cmocka_unit_test(test_a_counter_is_unwrapped_by_each_front_ends_own_last_frame),
        cmocka_unit_test(test_a_flood_of_strays_costs_only_its_own_pixels),
    };
    return cmocka_run_group_tests(tests, NULL, rig_stop);
}
