#include "tests/fuzz/settings_check.h"

#include <sanitizer/lsan_interface.h>

#include "tests/fuzz/fuzzing.h"

static void check_limits(const struct settings *s)
{
    const uint64_t n_pixels = (uint64_t)s->detector.rows * s->detector.columns;
    REQUIRE(n_pixels <= MAX_PIXELS && s->detector.pixel_count >= 1);
    REQUIRE((uint64_t)s->detector.first_pixel + s->detector.pixel_count <= n_pixels);
    REQUIRE(s->detector.bins >= 16 && s->detector.bins <= 65536);
    for (size_t i = 0; i < s->detector.mask.n_pixels; i++) {
        REQUIRE(s->detector.mask.pixels[i] < n_pixels);
        REQUIRE(i == 0 || s->detector.mask.pixels[i - 1] < s->detector.mask.pixels[i]);
    }
    REQUIRE(s->events.bin_shift < 32 && s->events.flag_bit < 32 && s->events.bin_bits <= 32);
    REQUIRE(s->peaks.first_bin <= s->peaks.last_bin && s->peaks.last_bin < s->detector.bins);
    REQUIRE(s->peaks.count >= 1 && s->peaks.count <= 8);
    REQUIRE(s->peaks.pool % 2 == 1 && s->peaks.pool <= 9);
    REQUIRE(isfinite(s->peaks.threshold) && isfinite(s->peaks.sigma) && s->frames.rate > 0);

    const size_t n_lanes = s->ingest.bind.n_items + s->ingest.connect.n_items;
    REQUIRE(n_lanes >= 1 && n_lanes <= MAX_LANES);
}

static struct settings *print_and_load(const struct settings *settings)
{
    char *text;
    size_t bytes;
    FILE *file = open_memstream(&text, &bytes);
    REQUIRE(file);
    settings_print(settings, file);
    fclose(file);

    struct settings *loaded = NULL;
    struct error error;
    if (settings_parse(&loaded, text, bytes, "/printed.conf", &error)) {
        fprintf(stderr, "%s\n%s\n", text, error.text);
    }
    free(text);
    return loaded;
}

void settings_check(const struct settings *settings)
{
    check_limits(settings);
    struct settings *again = print_and_load(settings);
    REQUIRE(again);
    json_t *before = settings_to_json(settings);
    json_t *after = settings_to_json(again);
    REQUIRE(before && json_equal(before, after));
    json_decref(before);
    json_decref(after);
    settings_destroy(again);
}

/* libconfig 1.5 does not free a string at which it finds a syntax error. */
const char *__lsan_default_suppressions(void) /* NOLINT(bugprone-reserved-identifier) */
{
    return "leak:strbuf_append\nleak:libconfig_yylex";
}
