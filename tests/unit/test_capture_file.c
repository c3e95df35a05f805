#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"
#include "support/random.h"
#include "tests/testing.h"
#include "tools/cli/capture_file.h"

enum {
    HEADER_BYTES = 24,
    RECORD_BYTES = 16,
    LARGEST = 2 * BUFSIZ + 100,
};

static const struct capture_record RECORDS[] = {
    {5, 70, 0, false}, {6, 0, 2, true}, {6, 3, 2, false}, {9, LARGEST, 1, false}, {11, 1, 0, false},
};

struct sample {
    char *file;
    size_t bytes;
    uint8_t payload[LARGEST];
};

static int make_sample(void **state)
{
    struct sample *sample = *state = calloc(1, sizeof(*sample));
    struct random random = {1};
    for (size_t i = 0; i < LARGEST; i++) {
        sample->payload[i] = (uint8_t)random_next(&random);
    }
    FILE *file = open_memstream(&sample->file, &sample->bytes);
    assert_true(capture_write_header(file, &(struct capture_header){1234, 3}));
    for (size_t i = 0; i < ARRAY_SIZE(RECORDS); i++) {
        assert_true(capture_write_record(file, &RECORDS[i], sample->payload));
    }
    assert_true(capture_write_end(file, 12));
    return fclose(file);
}

static int free_sample(void **state)
{
    struct sample *sample = *state;
    free(sample->file);
    free(sample);
    return 0;
}

/* Reads the first `bytes`, checks each record, and returns how the reading ended. */
static int read_sample(const struct sample *sample, size_t bytes, size_t *n_records)
{
    FILE *file = fmemopen(sample->file, bytes, "r");
    struct capture_reader reader;
    struct capture_record record;
    struct error error;
    int result = capture_reader_open(&reader, file, &error);
    for (*n_records = 0; !result && (result = capture_read_record(&reader, &record, &error)) > 0 &&
                         (result = capture_read_data(&reader, &error)) == 0;) {
        const struct capture_record *expected = &RECORDS[(*n_records)++];
        assert_int_equal(record.time_ns, expected->time_ns);
        assert_int_equal(record.lane, expected->lane);
        assert_int_equal(record.has_more, expected->has_more);
        assert_int_equal(record.bytes, expected->bytes);
        assert_memory_equal(reader.data, sample->payload, record.bytes);
    }
    assert_true(reader.capacity <= 2 * MAX(bytes, BUFSIZ));
    capture_reader_close(&reader);
    fclose(file);
    return result;
}

static void test_records_come_back_as_written(void **state)
{
    const struct sample *sample = *state;
    size_t n_records;
    assert_int_equal(read_sample(sample, sample->bytes, &n_records), 0);
    assert_int_equal(n_records, ARRAY_SIZE(RECORDS));
}

static void test_a_cut_at_any_byte_gives_the_whole_records_before_it(void **state)
{
    const struct sample *sample = *state;
    size_t n_whole = 0, next_end = HEADER_BYTES + RECORD_BYTES + RECORDS[0].bytes;
    for (size_t cut = 1; cut < sample->bytes; cut++) {
        if (cut == next_end && ++n_whole < ARRAY_SIZE(RECORDS)) {
            next_end += RECORD_BYTES + RECORDS[n_whole].bytes;
        }
        size_t n_records;
        assert_int_equal(read_sample(sample, cut, &n_records), -ENODATA);
        assert_int_equal(n_records, n_whole);
    }
}

static void test_passing_over_data_finds_the_same_end(void **state)
{
    const struct sample *sample = *state;
    const size_t cuts[] = {sample->bytes, sample->bytes - 1, LARGEST};
    for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
        FILE *file = tmpfile();
        assert_int_equal(fwrite(sample->file, 1, cuts[i], file), cuts[i]);
        rewind(file);
        struct capture_reader reader;
        struct capture_record record;
        struct error error;
        int result = capture_reader_open(&reader, file, &error);
        assert_int_equal(result, 0);
        while ((result = capture_read_record(&reader, &record, &error)) > 0) {
        }
        assert_int_equal(result, cuts[i] == sample->bytes ? 0 : -ENODATA);
        assert_int_equal(reader.offset, cuts[i]);
        capture_reader_close(&reader);
        fclose(file);
    }
}

static void test_damage_is_named(void **state)
{
    const struct sample *sample = *state;
    const struct {
        size_t offset;
        char value;
        int result;
    } cases[] = {
        {0, 'Q', -EBADMSG},                 /* The magic. */
        {4, 2, -ENOTSUP},                   /* The version. */
        {6, 8, -EBADMSG},                   /* header_bytes. */
        {16, 0, -EBADMSG},                  /* No lanes. */
        {18, 1, -EBADMSG},                  /* Too many lanes. */
        {HEADER_BYTES + 11, 127, -ENODATA}, /* A length of 2 GB, which must cost no memory. */
        {HEADER_BYTES + 12, 3, -EBADMSG},   /* A lane past the last. */
        {HEADER_BYTES + 14, 0, -EBADMSG},   /* No kind of record. */
        {HEADER_BYTES + 14, 3, -EBADMSG},   /* An end too soon. */
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const char original = sample->file[cases[i].offset];
        sample->file[cases[i].offset] = cases[i].value;
        size_t n_records;
        assert_int_equal(read_sample(sample, sample->bytes, &n_records), cases[i].result);
        assert_int_equal(n_records, 0);
        sample->file[cases[i].offset] = original;
    }
}

static void test_bytes_after_the_end_are_reported(void **state)
{
    const struct sample *sample = *state;
    size_t n_records; /* A memory stream leaves a zero byte after its contents. */
    assert_int_equal(read_sample(sample, sample->bytes + 1, &n_records), -EBADMSG);
    assert_int_equal(n_records, ARRAY_SIZE(RECORDS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_records_come_back_as_written),
        cmocka_unit_test(test_a_cut_at_any_byte_gives_the_whole_records_before_it),
        cmocka_unit_test(test_passing_over_data_finds_the_same_end),
        cmocka_unit_test(test_damage_is_named),
        cmocka_unit_test(test_bytes_after_the_end_are_reported),
    };
    return cmocka_run_group_tests(tests, make_sample, free_sample);
}
