#include "tests/testing.h"

#include <stdalign.h>

#include "daemon/ring.h"

enum {
    SLOT_BYTES = 128,
};

static alignas(BATCH_ALIGN) uint8_t memory[2 * SLOT_BYTES];
static struct ring *ring;

static int stop(void **state)
{
    (void)state;
    ring_destroy(ring);
    return 0;
}

static void start(void)
{
    ring_destroy(ring);
    ring = ring_create(memory, 2, SLOT_BYTES, 1, 3);
    assert_non_null(ring);
}

static void test_each_frame_has_its_own_slot_until_there_is_none(void **state)
{
    (void)state;
    start();
    const uint8_t *first = ring_claim(ring)->batch.data, *second = ring_claim(ring)->batch.data;
    assert_true(first == memory ? second == memory + SLOT_BYTES
                                : first == memory + SLOT_BYTES && second == memory);
    assert_int_equal(ring_n_used_slots(ring), 2);
    assert_null(ring_claim(ring)->batch.data);
}

static void test_frames_are_taken_as_they_finish_and_keep_their_slot_until_released(void **state)
{
    (void)state;
    start();
    for (int round = 0; round < 3; round++) {
        struct frame *first = ring_claim(ring), *second = ring_claim(ring);
        assert_null(ring_take(ring));
        ring_finish(ring, second);
        ring_finish(ring, first);
        assert_ptr_equal(ring_take(ring), second);
        assert_ptr_equal(ring_take(ring), first);
        assert_int_equal(ring_n_free_slots(ring), 0);
        ring_release(ring);
        assert_ptr_equal(ring_oldest_finished(ring), first);
        ring_release(ring);
        assert_true(ring_is_empty(ring));
    }
}

static void test_a_frame_is_not_taken_while_a_lane_writes_to_it(void **state)
{
    (void)state;
    start();
    struct frame *frame = ring_claim(ring);
    frame->n_writers = 2;
    ring_finish(ring, frame);
    ring_finish(ring, ring_claim(ring));
    ring_commit(ring, frame);
    assert_null(ring_take(ring));
    ring_commit(ring, frame);
    assert_ptr_equal(ring_take(ring), frame);
}

static void test_an_abandoned_slot_is_not_reused_while_a_lane_writes_to_it(void **state)
{
    (void)state;
    start();
    struct frame *frame = ring_claim(ring);
    frame->n_writers = 1;
    frame->marks[2] = 7;
    ring_abandon(ring, frame);
    assert_int_equal(ring_n_free_slots(ring), 1);
    assert_int_equal(ring_n_leaving(ring), 1);
    ring_commit(ring, frame);
    assert_int_equal(ring_n_leaving(ring), 0);
    assert_true(ring_is_empty(ring));
    assert_int_equal(ring_claim(ring)->marks[2], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_frame_has_its_own_slot_until_there_is_none),
        cmocka_unit_test(test_frames_are_taken_as_they_finish_and_keep_their_slot_until_released),
        cmocka_unit_test(test_a_frame_is_not_taken_while_a_lane_writes_to_it),
        cmocka_unit_test(test_an_abandoned_slot_is_not_reused_while_a_lane_writes_to_it),
    };
    return cmocka_run_group_tests(tests, NULL, stop);
}
