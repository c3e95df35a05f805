#include "tools/cli/bench/figures.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LABEL_COLUMNS = 42,
};

struct figures figures_open(bool as_text)
{
    return (struct figures){as_text, json_pack("{si s{}}", "version", 1, "figures"), false};
}

void figures_text(const struct figures *figures, const char *format, ...)
{
    if (figures->as_text) {
        va_list arguments;
        va_start(arguments, format);
        vprintf(format, arguments);
        va_end(arguments);
        fflush(stdout);
    }
}

static json_t *figures_of(const struct figures *figures)
{
    return json_object_get(figures->json, "figures");
}

double figures_value(const struct figures *figures, const char *name)
{
    return json_number_value(json_object_get(json_object_get(figures_of(figures), name), "value"));
}

void figures_add(struct figures *figures, struct figure figure)
{
    const double base = figure.base_name ? figures_value(figures, figure.base_name) : 0;
    const int decimals = figure.value >= 100 || !*figure.unit ? 0 : figure.value >= 10 ? 1 : 2;
    json_t *json =
        json_pack("{ss sf ss}", "label", figure.label, "value", figure.value, "unit", figure.unit);
    json_object_set_new(figures_of(figures), figure.name, json);
    figures_text(figures, "  %-*s%9.*f ", LABEL_COLUMNS, figure.label, decimals, figure.value);
    if (base == 0) {
        figures_text(figures, "%s\n", figure.unit);
        return;
    }
    json_object_set_new(json, "base", json_string(figure.base_name));
    json_object_set_new(json, "ratio", json_real(figure.value / base));
    const json_t *base_label =
        json_object_get(json_object_get(figures_of(figures), figure.base_name), "label");
    figures_text(figures, "%-9s%6.2f x %s\n", figure.unit, figure.value / base,
                 json_string_value(base_label));
}

void figures_add_failure(struct figures *figures, const char *name, const char *label,
                         const char *cause)
{
    figures->has_failure = true;
    json_object_set_new(figures_of(figures), name,
                        json_pack("{ss ss}", "label", label, "error", cause));
    figures_text(figures, "  %-*s   FAILED: %s\n", LABEL_COLUMNS, label, cause);
}

void figures_close(struct figures *figures)
{
    json_object_set_new(figures->json, "ok", json_boolean(!figures->has_failure));
    if (!figures->as_text) {
        json_dumpf(figures->json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(figures->json);
}
