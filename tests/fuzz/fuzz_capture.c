/* Capture files: each record that is read lies in the file, on a lane that the file has. */
#include "tests/fuzz/fuzzing.h"
#include "tools/cli/capture_file.h"

static void read_records(struct capture_reader *reader, const uint8_t *data, size_t bytes)
{
    struct capture_record record;
    struct error error;
    for (unsigned i = 0; capture_read_record(reader, &record, &error) > 0; i++) {
        REQUIRE(record.lane < reader->header.n_lanes);
        const bool left_unread = i % 3 == 2;
        if (left_unread) {
            continue;
        }
        if (capture_read_data(reader, &error)) {
            return;
        }
        REQUIRE(record.bytes == 0 || memmem(data, bytes, reader->data, record.bytes));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    FILE *file = fmemopen((void *)data, bytes, "r");
    REQUIRE(file);
    struct capture_reader reader;
    struct error error;
    if (capture_reader_open(&reader, file, &error) == 0) {
        REQUIRE(reader.header.n_lanes >= 1 && reader.header.n_lanes <= CAPTURE_MAX_LANES);
        read_records(&reader, data, bytes);
    }
    capture_reader_close(&reader);
    fclose(file);
    return 0;
}
