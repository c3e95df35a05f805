/* The rules for runs, jumps, strays, restarts and front ends that part ways, at exact times. */
#include "tests/unit/assembly_rig.h"

#include <string.h>

#include "daemon/assembly/breakaway.h"
#include "support/clock.h"

#define ONE .pixels = {3, 1}
#define OTHERS .pixels = {0, 3}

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
    send(.frame = 2);
    assert_out("1L 5:0");
    assert_counter(EVENTS_LATE, 8);
    assert_counter(RESTARTS, 0);
}

static void test_without_last_the_old_run_ends_when_it_has_been_silent(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, LEFT);
    send(.run = 5, RIGHT);
    rig_pass_ms(99);
    send(.frame = 1);
    rig_pass_ms(99);
    assert_out("1");
    rig_pass_ms(1);
    assert_out("5:0");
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
    rig_pass_ms(100);
    assert_out("1");
    assert_counter(EVENTS_DROPPED, 2 * 4);
    assert_true(ring_is_empty(builder_ring(rig_assembly)));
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
            assert_true(step <= 50 || builder_counters(rig_assembly)->value[RESTARTS] > 0);
            left += offer(.frame = left, LEFT) != OFFER_WAIT;
            right += offer(.frame = right, RIGHT, .lane = 1) != OFFER_WAIT;
            rig_pass_ms(10);
            const char *out = rig_collect();
            assert_true(step < 500 || (out[0] && !strchr(out, 'm')));
        }
    }
}

static void test_a_front_end_left_in_an_old_run_does_not_prevent_a_restart(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.flags = PIXHIST_LAST);
    send(.run = 5, .frame = 1000);
    rig_pass_ms(100);
    for (uint64_t frame = 0; frame < 6; frame++) {
        send(.run = 5, .frame = frame, OTHERS);
        send(.frame = frame, ONE);
        rig_pass_ms(100);
    }
    assert_out("0L 5:1000 5:5[...m]");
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

static void test_one_high_chunk_counter_does_not_prevent_a_restart(void **state)
{
    (void)state;
    rig_start((struct assembly_config){.n_slots = 4, .period_ns = 10 * NS_PER_MS});
    send(.flags = PIXHIST_LAST);
    send(.run = 5);
    rig_pass_ms(10);
    send(.frame = 9000, ONE);
    for (uint64_t chunk = 0; chunk < 6; chunk++) {
        send(.frame = chunk, OTHERS);
        rig_pass_ms(100);
    }
    assert_counter(RESTARTS, 1);
}

static void test_a_minority_in_another_run_is_dropped_from_a_shared_lane(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, ONE);
    for (uint64_t frame = 1; frame <= BREAKAWAY_OVERTAKES; frame++) {
        assert_counter(EVENTS_DROPPED, 0);
        send(.run = 5, .frame = frame, ONE);
        send(.frame = frame, OTHERS);
    }
    assert_counter(EVENTS_DROPPED, 5 * 2);
    rig_pass_ms(100);
    assert_out("1[...m] 2[...m] 3[...m] 4[...m]");
    assert_true(ring_is_empty(builder_ring(rig_assembly)));
}

static void test_on_a_lane_of_its_own_it_first_waits_a_second(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    send(.run = 5, ONE, .lane = 1);
    send(.run = 5, .frame = 1, ONE, .lane = 1);
    for (uint64_t frame = 1; frame <= 20; frame++) {
        assert_counter(EVENTS_DROPPED, 0);
        rig_pass_ms(BREAKAWAY_PATIENCE_MS / 20);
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
                one += offer(.frame = one, ONE, .lane = 1) != OFFER_WAIT;
                others += offer(.frame = others, OTHERS) != OFFER_WAIT;
                rig_pass_ms(10);
                rig_collect();
            }
            assert_counter(EVENTS_LATE, 0);
            assert_counter(EVENTS_DROPPED, 0);
        }
    }
}

static void test_a_dead_module_is_awaited_in_the_frame_that_its_lane_waits_with(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    for (uint64_t frame = 1; frame <= 16; frame++) {
        send(.frame = frame, OTHERS);
    }
    assert_waits(.frame = 17, ONE, .lane = 1);
    rig_pass_ms(100);
    rig_collect();
    send(.frame = 17, OTHERS);
    send(.frame = 17, ONE, .lane = 1);
    assert_out("17");
}

static void test_a_majority_that_is_held_back_leaves_the_rest_late(void **state)
{
    (void)state;
    start_after_frame_zero(BLOCK);
    builder_set_mask(rig_assembly, (const uint8_t[]){1, 1, 1, 0}); /* So no frame waits for them. */
    for (uint64_t frame = 0; offer(.run = 5, .frame = frame, OTHERS, .lane = 1) != OFFER_WAIT;) {
        frame++;
    }
    for (uint64_t frame = 1; frame <= 20; frame++) {
        assert_counter(EVENTS_LATE, 0);
        rig_pass_ms(BREAKAWAY_PATIENCE_MS / 20);
        rig_collect();
        send(.frame = frame, ONE);
    }
    send(.frame = 21, ONE);
    assert_counter(EVENTS_LATE, 2);
    assert_counter(EVENTS_DROPPED, 0);
}

static void test_a_run_whose_lane_has_to_wait_is_not_silent(void **state)
{
    (void)state;
    start_after_frame_zero((struct assembly_config){.n_slots = 4});
    for (uint64_t frame = 0; frame < 3; frame++) {
        send(.run = 5, .frame = frame, ONE, .lane = 1);
    }
    send(.frame = 1, OTHERS);
    assert_waits(.frame = 2, OTHERS);
    rig_pass_ms(100);
    assert_out("1[...m]");
    send(.frame = 2, OTHERS);
    assert_counter(EVENTS_LATE, 0);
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
        cmocka_unit_test(test_a_front_end_left_in_an_old_run_does_not_prevent_a_restart),
        cmocka_unit_test(test_an_accepted_message_shows_that_there_is_no_restart),
        cmocka_unit_test(test_one_high_chunk_counter_does_not_prevent_a_restart),
        cmocka_unit_test(test_a_minority_in_another_run_is_dropped_from_a_shared_lane),
        cmocka_unit_test(test_on_a_lane_of_its_own_it_first_waits_a_second),
        cmocka_unit_test(test_a_module_that_returns_ahead_waits_for_the_others_without_loss),
        cmocka_unit_test(test_a_module_that_fills_the_ring_from_ahead_makes_nobody_late),
        cmocka_unit_test(test_a_dead_module_is_awaited_in_the_frame_that_its_lane_waits_with),
        cmocka_unit_test(test_a_majority_that_is_held_back_leaves_the_rest_late),
        cmocka_unit_test(test_a_run_whose_lane_has_to_wait_is_not_silent),
    };
    return cmocka_run_group_tests(tests, NULL, rig_stop);
}
