/* figures.h - prints the benchmark's figures, as text when each is measured or as one JSON object
 * at the end. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

struct figures {
    bool as_text;
    json_t *json; /* The caller may add members. */
    bool has_failure;
};

struct figure {
    const char *name; /* Its key in the JSON. */
    const char *label;
    double value;
    const char *unit;      /* Empty for a count. */
    const char *base_name; /* An earlier figure to compare it with, or NULL. */
};

struct figures figures_open(bool as_text);
void figures_text(const struct figures *figures, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void figures_add(struct figures *figures, struct figure figure);
void figures_add_failure(struct figures *figures, const char *name, const char *label,
                         const char *cause);

/* Returns 0 for a figure that was not measured. */
double figures_value(const struct figures *figures, const char *name);
void figures_close(struct figures *figures);
