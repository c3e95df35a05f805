#include "tools/cli/bench/figures.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LABEL_COLUMNS = 42,
};

struct sheet sheet_open(bool as_text)
{
    return (struct sheet){as_text, json_pack("{si s{}}", "version", 1, "figures"), false};
}

void sheet_text(const struct sheet *sheet, const char *format, ...)
{
    if (sheet->as_text) {
        va_list arguments;
        va_start(arguments, format);
        vprintf(format, arguments);
        va_end(arguments);
        fflush(stdout);
    }
}

static json_t *figures_of(const struct sheet *sheet)
{
    return json_object_get(sheet->json, "figures");
}

double sheet_value(const struct sheet *sheet, const char *name)
{
    return json_number_value(json_object_get(json_object_get(figures_of(sheet), name), "value"));
}

void sheet_add(struct sheet *sheet, struct figure figure)
{
    const double base = figure.base_name ? sheet_value(sheet, figure.base_name) : 0;
    const int decimals = figure.value >= 100 ? 0 : figure.value >= 10 ? 1 : 2;
    json_t *json =
        json_pack("{ss sf ss}", "label", figure.label, "value", figure.value, "unit", figure.unit);
    json_object_set_new(figures_of(sheet), figure.name, json);
    sheet_text(sheet, "  %-*s%9.*f ", LABEL_COLUMNS, figure.label, decimals, figure.value);
    if (base == 0) {
        sheet_text(sheet, "%s\n", figure.unit);
        return;
    }
    json_object_set_new(json, "base", json_string(figure.base_name));
    json_object_set_new(json, "ratio", json_real(figure.value / base));
    const json_t *base_label =
        json_object_get(json_object_get(figures_of(sheet), figure.base_name), "label");
    sheet_text(sheet, "%-9s%6.2f x %s\n", figure.unit, figure.value / base,
               json_string_value(base_label));
}

void sheet_add_failure(struct sheet *sheet, const char *name, const char *label, const char *cause)
{
    sheet->has_failure = true;
    json_object_set_new(figures_of(sheet), name,
                        json_pack("{ss ss}", "label", label, "error", cause));
    sheet_text(sheet, "  %-*s   FAILED: %s\n", LABEL_COLUMNS, label, cause);
}

void sheet_close(struct sheet *sheet)
{
    json_object_set_new(sheet->json, "ok", json_boolean(!sheet->has_failure));
    if (!sheet->as_text) {
        json_dumpf(sheet->json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(sheet->json);
}
