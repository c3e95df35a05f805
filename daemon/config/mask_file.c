#include "daemon/config/mask_file.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/csv.h"
#include "support/numbers.h"

enum {
    MAX_FILE_MIB = 64,
};

/* A line's first cell, and whether more numbers follow it. Words after it are a remark. */
struct entry {
    struct span cell;
    bool has_more;
};

static bool starts_as_number(struct span cell)
{
    return span_bytes(cell) && strchr("0123456789+-", *cell.start);
}

/* Splits at each separator in turn, so that it does not matter which the file uses. */
static bool read_entry(struct entry *entry, struct span line)
{
    *entry = (struct entry){line, false};
    for (const char *separator = "#\t;|,"; *separator; separator++) {
        struct csv csv = {entry->cell, *separator, 1};
        struct csv_row row;
        if (!csv_next_row(&csv, &row)) {
            return false;
        }
        size_t first = 0;
        while (first + 1 < row.n_fields && *separator != '#' &&
               !span_bytes(csv_field(&row, first))) {
            first++;
        }
        entry->cell = csv_field(&row, first);
        entry->has_more |= *separator != '#' && starts_as_number(csv_field(&row, first + 1));
    }
    return span_bytes(entry->cell) > 0;
}

/* Returns NULL, or what is wrong. */
static const char *read_pixel(uint32_t *pixel, struct entry entry, uint32_t n_detector_pixels)
{
    double number;
    if (csv_number(&number, entry.cell, '.', ',') || number != floor(number)) {
        return "is not a pixel number";
    }
    if (entry.has_more || memchr(entry.cell.start, ' ', span_bytes(entry.cell))) {
        return "has several numbers; allowed: one pixel to a line, as row x columns + column, "
               "with no thousands separator";
    }
    if (number < 0 || number >= n_detector_pixels) {
        return "is outside the detector";
    }
    *pixel = (uint32_t)number;
    return NULL;
}

/* As in "3 hot pixels" or "2026-01-31". */
static bool is_title(struct entry entry)
{
    double number;
    return !starts_as_number(entry.cell) || csv_number(&number, entry.cell, '.', ',');
}

int mask_file_parse(uint8_t *listed, struct span text, const char *name, struct pixel_range shard,
                    uint32_t n_detector_pixels, struct error *error)
{
    const int result = text_file_body(&text, name, error);
    if (result) {
        return result;
    }
    bool has_pixels = false;
    struct csv doubt = {0}; /* The last line above the pixels, if it starts like one. */
    for (struct csv rest = {text, ',', 1}; span_bytes(rest.rest);) {
        struct csv line = csv_take_line(&rest);
        struct entry entry;
        if (!read_entry(&entry, line.rest)) {
            continue;
        }
        if (!has_pixels && is_title(entry)) {
            doubt = starts_as_number(entry.cell) ? line : (struct csv){0};
            continue;
        }
        if (doubt.line) {
            break;
        }
        uint32_t pixel;
        const char *fault = read_pixel(&pixel, entry, n_detector_pixels);
        if (fault) {
            return error_set(error, EINVAL, "%s:%u: \"%.*s\" %s", name, line.line,
                             (int)MIN(span_bytes(line.rest), 40), line.rest.start, fault);
        }
        has_pixels = true;
        if (pixel - shard.first < shard.count) {
            listed[pixel - shard.first] = true;
        }
    }
    return !doubt.line ? 0
                       : error_set(error, EINVAL,
                                   "%s:%u: \"%.*s\" is not a pixel number; put # before a title "
                                   "or a remark",
                                   name, doubt.line, (int)MIN(span_bytes(doubt.rest), 40),
                                   doubt.rest.start);
}

int mask_file_load(uint8_t *listed, const char *path, struct pixel_range shard,
                   uint32_t n_detector_pixels, struct error *error)
{
    char *text;
    size_t bytes;
    int result = text_file_read(&text, &bytes, path, MAX_FILE_MIB, error);
    if (result == 0) {
        result = mask_file_parse(listed, (struct span){text, text + bytes}, path, shard,
                                 n_detector_pixels, error);
        free(text);
    }
    return result;
}
