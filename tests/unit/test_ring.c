#include "tests/testing.h"

#include <stdalign.h>

#include "daemon/assembly/ring.h"

enum {
    SLOT_BYTES = 512,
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

/* Takes room for BATCH_ALIGN bytes of words. */
static struct batch_place begin_writing(struct frame *frame)
{
    const struct pixhist_header header = {
        .pixel_count = 1, .event_count = 1, .layout = PIXHIST_BY_PIXEL, .word_bytes = 2};
    struct batch_place place;
    assert_true(batch_reserve(&frame->batch, &header, 0, &place));
    frame->n_writers++;
    return place;
}

static void write_whole(struct frame *frame)
{
    const struct batch_place place = begin_writing(frame);
    ring_commit(frame, &place);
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
    const struct batch_place first = begin_writing(frame), second = begin_writing(frame);
    ring_finish(ring, frame);
    ring_finish(ring, ring_claim(ring));
    ring_commit(frame, &first);
    assert_null(ring_take(ring));
    ring_commit(frame, &second);
    assert_ptr_equal(ring_take(ring), frame);
}

static void test_pieces_follow_each_other_and_stop_short_of_any_writer(void **state)
{
    (void)state;
    start();
    struct frame *frame = ring_claim(ring);
    write_whole(frame);
    const struct batch_place slow = begin_writing(frame);
    write_whole(frame);
    assert_int_equal(ring_take_piece(ring, frame).bytes, BATCH_ALIGN);

    const struct batch_place late = begin_writing(frame);
    assert_int_equal(ring_next_piece(ring, frame).bytes, 0);
    ring_commit(frame, &slow);
    const struct batch_piece piece = ring_take_piece(ring, frame);
    assert_ptr_equal(piece.data, frame->batch.data);
    assert_int_equal(piece.offset, BATCH_ALIGN);
    assert_int_equal(piece.bytes, 2 * BATCH_ALIGN);

    ring_commit(frame, &late);
    ring_finish(ring, frame);
    assert_int_equal(ring_take(ring)->batch.preloaded_bytes, 3 * BATCH_ALIGN);
}

static void test_pieces_count_for_nothing_once_another_frame_comes_between(void **state)
{
    (void)state;
    start();
    struct frame *frame = ring_claim(ring), *other = ring_claim(ring);
    write_whole(frame);
    write_whole(other);
    ring_take_piece(ring, frame);
    ring_take_piece(ring, other);
    assert_int_equal(ring_take_piece(ring, frame).offset, 0);

    ring_finish(ring, other);
    assert_int_equal(ring_take(ring)->batch.preloaded_bytes, 0);
    assert_int_equal(ring_take_piece(ring, frame).offset, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_frame_has_its_own_slot_until_there_is_none),
        cmocka_unit_test(test_frames_are_taken_as_they_finish_and_keep_their_slot_until_released),
        cmocka_unit_test(test_a_frame_is_not_taken_while_a_lane_writes_to_it),
        cmocka_unit_test(test_pieces_follow_each_other_and_stop_short_of_any_writer),
        cmocka_unit_test(test_pieces_count_for_nothing_once_another_frame_comes_between),
    };
    return cmocka_run_group_tests(tests, NULL, stop);
}
