#include "daemon/config/csv.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum {
    NUMBER_BYTES = 64,
};

static bool starts_with(struct span span, const char *prefix)
{
    return span_bytes(span) >= strlen(prefix) && memcmp(span.start, prefix, strlen(prefix)) == 0;
}

static bool at_line_end(const struct csv *csv)
{
    return csv->rest.start == csv->rest.end || *csv->rest.start == '\n' || *csv->rest.start == '\r';
}

static void advance(struct csv *csv)
{
    csv->line += at_line_end(csv) && !starts_with(csv->rest, "\r\n");
    csv->rest.start += csv->rest.start < csv->rest.end;
}

struct csv csv_take_line(struct csv *csv)
{
    struct csv line = *csv;
    while (!at_line_end(csv)) {
        csv->rest.start++;
    }
    line.rest.end = csv->rest.start;
    while (csv->line == line.line) {
        advance(csv);
    }
    return line;
}

struct span csv_trim(struct span span)
{
    if (!span_bytes(span) ||
        (isalnum((unsigned char)*span.start) && isalnum((unsigned char)span.end[-1]))) {
        return span;
    }
    static const char *const PADDING[] = {" ", "\t", "\"", NO_BREAK_SPACE, NULL};
    for (const char *const *pad = PADDING; *pad;) {
        const size_t bytes = strlen(*pad);
        if (starts_with(span, *pad)) {
            span.start += bytes;
            pad = PADDING;
        } else if (span_bytes(span) >= bytes && memcmp(span.end - bytes, *pad, bytes) == 0) {
            span.end -= bytes;
            pad = PADDING;
        } else {
            pad++;
        }
    }
    return span;
}

/* A quote counts only in a field that starts with one, so that 3" in a note is harmless. */
static struct span take_field(struct csv *csv, bool *quoted)
{
    while (starts_with(csv->rest, " ")) {
        csv->rest.start++;
    }
    const char *start = csv->rest.start;
    while (csv->rest.start < csv->rest.end &&
           (*quoted || !(at_line_end(csv) || *csv->rest.start == csv->separator))) {
        *quoted ^= *start == '"' && *csv->rest.start == '"';
        advance(csv);
    }
    return csv_trim((struct span){start, csv->rest.start});
}

static void take_row(struct csv *csv, struct csv_row *row)
{
    for (size_t i = 0; i == 0 || !at_line_end(csv); i++) {
        csv->rest.start += i > 0;
        const struct span field = take_field(csv, &row->quote_left_open);
        if (i < CSV_MAX_FIELDS) {
            row->fields[i] = field;
        }
        row->n_fields = span_bytes(field) ? i + 1 : row->n_fields;
    }
}

/* A cell such as #DIV/0! or #N/A is a fault to report, not the start of a comment. */
static bool at_comment(struct csv csv)
{
    if (*csv.rest.start != '#') {
        return false;
    }
    const struct span cell = take_field(&csv, &(bool){false});
    const unsigned char second = span_bytes(cell) > 2 ? (unsigned char)cell.start[1] : ' ';
    return at_line_end(&csv) || csv.separator == ' ' || memchr(cell.start, ' ', span_bytes(cell)) ||
           !(isupper(second) || second == '#' || second > 127);
}

bool csv_next_row(struct csv *csv, struct csv_row *row)
{
    row->n_fields = 0;
    row->quote_left_open = false;
    while (row->n_fields == 0 && csv->rest.start < csv->rest.end) {
        row->line = csv->line;
        if (!at_comment(*csv)) {
            take_row(csv, row);
        }
        csv_take_line(csv);
    }
    return row->n_fields > 0;
}

struct span csv_field(const struct csv_row *row, size_t index)
{
    static const char NOTHING[] = "";
    return index < row->n_fields && index < CSV_MAX_FIELDS ? row->fields[index]
                                                           : (struct span){NOTHING, NOTHING};
}

/* Copies a number with its minus sign in ASCII, and any space or apostrophe as '\''. */
static bool spell_plainly(char text[NUMBER_BYTES], struct span field)
{
    static const struct {
        const char *written;
        char plain;
    } SIGNS[] = {
        {"\u2212", '-'}, {" ", '\''}, {NO_BREAK_SPACE, '\''}, {"\u202F", '\''}, {"\u2019", '\''}};
    if (span_bytes(field) >= NUMBER_BYTES) {
        return false;
    }
    for (; field.start < field.end; field.start++) {
        *text = *field.start;
        for (size_t i = 0; !isdigit((unsigned char)*text) && i < ARRAY_SIZE(SIGNS); i++) {
            if (starts_with(field, SIGNS[i].written)) {
                *text = SIGNS[i].plain;
                field.start += strlen(SIGNS[i].written) - 1;
                break;
            }
        }
        text++;
    }
    *text = '\0';
    return true;
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* Returns the end of the groups of thousands, such as the point in 1,234,567.8 when `mark` is ','.
 * Returns NULL if the text does not start with such groups. */
static const char *past_thousands(const char *text, char mark)
{
    text += *text == '-' || *text == '+';
    const size_t n_leading = count_digits(text);
    if (n_leading < 1 || n_leading > 3 || *text == '0' || text[n_leading] != mark) {
        return NULL;
    }
    for (text += n_leading; *text == mark; text += 4) {
        if (count_digits(text + 1) != 3) {
            return NULL;
        }
    }
    return *text == 'e' || *text == 'E' ? NULL : text;
}

char csv_decimal_mark(struct span number)
{
    char text[NUMBER_BYTES] = "";
    const char *first = spell_plainly(text, number) ? strpbrk(text, ".,") : NULL;
    if (!first) {
        return 0;
    }
    if (!past_thousands(text, *first)) {
        return *first;
    }
    return !strpbrk(first + 1, ".,") ? 0 : *first == '.' ? ',' : '.';
}

static void drop_thousands(char *text, char mark)
{
    const char *end = past_thousands(text, mark);
    if (end) {
        for (const char *digit = text; digit < end; digit++) {
            *text = *digit;
            text += *digit != mark;
        }
        memmove(text, end, strlen(end) + 1);
    }
}

const char *csv_number(double *out, struct span field, char mark, char separator)
{
    char text[NUMBER_BYTES] = "";
    if (!spell_plainly(text, field)) {
        return "is not a number";
    }
    if (!mark) { /* Spreadsheets turn to semicolons where the comma is the decimal mark. */
        mark = separator == ';' ? ',' : '.';
        if (strchr(text, mark == '.' ? ',' : '.')) {
            return "may be thousands or a fraction; write it with no thousands separator, or with "
                   "a fourth decimal";
        }
    }
    drop_thousands(text, '\'');
    drop_thousands(text, mark == '.' ? ',' : '.');
    if (strchr(text, mark == '.' ? ',' : '.')) {
        return "mixes decimal points and decimal commas with the rest of the file";
    }
    char *end = strchr(text, mark);
    if (end) {
        *end = '.';
    }
    *out = strtod(text, &end);
    return end == text || *end || text[strspn(text, "0123456789+-.eE")] ? "is not a number" : NULL;
}
