/* csv.h - rows and numbers as spreadsheets write them. */
#pragma once
#include <stdbool.h>

#include "daemon/config/text_file.h"

enum {
    CSV_MAX_FIELDS = 64, /* Further ones are counted, but not kept. */
};

struct csv {
    struct span rest;
    char separator;
    unsigned line; /* Of the start of `rest`. */
};

struct csv_row {
    unsigned line;
    struct span fields[CSV_MAX_FIELDS]; /* Without quotes and outer spaces. */
    size_t n_fields;                    /* Up to the last that is not empty. */
    bool quote_left_open;
};

/* Skips empty rows and # comments. False at the end. */
bool csv_next_row(struct csv *csv, struct csv_row *row);

/* Splits off the next line, whatever quotes it has. */
struct csv csv_take_line(struct csv *csv);

struct span csv_trim(struct span span); /* Takes off quotes and outer spaces. */

struct span csv_field(const struct csv_row *row, size_t index); /* Empty past the row's end. */

/* Returns the decimal mark that a number proves its file to use: '.' or ','. Returns 0 if the
 * number proves neither, as with 1234 and 1,234. */
char csv_decimal_mark(struct span number);

/* `mark` is the file's decimal mark, or 0 if it is unknown. Returns NULL, or what is wrong. */
const char *csv_number(double *out, struct span field, char mark, char separator);
