/* The rules for the frames of one run, at exact times. */
#include "tests/unit/assembly_rig.h"

#include "support/clock.h"

static const struct assembly_config BLOCK = {.n_slots = 4};
static const struct assembly_config DROP = {.n_slots = 4, .drop = true};
static const struct assembly_config CLOCK = {.n_slots = 4, .period_ns = 10 * NS_PER_MS};

static void test_a_frame_goes_out_once_it_and_all_earlier_ones_are_ready(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 1);
    send(LEFT);
    send(RIGHT, .flags = PIXHIST_MORE);
    assert_out("");
    send(RIGHT, .part = 1);
    assert_out("0 1");
    assert_int_equal(open_frames_deadline_ns(&rig_builder.frames), UINT64_MAX);
}

static void test_only_its_own_or_an_earlier_frames_message_holds_off_the_timeout(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 1, LEFT);
    rig_pass_ms(60);
    send(.frame = 0, LEFT);
    rig_pass_ms(60);
    send(.frame = 2, LEFT);
    rig_pass_ms(39);
    assert_out("");
    rig_pass_ms(1);
    assert_out("0[..mm] 1[..mm]");
    rig_pass_ms(60);
    assert_out("2[..mm]");
}

static void test_a_first_frame_but_zero_waits_for_earlier_ones(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 8);
    rig_pass_ms(99);
    send(.frame = 7);
    assert_out("");
    rig_pass_ms(100);
    assert_out("7 8");
    assert_counter(FRAMES_SKIPPED, 0);
}

static void test_a_frame_without_a_message_is_skipped_and_then_late(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 0);
    send(.frame = 3);
    rig_pass_ms(100);
    send(.frame = 2);
    send(.frame = 3, LEFT);
    assert_out("0 3");
    assert_counter(FRAMES_SKIPPED, 2);
    assert_counter(EVENTS_LATE, 8 + 4);
}

static void test_a_part_below_the_next_is_a_duplicate_and_a_gap_is_flagged(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(LEFT, .part = 1);
    send(LEFT, .part = 0, .flags = PIXHIST_MORE);
    send(LEFT, .part = 1);
    send(RIGHT);
    assert_out("0[mm..]");
    assert_counter(EVENTS_DUPLICATE, 2 * 4);
}

static void test_a_frames_time_is_the_smallest_that_is_not_zero(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.pixels = {0, 1}, .time_ns = 9);
    send(.pixels = {1, 1}, .time_ns = 5);
    send(RIGHT, .time_ns = 0);
    assert_int_equal(ring_take(rig_builder.frames.ring)->time_ns, 5);
}

static void test_a_module_is_not_awaited_after_ten_frames_until_it_sends(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 0; frame < 10; frame++) {
        send(.frame = frame, LEFT);
        assert_out("");
        rig_pass_ms(100);
        assert_string_not_equal(rig_collect(), "");
    }
    send(.frame = 10, LEFT);
    assert_out("10[..mm]");
    send(.frame = 10, RIGHT);
    send(.frame = 11, LEFT);
    assert_out("");
}

static void test_masked_pixels_are_not_awaited(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(LEFT);
    open_frames_set_mask(&rig_builder.frames, (const uint8_t[]){0, 0, 1, 1});
    assert_out("0[..mm]"); /* The mask's own flag is put on later. */
    open_frames_set_mask(&rig_builder.frames, (const uint8_t[RIG_PIXELS]){0});
    send(.frame = 1, LEFT);
    assert_out("");
}

static void test_foreign_comes_before_every_other_reason(void **state)
{
    (void)state;
    rig_start((struct assembly_config){.n_slots = 4, .shard = {1, 2}});
    send(.pixels = {3, 1});
    assert_counter(EVENTS_FOREIGN, 2);
    send(.frame = 0);
    send(.frame = 0);
    assert_out("0");
    assert_counter(EVENTS_FOREIGN, 2 + 4);
    assert_counter(EVENTS_LATE, 4);
}

static void test_a_message_that_does_not_fit_is_dropped_and_flagged(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint32_t pixel = 0; pixel < RIG_PIXELS; pixel++) {
        send(.pixels = {pixel, 1});
    }
    assert_out("0[...m]");
    assert_counter(EVENTS_DROPPED, 2);
}

static void test_block_waits_beyond_the_ring_and_counts_nothing_meanwhile(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 0; frame < 4; frame++) {
        send(.frame = frame, LEFT);
    }
    assert_waits(.frame = 4, LEFT);
    assert_counter(EVENTS_RECEIVED, 4 * 4);
    const uint64_t progress = rig_builder.frames.progress;
    send(.frame = 0, RIGHT, .lane = 1);
    assert_true(rig_builder.frames.progress > progress);
    send(.frame = 4, LEFT);
}

static void test_timeouts_pause_while_finished_frames_fill_the_slots(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 0; frame < 4; frame++) {
        send(.frame = frame);
    }
    send(.frame = 4, LEFT);
    rig_pass_ms(30);
    assert_waits(.frame = 5, LEFT);
    rig_pass_ms(5000);
    assert_out("0 1 2 3");
    send(.frame = 5, LEFT);
    rig_pass_ms(69);
    assert_out("");
    rig_pass_ms(1);
    assert_out("4[..mm]");
}

static void test_time_in_which_the_daemon_does_not_run_is_nobodys_silence(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(LEFT);
    rig_pause_ms(300);
    rig_pass_ms(30);
    send(RIGHT, .lane = 1);
    assert_out("0");
}

static void test_a_gap_is_given_up_once_everyone_is_a_ring_past_it(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 1; frame <= 4; frame++) {
        send(.frame = frame);
    }
    assert_out("");
    send(.frame = 5);
    assert_out("1 2 3 4 5");
}

static void test_a_shared_lane_reads_on_while_the_lead_fits_the_backlog(void **state)
{
    (void)state;
    const size_t message_bytes = sizeof(struct held) + PIXHIST_HEADER_BYTES + 2 * RIG_PER_PIXEL * 2;
    rig_start((struct assembly_config){.n_slots = 4, .backlog_bytes = 3 * message_bytes});
    send(LEFT);
    send(RIGHT);
    assert_out("0");
    for (uint64_t frame = 1; frame <= 4 + 3; frame++) {
        send(.frame = frame, LEFT);
    }
    assert_waits(.frame = 8, LEFT);
    for (uint64_t frame = 1; frame <= 4; frame++) {
        send(.frame = frame, RIGHT, .lane = 1);
    }
    assert_out("1 2 3 4");
    send(.frame = 8, LEFT);
}

static void test_a_message_for_many_pixels_is_one_front_end(void **state)
{
    (void)state;
    rig_start(BLOCK);
    const struct front_end *first = rig_builder.frames.front_ends.all.begin;
    send(LEFT);
    assert_int_equal(first->count, 2);
    send(.pixels = {1, 3});
    assert_int_equal(first->count, 1);
    assert_out("0");
    send(.frame = 1);
    assert_int_equal(first->count, RIG_PIXELS);
    assert_out("1");
}

static void test_parts_may_come_in_any_order_of_frames_within_the_ring(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t frame = 0; frame < 4; frame++) {
        send(.frame = frame, .flags = PIXHIST_MORE);
    }
    for (uint64_t frame = 4; frame-- > 0;) {
        send(.frame = frame, .part = 1);
    }
    assert_out("0 1 2 3");
}

static void test_drop_lets_the_oldest_frame_out_early(void **state)
{
    (void)state;
    rig_start(DROP);
    for (uint64_t frame = 0; frame < 5; frame++) {
        send(.frame = frame, LEFT);
    }
    assert_out("0[..mm]");
    assert_counter(FRAMES_DROPPED, 0);
}

static void test_drop_discards_new_frames_while_compute_is_behind(void **state)
{
    (void)state;
    rig_start(DROP);
    for (uint64_t frame = 0; frame < 7; frame++) {
        send(.frame = frame);
    }
    assert_out("0 1 2 3 4");
    send(.frame = 7);
    assert_out("7");
    assert_counter(FRAMES_DROPPED, 2);
    assert_counter(EVENTS_DROPPED, 2 * 8);
    assert_counter(FRAMES_SKIPPED, 0);
}

static void test_drop_gives_compute_time_for_the_frames_behind_a_lost_message(void **state)
{
    (void)state;
    rig_start(DROP);
    send(LEFT);
    for (uint64_t frame = 1; frame < 5; frame++) {
        rig_pass_ms(1);
        send(.frame = frame);
    }
    rig_pass_ms(3);
    assert_waits(.frame = 5);
    assert_counter(FRAMES_DROPPED, 0);
    rig_pass_ms(1);
    send(.frame = 5);
    assert_counter(FRAMES_DROPPED, 1);
    assert_out("0[..mm] 1 2 3 4");
}

static void test_a_flush_lets_everything_out(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(.frame = 2, LEFT);
    send(.run = 5);
    open_frames_flush(&rig_builder.frames);
    assert_out("2[..mm] 5:0");
    assert_true(builder_is_idle(&rig_builder));
}

static void test_the_clock_cuts_frames_and_leaves_out_empty_ones(void **state)
{
    (void)state;
    rig_start(CLOCK);
    send(.frame = 70, LEFT);
    rig_pass_ms(9);
    send(.frame = 71, LEFT);
    assert_out("");
    rig_pass_ms(1);
    assert_out("0[..nn]");
    rig_pass_ms(25);
    send(.frame = 3, RIGHT);
    rig_pass_ms(5);
    assert_out("3[nn..]");
    assert_counter(FRAMES_SKIPPED, 0);
}

static void test_a_repeated_chunk_is_a_duplicate_and_another_break_is_flagged(void **state)
{
    (void)state;
    rig_start(CLOCK);
    send(.frame = 4);
    rig_pass_ms(10);
    send(.frame = 4, LEFT);
    send(.frame = 5, LEFT);
    send(.frame = 6, RIGHT);
    rig_pass_ms(10);
    assert_out("0 1[..mm]");
    assert_counter(EVENTS_DUPLICATE, 4);
}

static void test_a_full_slot_closes_a_clock_frame_early(void **state)
{
    (void)state;
    rig_start(CLOCK);
    for (uint64_t chunk = 0; chunk < 4; chunk++) {
        send(.frame = chunk);
    }
    assert_out("0");
    rig_pass_ms(10);
    assert_out("1");
    assert_counter(EVENTS_DROPPED, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frame_goes_out_once_it_and_all_earlier_ones_are_ready),
        cmocka_unit_test(test_only_its_own_or_an_earlier_frames_message_holds_off_the_timeout),
        cmocka_unit_test(test_a_first_frame_but_zero_waits_for_earlier_ones),
        cmocka_unit_test(test_a_frame_without_a_message_is_skipped_and_then_late),
        cmocka_unit_test(test_a_part_below_the_next_is_a_duplicate_and_a_gap_is_flagged),
        cmocka_unit_test(test_a_frames_time_is_the_smallest_that_is_not_zero),
        cmocka_unit_test(test_a_module_is_not_awaited_after_ten_frames_until_it_sends),
        cmocka_unit_test(test_masked_pixels_are_not_awaited),
        cmocka_unit_test(test_foreign_comes_before_every_other_reason),
        cmocka_unit_test(test_a_message_that_does_not_fit_is_dropped_and_flagged),
        cmocka_unit_test(test_block_waits_beyond_the_ring_and_counts_nothing_meanwhile),
        cmocka_unit_test(test_timeouts_pause_while_finished_frames_fill_the_slots),
        cmocka_unit_test(test_time_in_which_the_daemon_does_not_run_is_nobodys_silence),
        cmocka_unit_test(test_a_gap_is_given_up_once_everyone_is_a_ring_past_it),
        cmocka_unit_test(test_a_shared_lane_reads_on_while_the_lead_fits_the_backlog),
        cmocka_unit_test(test_a_message_for_many_pixels_is_one_front_end),
        cmocka_unit_test(test_parts_may_come_in_any_order_of_frames_within_the_ring),
        cmocka_unit_test(test_drop_lets_the_oldest_frame_out_early),
        cmocka_unit_test(test_drop_discards_new_frames_while_compute_is_behind),
        cmocka_unit_test(test_drop_gives_compute_time_for_the_frames_behind_a_lost_message),
        cmocka_unit_test(test_a_flush_lets_everything_out),
        cmocka_unit_test(test_the_clock_cuts_frames_and_leaves_out_empty_ones),
        cmocka_unit_test(test_a_repeated_chunk_is_a_duplicate_and_another_break_is_flagged),
        cmocka_unit_test(test_a_full_slot_closes_a_clock_frame_early),
    };
    return cmocka_run_group_tests(tests, NULL, rig_stop);
}
