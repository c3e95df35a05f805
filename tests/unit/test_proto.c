#include "tests/testing.h"

#include <pixhist.h>
#include <string.h>

#include "support/numbers.h"

static const struct pixhist_header HEADER = {
    .run = 0x0807060504030201,
    .frame = 0x11,
    .time_ns = 0x22,
    .first_pixel = 5,
    .pixel_count = 3,
    .event_count = 6,
    .word_bytes = 2,
    .flags = PIXHIST_LAST,
    .part = 0x0403,
};

static uint8_t message[256];

/* Returns the message's size. */
static size_t encode(uint8_t layout)
{
    static const uint32_t TABLES[][6] = {
        [PIXHIST_COUNTED] = {1, 0, 5}, [PIXHIST_LIST] = {7, 4, 5, 8, 7, 6}};
    struct pixhist_header header = HEADER;
    header.layout = layout;
    memset(message, 0, sizeof(message));
    memcpy(pixhist_header_encode(message, &header), TABLES[layout], pixhist_table_bytes(&header));
    return pixhist_message_bytes(&header);
}

static void write_result(struct pixhist_writer *writer)
{
    static const uint16_t COUNTS[] = {1, 2, 3, 4, 5, 0xfffe};
    pixhist_put_topic(writer, "hist/7");
    pixhist_open_map(writer, NULL);
    pixhist_put_uint(writer, "run", UINT64_MAX);
    pixhist_put_array(writer, "counts", &(struct pixhist_array){PIXHIST_U16, 2, {2, 3}, COUNTS});
    pixhist_put_array(writer, "position",
                      &(struct pixhist_array){PIXHIST_F32, 1, {1, 1}, &(float){2.5F}});
    pixhist_open_map(writer, "inner");
    pixhist_put_text(writer, "unit", "keV");
    pixhist_open_list(writer, "list");
    pixhist_put_int(writer, NULL, -3);
    pixhist_put_bool(writer, NULL, true);
    pixhist_put_real(writer, NULL, 0.1);
    pixhist_put_null(writer, NULL);
    pixhist_close(writer);
    pixhist_close(writer);
    pixhist_put_wide_uint(writer, "wide", 1);
    pixhist_close(writer);
}

static size_t encode_result(void)
{
    struct pixhist_writer writer = {.data = message, .capacity = sizeof(message)};
    write_result(&writer);
    return writer.bytes;
}

static void test_the_header_has_each_field_at_its_offset(void **state)
{
    (void)state;
    static const uint8_t EXPECTED[64] = {
        'P',      'X',      'H',      'E',      1, 0, 64, 0,           1,
        2,        3,        4,        5,        6, 7, 8,  [16] = 0x11, [24] = 0x22,
        [32] = 5, [36] = 3, [40] = 6, [44] = 2, 2, 2, 0,  3,           4};
    assert_int_equal(encode(PIXHIST_BY_SHOT), 64 + 12);
    assert_memory_equal(message, EXPECTED, sizeof(EXPECTED));
}

static void test_each_layout_decodes_at_its_exact_length_only(void **state)
{
    (void)state;
    static const size_t TABLE_BYTES[] = {0, 12, 0, 24};
    for (size_t layout = 0; layout < ARRAY_SIZE(TABLE_BYTES); layout++) {
        struct pixhist_events events;
        const size_t bytes = encode(layout);
        for (size_t other = 0; other < sizeof(message); other++) {
            assert_int_equal(pixhist_events_decode(&events, message, other) == NULL,
                             other == bytes);
        }
        assert_null(pixhist_events_decode(&events, message, bytes));
        assert_ptr_equal(events.words, message + 64 + TABLE_BYTES[layout]);
        assert_int_equal(events.header.run, HEADER.run);
        assert_int_equal(events.header.part, HEADER.part);
    }
}

static void test_a_malformed_header_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const struct {
        uint8_t layout, offset, value;
        const char *cause;
    } FAULTS[] = {
        {0, 3, 'R', "magic"},       {0, 4, 2, "version"},   {0, 6, 48, "header_bytes"},
        {0, 6, 72, "header_bytes"}, {0, 44, 4, "layout"},   {0, 45, 3, "word_bytes"},
        {3, 36, 0, "pixel_count"},  {2, 36, 4, "multiple"}, {1, 64, 2, "add up"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(FAULTS); i++) {
        struct pixhist_events events;
        const size_t bytes = encode(FAULTS[i].layout);
        message[FAULTS[i].offset] = FAULTS[i].value;
        const char *cause = pixhist_events_decode(&events, message, bytes);
        assert_true(cause && strstr(cause, FAULTS[i].cause));
    }
}

static void test_events_are_counted_by_pixel_in_each_layout(void **state)
{
    (void)state;
    static const uint32_t OF_PIXELS_6_TO_9[] = {4, 5, 4, 3};
    for (size_t layout = 0; layout < ARRAY_SIZE(OF_PIXELS_6_TO_9); layout++) {
        struct pixhist_events events;
        assert_null(pixhist_events_decode(&events, message, encode(layout)));
        assert_int_equal(pixhist_events_within(&events, 6, 4), OF_PIXELS_6_TO_9[layout]);
        assert_int_equal(pixhist_events_within(&events, 8, UINT32_MAX), 0);
    }
}

static void test_an_array_is_written_as_a_shaped_typed_array(void **state)
{
    (void)state;
    static const uint8_t EXPECTED[] = {0xd8, 40, 0x82, 0x81, 1, 0xd8, 70, 0x44, 4, 3, 2, 1};
    struct pixhist_writer writer = {.data = message, .capacity = sizeof(message)};
    pixhist_put_array(&writer, NULL,
                      &(struct pixhist_array){PIXHIST_U32, 1, {1, 1}, &(uint32_t){0x01020304}});
    assert_int_equal(writer.bytes, sizeof(EXPECTED));
    assert_memory_equal(message, EXPECTED, sizeof(EXPECTED));
}

static void test_a_result_reads_back_as_written(void **state)
{
    (void)state;
    struct pixhist_result result;
    assert_null(pixhist_result_decode(&result, message, encode_result()));
    assert_string_equal(result.topic, "hist/7");
    assert_int_equal(pixhist_get(result.map, "run").uint, UINT64_MAX);
    assert_int_equal(pixhist_get(result.map, "wide").uint, 1);
    assert_int_equal(pixhist_get(result.map, "unit").kind, PIXHIST_ABSENT);
    const struct pixhist_array counts = pixhist_get(result.map, "counts").array;
    assert_true(counts.n_dimensions == 2 && counts.shape[0] == 2 && counts.shape[1] == 3);
    assert_int_equal(pixhist_array_uint(&counts, 5), 0xfffe);
    const struct pixhist_array position = pixhist_get(result.map, "position").array;
    assert_true(pixhist_array_float(&position, 0) == 2.5F);

    const struct pixhist_value inner = pixhist_get(result.map, "inner");
    assert_memory_equal(pixhist_get(inner, "unit").data, "keV", 3);
    struct pixhist_value list = pixhist_get(inner, "list");
    assert_true(pixhist_next(&list).real == -3);
    assert_int_equal(pixhist_next(&list).kind, PIXHIST_BOOL);
    assert_true(pixhist_next(&list).real == 0.1);
    assert_int_equal(pixhist_next(&list).kind, PIXHIST_NULL);
    assert_int_equal(pixhist_next(&list).kind, PIXHIST_ABSENT);
}

static void test_a_result_that_is_cut_short_overlong_or_too_deep_is_refused(void **state)
{
    (void)state;
    struct pixhist_result result;
    const size_t bytes = encode_result();
    for (size_t other = 0; other < sizeof(message); other++) {
        assert_int_equal(pixhist_result_decode(&result, message, other) == NULL, other == bytes);
    }
    memset(message, 0x81, sizeof(message)); /* Lists of one list. */
    message[0] = 0xa1;
    message[1] = message[sizeof(message) - 1] = 0;
    assert_non_null(pixhist_map_decode(&result.map, message, sizeof(message)));
}

static void test_the_writer_measures_and_stays_within_its_capacity(void **state)
{
    (void)state;
    const size_t bytes = encode_result();
    for (size_t capacity = 0; capacity < bytes; capacity++) {
        struct pixhist_writer writer = {.data = memset(message, 0xee, bytes), .capacity = capacity};
        write_result(&writer);
        assert_int_equal(writer.bytes, bytes);
        assert_int_equal(message[capacity], 0xee);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_header_has_each_field_at_its_offset),
        cmocka_unit_test(test_each_layout_decodes_at_its_exact_length_only),
        cmocka_unit_test(test_a_malformed_header_is_refused_with_its_cause),
        cmocka_unit_test(test_events_are_counted_by_pixel_in_each_layout),
        cmocka_unit_test(test_an_array_is_written_as_a_shaped_typed_array),
        cmocka_unit_test(test_a_result_reads_back_as_written),
        cmocka_unit_test(test_a_result_that_is_cut_short_overlong_or_too_deep_is_refused),
        cmocka_unit_test(test_the_writer_measures_and_stays_within_its_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
