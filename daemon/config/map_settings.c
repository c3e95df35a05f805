#include "daemon/config/map_settings.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/config/sources.h"
#include "support/numbers.h"

static char *trimmed(char *text)
{
    text += strspn(text, " ");
    for (size_t length = strlen(text); length && text[length - 1] == ' '; length--) {
        text[length - 1] = '\0';
    }
    return text;
}

/* An end that is left out is open. */
static bool read_end(float *end, const char *text, float open)
{
    char *rest;
    const double number = strtod(text, &rest);
    *end = *text ? (float)number : open;
    return !*rest && !isnan(number);
}

/* Returns NULL, or what is wrong. */
static const char *read_window(struct map_window *window, char *name, const char *text)
{
    char copy[MAX_WINDOW_BYTES + 1];
    snprintf(copy, sizeof(copy), "%s", text);
    char *colon = strrchr(copy, ':');
    char *range = trimmed(colon ? colon + 1 : copy);
    if (colon) {
        *colon = '\0';
    }
    snprintf(name, MAX_WINDOW_BYTES + 1, "%s", colon ? trimmed(copy) : range);
    if (colon && !*name) {
        return "has no name before its colon";
    }
    *window = (struct map_window){-INFINITY, INFINITY};
    if (strcasecmp(range, "all") == 0) {
        return NULL;
    }
    char *dots = strstr(range, "..");
    if (!dots || dots[2] == '.') {
        return "has no range with two dots";
    }
    *dots = '\0';
    if (!read_end(&window->low, trimmed(range), -INFINITY) ||
        !read_end(&window->high, trimmed(dots + 2), INFINITY)) {
        return "has an end that is not a number";
    }
    return window->low > window->high ? "ends before it begins" : NULL;
}

static int read_windows(struct settings *s, struct error *error)
{
    if (s->maps.windows.n_items == 0) {
        return sources_refuse(s->sources, "maps.windows", error,
                              "there is no window; allowed: 1 to %d, such as \"all\"", MAX_WINDOWS);
    }
    for (size_t i = 0; i < s->maps.windows.n_items; i++) {
        const char *text = s->maps.windows.items[i];
        const char *fault = read_window(&s->maps.ranges[i], s->maps.names[i], text);
        for (size_t j = 0; !fault && j < i; j++) {
            fault = strcmp(s->maps.names[i], s->maps.names[j]) ? NULL : "repeats a name";
        }
        if (fault) {
            return sources_refuse(s->sources, "maps.windows", error,
                                  "\"%s\" %s; allowed: NAME:LOW..HIGH, as in \"Fe:6.2..6.6\", or "
                                  "\"all\"",
                                  text, fault);
        }
    }
    return 0;
}

/* The axis on which no count is lost, with a step for each bin. */
static struct spectrum_axis natural_axis(const struct calibration *calibration, uint32_t n_bins)
{
    if (calibration->kind == CALIBRATION_NONE) {
        return (struct spectrum_axis){-0.5, 1, n_bins};
    }
    if (calibration->kind == CALIBRATION_LINEAR) {
        const float edge = calibration->scale > 0 ? -0.5F : (float)n_bins - 0.5F;
        return (struct spectrum_axis){calibration_exact(calibration, 0, edge),
                                      fabs(calibration->scale), n_bins};
    }
    const double span = calibration->highest - calibration->lowest;
    return (struct spectrum_axis){calibration->lowest, span > 0 ? span / n_bins : 1, n_bins};
}

static int choose_axis(struct settings *s, struct error *error)
{
    const struct spectrum_axis natural = natural_axis(&s->calibration.loaded, s->detector.bins);
    const bool has_step = !isnan(s->spectrum.step);
    const bool has_bins = s->spectrum.bins != (uint32_t)SETTING_AUTO;
    s->spectrum.start = isnan(s->spectrum.start) ? natural.start : s->spectrum.start;
    const double span = natural.start - s->spectrum.start + natural.step * natural.n_steps;
    if (span <= 0 && !(has_step && has_bins)) {
        return sources_refuse(s->sources, "spectrum.start", error,
                              "%g is past the last bin's value; allowed: less than %g",
                              s->spectrum.start, s->spectrum.start + span);
    }
    if (!has_step) {
        s->spectrum.step = has_bins ? span / s->spectrum.bins : natural.step;
    }
    if (has_bins) {
        return 0;
    }
    const double n_steps = MAX(ceil(span / s->spectrum.step - 1e-6), 1);
    if (n_steps > MAX_SPECTRUM_STEPS) {
        return sources_refuse(s->sources, "spectrum.step spectrum.start", error,
                              "it takes %.0f steps of %g to cover all values; allowed: %d, so "
                              "widen spectrum.step or set spectrum.bins",
                              n_steps, s->spectrum.step, MAX_SPECTRUM_STEPS);
    }
    s->spectrum.bins = (uint32_t)n_steps;
    return 0;
}

int map_settings_apply(struct settings *s, struct error *error)
{
    if (s->maps.unit == MAPS_IN_VALUES && s->calibration.loaded.kind == CALIBRATION_NONE) {
        return sources_refuse(s->sources, "maps.unit", error,
                              "\"value\" needs a calibration; allowed: \"bin\", or set "
                              "calibration.scale or calibration.file");
    }
    s->maps.period = isnan(s->maps.period) ? s->detector.bins : s->maps.period;
    const int result = read_windows(s, error);
    return result ? result : choose_axis(s, error);
}
