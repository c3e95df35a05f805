/* figures.h - the benchmark's figures: printed as they come, or as one JSON object at the end. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

struct sheet {
    bool as_text;
    json_t *json; /* The caller may add members. */
    bool has_failure;
};

struct figure {
    const char *name; /* Its key in the JSON. */
    const char *label;
    double value;
    const char *unit;
    const char *base_name; /* An earlier figure to set it against, or NULL. */
};

struct sheet sheet_open(bool as_text);
void sheet_text(const struct sheet *sheet, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void sheet_add(struct sheet *sheet, struct figure figure);
void sheet_add_failure(struct sheet *sheet, const char *name, const char *label, const char *cause);

double sheet_value(const struct sheet *sheet, const char *name); /* 0 if it was not measured. */
void sheet_close(struct sheet *sheet);
