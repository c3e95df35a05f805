#include "tools/cli/capture_file.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

static const char MAGIC[4] = {'P', 'X', 'H', 'C'};

struct stored_header {
    char magic[4];
    uint16_t version, header_bytes;
    uint64_t start_ns;
    uint32_t n_lanes, zero;
};

/* No kind is 0, so that the zeros which a crash may leave in a file are not taken for records. */
enum record_kind {
    KIND_MESSAGE = 1,
    KIND_PART = 2,
    KIND_END = 3,
};

struct stored_record {
    uint64_t time_ns;
    uint32_t bytes;
    uint16_t lane, kind;
};

static_assert(sizeof(struct stored_header) == 24 && sizeof(struct stored_record) == 16, "padding");

static bool put(FILE *file, const void *data, size_t bytes)
{
    return bytes == 0 || fwrite(data, 1, bytes, file) == bytes;
}

bool capture_write_header(FILE *file, const struct capture_header *header)
{
    struct stored_header stored = {
        .version = htole16(CAPTURE_VERSION),
        .header_bytes = htole16(sizeof(stored)),
        .start_ns = htole64(header->start_ns),
        .n_lanes = htole32(header->n_lanes),
    };
    memcpy(stored.magic, MAGIC, sizeof(MAGIC));
    return put(file, &stored, sizeof(stored));
}

bool capture_write_record(FILE *file, const struct capture_record *record, const void *data)
{
    const struct stored_record stored = {
        .time_ns = htole64(record->time_ns),
        .bytes = htole32(record->bytes),
        .lane = htole16(record->lane),
        .kind = htole16(record->has_more ? KIND_PART : KIND_MESSAGE),
    };
    return put(file, &stored, sizeof(stored)) && put(file, data, record->bytes);
}

bool capture_write_end(FILE *file, uint64_t time_ns)
{
    const struct stored_record stored = {.time_ns = htole64(time_ns), .kind = htole16(KIND_END)};
    return put(file, &stored, sizeof(stored));
}

static int get(struct capture_reader *reader, void *data, size_t bytes, struct error *error)
{
    const size_t n_read = fread(data, 1, bytes, reader->file);
    reader->offset += n_read;
    if (n_read == bytes) {
        return 0;
    }
    if (ferror(reader->file)) {
        return error_set(error, EIO, "cannot read it: %s", strerror(errno));
    }
    return error_set(error, ENODATA, "it is truncated at byte %" PRIu64, reader->offset);
}

int capture_read_data(struct capture_reader *reader, struct error *error)
{
    for (size_t filled = 0; reader->unread_bytes > 0;) {
        if (filled == reader->capacity) {
            const size_t capacity = MAX(2 * filled, BUFSIZ);
            void *data = realloc(reader->data, capacity);
            if (!data) {
                return error_set(error, ENOMEM, "a message in it does not fit in memory");
            }
            reader->data = data;
            reader->capacity = capacity;
        }
        const size_t bytes = MIN(reader->unread_bytes, reader->capacity - filled);
        const int result = get(reader, (char *)reader->data + filled, bytes, error);
        if (result) {
            return result;
        }
        filled += bytes;
        reader->unread_bytes -= bytes;
    }
    return 0;
}

/* A seek past the end of the file would succeed, so the last byte is read. A truncated file is then
 * reported at the right place. */
static int skip_data(struct capture_reader *reader, struct error *error)
{
    const uint32_t bytes = reader->unread_bytes;
    if (bytes > BUFSIZ && fseeko(reader->file, (off_t)bytes - 1, SEEK_CUR) == 0) {
        if (fgetc(reader->file) != EOF) {
            reader->offset += bytes;
            reader->unread_bytes = 0;
            return 0;
        }
        fseeko(reader->file, 1 - (off_t)bytes, SEEK_CUR);
    }
    return capture_read_data(reader, error);
}

int capture_reader_open(struct capture_reader *reader, FILE *file, struct error *error)
{
    *reader = (struct capture_reader){.file = file};
    struct stored_header stored = {0};
    const int result = get(reader, &stored, sizeof(stored), error);
    if (memcmp(stored.magic, MAGIC, MIN(reader->offset, sizeof(MAGIC))) != 0) {
        return error_set(error, EBADMSG, "it is not a file from `pixhist capture`");
    }
    if (result) {
        return result;
    }
    if (le16toh(stored.version) != CAPTURE_VERSION) {
        return error_set(error, ENOTSUP, "it has format version %u, and this pixhist reads only %d",
                         le16toh(stored.version), CAPTURE_VERSION);
    }
    reader->header = (struct capture_header){le64toh(stored.start_ns), le32toh(stored.n_lanes)};
    if (le16toh(stored.header_bytes) < sizeof(stored) || reader->header.n_lanes == 0 ||
        reader->header.n_lanes > CAPTURE_MAX_LANES) {
        return error_set(error, EBADMSG, "its header is damaged");
    }
    reader->unread_bytes = le16toh(stored.header_bytes) - sizeof(stored);
    return 0;
}

int capture_read_record(struct capture_reader *reader, struct capture_record *record,
                        struct error *error)
{
    struct stored_record stored;
    int result = skip_data(reader, error);
    if (result || (result = get(reader, &stored, sizeof(stored), error))) {
        return result;
    }
    const uint16_t kind = le16toh(stored.kind);
    *record = (struct capture_record){
        .time_ns = le64toh(stored.time_ns),
        .bytes = le32toh(stored.bytes),
        .lane = le16toh(stored.lane),
        .has_more = kind == KIND_PART,
    };
    if (kind < KIND_MESSAGE || kind > KIND_END || record->lane >= reader->header.n_lanes ||
        (kind == KIND_END && record->bytes > 0)) {
        return error_set(error, EBADMSG, "it is damaged at byte %" PRIu64,
                         reader->offset - sizeof(stored));
    }
    if (kind == KIND_END && fgetc(reader->file) != EOF) {
        return error_set(error, EBADMSG, "something follows its end at byte %" PRIu64,
                         reader->offset);
    }
    reader->unread_bytes = record->bytes;
    return kind != KIND_END;
}

void capture_reader_close(struct capture_reader *reader)
{
    free(reader->data);
    *reader = (struct capture_reader){0};
}
