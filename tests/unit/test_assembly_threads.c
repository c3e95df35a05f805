/* What the submitting thread is handed. Each call here has something to return, so none waits. */
#include "tests/testing.h"

#include <errno.h>
#include <pixhist/results.h>
#include <stdalign.h>

#include "daemon/assembly/assembly.h"
#include "support/clock.h"

enum {
    N_PIXELS = 3,
    N_SLOTS = 2,
    SLOT_BYTES = 1024,
    WORDS_BYTES = 64, /* Of a message, which has one pixel. */
};

static struct assembly *assembly;
static struct assembled_frame frame;
static struct batch_piece piece;

static void start(size_t piece_bytes)
{
    static alignas(BATCH_ALIGN) uint8_t memory[(N_SLOTS + ASSEMBLY_SPARE_SLOTS) * SLOT_BYTES];
    assembly = assembly_create(&(struct assembly_config){.shard = {0, N_PIXELS},
                                                         .memory = memory,
                                                         .n_slots = N_SLOTS,
                                                         .slot_bytes = SLOT_BYTES,
                                                         .backlog_bytes = SLOT_BYTES,
                                                         .counter_mask = UINT64_MAX,
                                                         .timeout_ns = 60 * NS_PER_S,
                                                         .piece_bytes = piece_bytes});
    assert_non_null(assembly);
}

static int stop(void **state)
{
    (void)state;
    assembly_destroy(assembly);
    return 0;
}

static struct message reserve(uint64_t number, uint32_t pixel, struct ticket *ticket)
{
    static const uint16_t words[WORDS_BYTES / 2];
    const struct pixhist_header header = {.frame = number,
                                          .first_pixel = pixel,
                                          .pixel_count = 1,
                                          .event_count = WORDS_BYTES / 2,
                                          .layout = PIXHIST_BY_PIXEL,
                                          .word_bytes = 2};
    const struct message message = {{header, words, words}, pixhist_message_bytes(&header)};
    assert_int_equal(
        assembly_reserve(assembly, (struct lane_id){0}, &message, 1, clock_now_ns(), ticket), 1);
    return message;
}

static void deliver(uint64_t number, uint32_t pixel)
{
    struct ticket ticket;
    const struct message message = reserve(number, pixel, &ticket);
    assembly_store(assembly, &ticket, &message.events);
    assembly_commit(assembly, &ticket, 1);
}

static int take_at_once(void)
{
    assembly_poke(assembly);
    return assembly_take(assembly, UINT64_MAX, &frame, &piece);
}

static void test_a_piece_is_handed_out_once_it_is_large_enough_and_then_its_frame(void **state)
{
    (void)state;
    start(2 * WORDS_BYTES);
    deliver(0, 0);
    assert_int_equal(take_at_once(), -EINTR);
    deliver(0, 1);
    assert_int_equal(take_at_once(), 0);
    assert_null(frame.batch);
    assert_int_equal(piece.bytes, 2 * WORDS_BYTES);
    assert_int_equal(take_at_once(), -EINTR);
    deliver(0, 2);
    assert_int_equal(take_at_once(), 0);
    assert_int_equal(piece.bytes, 0);
    assert_int_equal(frame.batch->preloaded_bytes, 2 * WORDS_BYTES);
}

static void test_no_piece_is_handed_out_while_compute_has_a_frame(void **state)
{
    (void)state;
    start(WORDS_BYTES);
    for (uint32_t pixel = 0; pixel < N_PIXELS; pixel++) {
        deliver(0, pixel);
    }
    deliver(1, 0);
    assert_int_equal(take_at_once(), 0);
    assert_int_equal(frame.number, 0);
    assert_int_equal(take_at_once(), -EINTR);
    assembly_release(assembly, &(struct counters){0});
    assert_int_equal(take_at_once(), 0);
    assert_int_equal(piece.bytes, WORDS_BYTES);
}

static void test_a_back_end_that_does_not_preload_gets_no_pieces(void **state)
{
    (void)state;
    start(0);
    deliver(0, 0);
    assert_int_equal(take_at_once(), -EINTR);
    assembly_close(assembly);
    assert_int_equal(take_at_once(), 0);
    assert_int_equal(frame.batch->preloaded_bytes, 0);
    assert_int_equal(assembly_take(assembly, UINT64_MAX, &frame, &piece), -ESHUTDOWN);
}

static void test_a_frame_waits_for_a_ticket_and_goes_without_an_aborted_message(void **state)
{
    (void)state;
    start(0);
    struct ticket ticket;
    deliver(0, 0);
    const struct message message = reserve(0, 1, &ticket);
    deliver(0, 2);
    assert_int_equal(take_at_once(), -EINTR);

    assembly_abort(assembly, &ticket, &message.events.header);
    assert_int_equal(take_at_once(), 0);
    assert_memory_equal(frame.flags, ((uint8_t[]){0, PIXHIST_MISSING, 0}), N_PIXELS);
    assert_int_equal(frame.batch->n_segments, 2);
    const struct segment *kept = batch_segments(frame.batch);
    assert_int_equal(1 << kept[0].first_pixel | 1 << kept[1].first_pixel, 5);

    struct assembly_state seen;
    assembly_observe(assembly, &seen);
    assert_int_equal(seen.counters.value[EVENTS_DROPPED], WORDS_BYTES / 2);
    assert_int_equal(counters_unplaced(&seen.counters), frame.batch->n_events);
}

static int n_given_back;

static void give_back(struct loan *loan)
{
    (void)loan;
    n_given_back++;
}

static void test_a_frame_with_a_loan_is_not_preloaded_and_gives_it_back_at_its_release(void **state)
{
    (void)state;
    start(WORDS_BYTES);
    struct ticket ticket;
    struct loan loan = {.give_back = give_back};
    const struct message message = reserve(0, 0, &ticket);
    assert_true(assembly_can_lend(&ticket));
    assembly_lend(&ticket, &message.events, &loan);
    assembly_commit(assembly, &ticket, 1);
    deliver(0, 1);
    assert_int_equal(take_at_once(), -EINTR);

    deliver(0, 2);
    assert_int_equal(take_at_once(), 0);
    assert_int_equal(frame.batch->preloaded_bytes, 0);
    assert_int_equal(n_given_back, 0);
    assembly_release(assembly, &(struct counters){0});
    assert_int_equal(n_given_back, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(
            test_a_piece_is_handed_out_once_it_is_large_enough_and_then_its_frame, stop),
        cmocka_unit_test_teardown(test_no_piece_is_handed_out_while_compute_has_a_frame, stop),
        cmocka_unit_test_teardown(test_a_back_end_that_does_not_preload_gets_no_pieces, stop),
        cmocka_unit_test_teardown(
            test_a_frame_waits_for_a_ticket_and_goes_without_an_aborted_message, stop),
        cmocka_unit_test_teardown(
            test_a_frame_with_a_loan_is_not_preloaded_and_gives_it_back_at_its_release, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
