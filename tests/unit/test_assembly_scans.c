/* Scans of many short runs in which a module drops out, reconnects or loses a frame. */
#include "tests/unit/assembly_rig.h"

#include <string.h>

static const struct assembly_config BLOCK = {.n_slots = 16};

/* Frame `index` of a scan in runs of `length` frames, whose ids come again after `n_ids`. */
#define SCAN(index, length, n_ids)                                                                 \
    .run = (index) / (length) % (n_ids), .frame = (index) % (length),                              \
    .flags = (index) % (length) + 1 == (length) ? PIXHIST_LAST : 0

static void test_a_module_that_leads_out_of_an_outage_does_not_make_the_others_late(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(SCAN(0, 1, 99));
    send(SCAN(1, 1, 99), OTHERS);
    send(SCAN(1, 1, 99), ONE, .lane = 1);
    send(SCAN(4, 1, 99), ONE, .lane = 1);
    rig_pass_ms(2 * RIG_TIMEOUT_MS);
    for (uint64_t i = 2; i <= 4; i++) {
        send(SCAN(i, 1, 99), OTHERS);
    }
    rig_pass_ms(RIG_TIMEOUT_MS);
    assert_out("0L 1:0L 2:0L[...m] 3:0L[...m] 4:0L");
}

static void test_an_old_connection_and_a_new_one_may_be_read_in_turn(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(SCAN(0, 2, 99));
    for (uint64_t i = 1; i < 12; i++) {
        send(SCAN(i, 2, 99), OTHERS);
    }
    rig_pass_ms(1000);
    rig_collect();
    for (uint64_t i = 1; i <= 6; i++) {
        send(SCAN(11 + i, 2, 99), ONE, .lane = 1);
        send(SCAN(11 + i, 2, 99), OTHERS);
        send(SCAN(i, 2, 99), ONE, .lane = 1);
    }
    rig_pass_ms(2000);
    assert_out("6:0 6:1L 7:0 7:1L 8:0 8:1L");
    assert_counter(EVENTS_LATE, 6 * RIG_PER_PIXEL);
}

static void test_runs_from_two_connections_wait_in_the_order_of_their_ids(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t i = 0; i < 12; i++) {
        send(SCAN(i, 2, 99), ONE, .lane = 1);
        send(SCAN(100 + i, 2, 99), ONE, .lane = 1);
    }
    const struct numbering *numbering = &rig_builder.frames.numbering;
    assert_int_equal(numbering->newest, 12);
    for (uint64_t serial = 1; serial <= 12; serial++) {
        assert_int_equal(numbering_get(numbering, serial)->run, serial - 1 + (serial > 6) * 44);
    }
}

static void test_an_old_connection_that_trickles_on_after_the_scan_stays_late(void **state)
{
    (void)state;
    rig_start(BLOCK);
    send(SCAN(0, 10, 99));
    for (uint64_t i = 1; i <= 10; i++) {
        send(SCAN(i, 10, 99), OTHERS);
    }
    send(SCAN(10, 10, 99), ONE, .lane = 1);
    send(SCAN(1, 10, 99), ONE, .lane = 1);
    rig_pass_ms(2000);
    rig_collect();
    send(SCAN(11, 10, 99));
    for (uint64_t i = 2; i < 10; i++) {
        send(SCAN(i, 10, 99), ONE, .lane = 1);
        rig_pass_ms(400);
    }
    assert_out("1:1");
    assert_counter(RESTARTS, 0);
}

static void test_where_ids_cycle_an_outage_costs_half_a_second_more(void **state)
{
    (void)state;
    for (uint64_t back = 110; back < 140; back++) {
        for (int leads = 0; leads < 2; leads++) {
            rig_start(BLOCK);
            uint64_t n_out = 0;
            for (uint64_t i = 0; i < 200; i++) {
                for (int turn = 0; turn < 2; turn++) {
                    if (turn == leads) {
                        send(SCAN(i, 1, 8), OTHERS);
                    } else if (i < 100 || i >= back) {
                        send(SCAN(i, 1, 8), ONE, .lane = 1);
                    }
                }
                rig_pass_ms(50);
                const char *out = rig_collect();
                assert_true(i < back + 500 / 50 + 3 || (out[0] && !strchr(out, 'm')));
                for (; (out = strchr(out, 'L')); out++) {
                    n_out++;
                }
            }
            assert_int_equal(n_out, 200);
            assert_true(builder_is_idle(&rig_builder));
        }
    }
}

static void test_a_module_that_is_late_in_a_slow_scan_has_not_restarted(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t i = 0; i < 20; i++) {
        if (i < 2 || i >= 13) {
            send(SCAN(i, 5, 1), ONE, .lane = 1);
        }
        send(SCAN(i, 5, 1), OTHERS);
        rig_pass_ms(700);
        assert_true(!strchr(rig_collect(), ' '));
    }
    assert_counter(RESTARTS, 0);
    assert_true(builder_is_idle(&rig_builder));
}

/* Three runs with one id, of which ONE loses a frame. */
static void send_with_loss(uint64_t length, uint64_t lost, bool has_times)
{
    rig_start(BLOCK);
    for (uint64_t i = 0; i < 3 * length; i++) {
        send(SCAN(i, length, 1), .time_ns = has_times * (1 + i), OTHERS);
        if (i != lost) {
            send(SCAN(i, length, 1), .time_ns = has_times * (1 + i), ONE, .lane = 1);
        }
    }
    rig_pass_ms(RIG_TIMEOUT_MS);
}

static void test_with_one_id_a_module_that_loses_last_or_a_first_frame_keeps_its_place(void **state)
{
    (void)state;
    for (int has_times = 0; has_times < 2; has_times++) {
        send_with_loss(3, 2, has_times);
        assert_out("0 1 2L[...m] 0 1 2L 0 1 2L");
        send_with_loss(3, 5, has_times);
        assert_out("0 1 2L 0 1 2L[...m] 0 1 2L");
        send_with_loss(3, 6, has_times);
        assert_out("0 1 2L 0 1 2L 0[...m] 1 2L");
    }
    send_with_loss(2, 1, true);
    assert_out("0 1L[...m] 0 1L 0 1L");
    send_with_loss(2, 2, true);
    assert_out("0 1L 0[...m] 1L 0 1L");
}

static void test_a_stray_before_the_ids_first_come_again_costs_half_a_second(void **state)
{
    (void)state;
    rig_start(BLOCK);
    for (uint64_t i = 0; i < 200; i++) {
        send(SCAN(i, 4, 3));
        if (i == 1) {
            send(.run = 77);
        }
        rig_pass_ms(10);
        const char *out = rig_collect();
        assert_true(i < 12 + 500 / 10 + 20 || out[0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_module_that_leads_out_of_an_outage_does_not_make_the_others_late),
        cmocka_unit_test(test_an_old_connection_and_a_new_one_may_be_read_in_turn),
        cmocka_unit_test(test_runs_from_two_connections_wait_in_the_order_of_their_ids),
        cmocka_unit_test(test_an_old_connection_that_trickles_on_after_the_scan_stays_late),
        cmocka_unit_test(test_where_ids_cycle_an_outage_costs_half_a_second_more),
        cmocka_unit_test(test_a_module_that_is_late_in_a_slow_scan_has_not_restarted),
        cmocka_unit_test(
            test_with_one_id_a_module_that_loses_last_or_a_first_frame_keeps_its_place),
        cmocka_unit_test(test_a_stray_before_the_ids_first_come_again_costs_half_a_second),
    };
    return cmocka_run_group_tests(tests, NULL, rig_stop);
}
