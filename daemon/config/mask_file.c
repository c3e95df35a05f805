#include "daemon/config/mask_file.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/csv.h"
#include "support/numbers.h"

enum {
    MAX_FILE_MIB = 64,
};

static const char NOT_A_PIXEL[] =
    "does not start with a pixel number; write that in plain digits, or put # before a remark";

/* Takes the next cell that is not empty, whichever separator the file uses. Empty at the end. */
static struct span take_cell(struct span *line)
{
    struct span cell = {line->start, line->start};
    while (!span_bytes(cell) && span_bytes(*line)) {
        cell.start = cell.end = line->start;
        while (cell.end < line->end && !strchr(",;\t|", *cell.end)) {
            cell.end++;
        }
        line->start = cell.end + (cell.end < line->end);
        cell = csv_trim(cell);
    }
    return cell;
}

static struct span without_comment(struct span line)
{
    const char *mark = memchr(line.start, '#', span_bytes(line));
    return (struct span){line.start, mark ? mark : line.end};
}

static bool starts_as_number(struct span cell)
{
    return span_bytes(cell) && strchr("0123456789+-", *cell.start);
}

static bool has_digit(struct span text)
{
    while (text.start < text.end && !isdigit((unsigned char)*text.start)) {
        text.start++;
    }
    return text.start < text.end;
}

/* Returns NULL, or what is wrong. */
static const char *read_pixel(uint32_t *pixel, struct span line, uint32_t n_detector_pixels)
{
    const struct span cell = take_cell(&line);
    double number;
    /* Told of semicolons, it refuses 2.000, which may be 2 or 2000. */
    if (csv_number(&number, cell, csv_decimal_mark(cell), ';') || number != floor(number)) {
        return NOT_A_PIXEL;
    }
    if (starts_as_number(take_cell(&line)) || memchr(cell.start, ' ', span_bytes(cell))) {
        return "has several numbers; allowed: one pixel to a line, as row x columns + column, "
               "with no thousands separator";
    }
    if (number < 0 || number >= n_detector_pixels) {
        return "is outside the detector";
    }
    *pixel = (uint32_t)number;
    return NULL;
}

static int refuse(const char *name, struct csv line, const char *fault, struct error *error)
{
    return error_set(error, EINVAL, "%s:%u: \"%.*s\" %s", name, line.line,
                     (int)MIN(span_bytes(line.rest), 40), line.rest.start, fault);
}

int mask_file_parse(uint8_t *listed, struct span text, const char *name, struct pixel_range shard,
                    uint32_t n_detector_pixels, struct error *error)
{
    const int result = text_file_body(&text, name, error);
    if (result) {
        return result;
    }
    bool past_titles = false;
    struct csv title = {0};
    for (struct csv rest = {text, ',', 1}; span_bytes(rest.rest);) {
        struct csv line = csv_take_line(&rest);
        line.rest = without_comment(line.rest);
        const struct span first = take_cell(&(struct span){line.rest.start, line.rest.end});
        if (!span_bytes(first)) {
            continue;
        }
        if (!past_titles && !starts_as_number(first)) {
            past_titles = span_bytes(first) == 5 && strncasecmp(first.start, "pixel", 5) == 0;
            title = line;
            continue;
        }
        if (!past_titles && title.line + 1 == line.line && has_digit(title.rest)) {
            break;
        }
        uint32_t pixel;
        const char *fault = read_pixel(&pixel, line.rest, n_detector_pixels);
        if (fault) {
            return refuse(name, line, fault, error);
        }
        past_titles = true;
        if (pixel - shard.first < shard.count) {
            listed[pixel - shard.first] = true;
        }
    }
    /* A line such as "hot,17" may be meant as a pixel, unless an empty one sets it apart from a
     * list that follows. */
    return !past_titles && has_digit(title.rest) ? refuse(name, title, NOT_A_PIXEL, error) : 0;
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
