#include "tests/testing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/settings.h"
#include "daemon/config/table.h"
#include "kernels/peaks/search.h"
#include "support/numbers.h"
#include "support/random.h"

#define OVERRIDES(...) ((const char *const[]){__VA_ARGS__, NULL})

struct refusal {
    const char *input, *message;
};

static struct error error;

static struct settings *load(const char *const *overrides)
{
    struct settings *settings = NULL;
    if (settings_load(&settings, NULL, overrides, &error)) {
        fail_msg("%s", error.text);
    }
    return settings;
}

static struct settings *parse(const char *text)
{
    struct settings *settings = NULL;
    if (settings_parse(&settings, text, strlen(text), "a.conf", &error)) {
        fail_msg("%s\nin: %s", error.text, text);
    }
    return settings;
}

static int change(struct settings **out, const struct settings *current, const char *json)
{
    json_t *values = json_loads(json, 0, NULL);
    assert_non_null(values);
    const int result = settings_change(out, current, values, &error);
    json_decref(values);
    return result;
}

static void assert_refused(int result, struct refusal refusal)
{
    if (result != -EINVAL || strncmp(error.text, refusal.message, strlen(refusal.message)) != 0) {
        fail_msg("for:  %s\nwant: %s\ngot:  %s", refusal.input, refusal.message,
                 result ? error.text : "success");
    }
}

static void assert_texts_refused(const struct refusal *refusals, size_t n_refusals)
{
    for (size_t i = 0; i < n_refusals; i++) {
        struct settings *settings;
        const char *text = refusals[i].input;
        assert_refused(settings_parse(&settings, text, strlen(text), "a.conf", &error),
                       refusals[i]);
    }
}

/* Destroys the second. */
static void assert_same(const struct settings *expected, struct settings *found)
{
    json_t *left = settings_to_json(expected);
    json_t *right = settings_to_json(found);
    assert_true(json_equal(left, right));
    json_decref(left);
    json_decref(right);
    settings_destroy(found);
}

static void test_defaults_serve_the_reference_load(void **state)
{
    (void)state;
    struct settings *s = load(NULL);
    assert_int_equal(s->detector.pixel_count, 4096);
    assert_int_equal(s->detector.bins, 8192);
    assert_int_equal(s->events.bin_bits, SETTING_AUTO);
    assert_int_equal(s->events.flag_bit, SETTING_AUTO);
    assert_string_equal(s->ingest.bind.items[0], "tcp://127.0.0.1:5710");
    assert_int_equal(s->ingest.queue, 32);
    assert_int_equal(s->frames.timeout_ms, 100);
    assert_int_equal(s->peaks.last_bin, 8191);
    assert_true(s->peaks.threshold == SEARCH_DEFAULT_THRESHOLD);
    assert_in_range(s->compute.threads, 1, 1024);
    assert_int_equal(s->calibration.loaded.kind, CALIBRATION_NONE);
    assert_string_equal(s->calibration.unit, "");
    assert_null(s->publish.bulk_bind);
    assert_null(s->metrics.listen);
    settings_destroy(s);
}

static void test_choices_land_on_their_enums(void **state)
{
    (void)state;
    struct settings *s =
        load(OVERRIDES("events.flag_means=none", "ingest.overload=drop", "frames.cut=clock",
                       "histogram.mode=block", "histogram.method=shared", "peaks.histogram=both",
                       "compute.backend=CPU"));
    assert_int_equal(s->events.flag_means, FLAG_MEANS_NONE);
    assert_int_equal(s->ingest.overload, OVERLOAD_DROP);
    assert_int_equal(s->frames.cut, CUT_BY_CLOCK);
    assert_int_equal(s->histogram.mode, MODE_BLOCK);
    assert_int_equal(s->histogram.method, METHOD_SHARED);
    assert_int_equal(s->peaks.histogram, PEAKS_OF_BOTH);
    assert_int_equal(s->compute.backend, COMPUTE_CPU);
    settings_destroy(s);
}

static void test_automatic_values_follow_the_others(void **state)
{
    (void)state;
    struct settings *s = load(OVERRIDES("detector.first_pixel=96", "detector.bins=100",
                                        "frames.slot_mib=4", "calibration.offset=2"));
    assert_int_equal(s->detector.pixel_count, 4000);
    assert_int_equal(s->peaks.last_bin, 99);
    assert_int_equal(s->ingest.queue, 256);
    assert_true(s->calibration.loaded.scale == 1 && s->calibration.loaded.offset == 2);
    settings_destroy(s);
}

static void test_a_file_reads_the_same_however_it_was_saved(void **state)
{
    (void)state;
    static const char *const TEXTS[] = {
        "detector = { rows = 2; mask = [1, 3]; };\nframes = { rate = 50.0; };\n",
        "\xEF\xBB\xBF"
        "detector = { rows = 2; mask = [1, 3]; };\r\nframes = { rate = 50; };\r\n",
        "# old Mac\rdetector = { rows = 2; mask = [1, 3]; };\rframes = { rate = 5e1; };",
        "detector:\u00A0{ rows: 2.0, mask: (1, 3,), }\nframes = { rate = +50L } # no newline",
        "Detector = { ROWS = 0x2; mask = [1, /* \" */ 3, // one more\n]; }; frames={rate=050;};",
        "# caf\xE9 \" /*\ndetector = { rows = 2; mask = [1, 3L]; }; frames = { rate = 50 }; peaks "
        "= {};",
    };
    struct settings *clean =
        load(OVERRIDES("detector.rows=2", "detector.mask=1,3", "frames.rate=50"));
    for (size_t i = 0; i < ARRAY_SIZE(TEXTS); i++) {
        assert_same(clean, parse(TEXTS[i]));
    }
    settings_destroy(clean);
}

static void test_masks_keep_all_32_bits(void **state)
{
    (void)state;
    struct settings *s =
        parse("events = { ignore_mask = 0xC0000000; ignore_value = 3221225472; };");
    assert_int_equal(s->events.ignore_mask, 0xC0000000U);
    assert_int_equal(s->events.ignore_value, 0xC0000000U);
    settings_destroy(s);
}

static void test_what_libconfig_would_misread_is_refused(void **state)
{
    (void)state;
    static const struct refusal REFUSALS[] = {
        {"\n/* open\npeaks = { count = 2; };", "a.conf:2: this /* comment is never closed"},
        {"peaks = {};\r\n\"\r\nframes = {};", "a.conf:2: this line has a quote"},
        {"detector = {\nrows = 4294967360; };", "a.conf:2: detector.rows: 4294967360 is out of"},
        {"detector = { rows = 18446744073709551680; };", "a.conf:1: detector.rows: 1.8446744"},
        {"events = { ignore_mask = 0x1C0000000; };", "a.conf:1: events.ignore_mask: 7516192768 is"},
        {"peaks = { sigma = .; };", "a.conf:1: . is not a number"},
        {"peaks = { sigma = 1e999; };", "a.conf:1: 1e999 is not a number"},
        {"frames = { timeout_ms = 100ms; };", "a.conf:1: 100ms is not a number"},
        {"\n\n@include \"/\"\n", "a.conf:3: @include: cannot read /: it is not a regular file"},
        {"peaks = { sigma = 1,5; };", "a.conf:1: syntax error"},
        {"\npeaks.count = 2;", "a.conf:2: syntax error; settings are written as group = {"},
        {"peaks = {\ncount = 2;\ncount = 3; };", "a.conf:3: duplicate setting name"},
        {"peaks = { count = 2; };\nPeaks = { count = 3; };", "a.conf:2: peaks.count: given twice"},
        {"frames = { cut = \u201Cclock\u201D; };", "a.conf:1: a character outside ASCII"},
        {"a = ((((((((((1))))))))));", "a.conf:1: brackets are nested too deeply"},
    };
    assert_texts_refused(REFUSALS, ARRAY_SIZE(REFUSALS));
}

static void test_a_bad_value_gets_its_place_its_fault_and_what_is_allowed(void **state)
{
    (void)state;
    static const struct refusal REFUSALS[] = {
        {"peaks = {\n\ncount = 9; };",
         "a.conf:3: peaks.count: 9 is out of range; allowed: an integer from 1 to 8"},
        {"peaks = { count = 1.5; };", "a.conf:1: peaks.count: 1.5 is not a whole number"},
        {"peaks = { count = \"2\"; };", "a.conf:1: peaks.count: \"2\" is text, not a number"},
        {"peaks = { histogram = \"all\"; };",
         "a.conf:1: peaks.histogram: \"all\" is not one of the choices; allowed: \"valid\", "
         "\"invalid\" or \"both\""},
        {"events = { reverse = 1; };", "a.conf:1: events.reverse: 1 is not true or false"},
        {"ingest = { bind = \"tcp://127.0.0.1:99999\"; };",
         "a.conf:1: ingest.bind: \"tcp://127.0.0.1:99999\" has no port"},
        {"publish = { bind = \"127.0.0.1:80\"; };",
         "a.conf:1: publish.bind: \"127.0.0.1:80\" is not a tcp or ipc endpoint"},
        {"calibration = { unit = \"\xB5m\"; };",
         "a.conf:1: calibration.unit: the value is not UTF-8"},
        {"peaks = { treshold = 1; };",
         "a.conf:1: peaks.treshold: no such setting; the nearest is peaks.threshold"},
        {"frames = { timeout = 1; };",
         "a.conf:1: frames.timeout: no such setting; the nearest is frames.timeout_ms"},
        {"histogram = { bins = 16; };",
         "a.conf:1: histogram.bins: no such setting; the nearest is detector.bins"},
        {"contrl = { bind = 1; };",
         "a.conf:1: contrl.bind: no such setting; the nearest is control.bind"},
        {"peaks = 4;", "a.conf:1: peaks: this is a group"},
        {"rows = 4;", "a.conf:1: rows: no such setting; the nearest is detector.rows"},
    };
    assert_texts_refused(REFUSALS, ARRAY_SIZE(REFUSALS));
}

static void test_combinations_that_cannot_work_are_refused(void **state)
{
    (void)state;
    static const struct refusal REFUSALS[] = {
        {"detector = { rows = 65536;\ncolumns = 65536; };",
         "a.conf:2: detector.columns: 65536 rows"},
        {"detector = { first_pixel = 4096; };", "a.conf:1: detector.first_pixel: 4096 is outside"},
        {"detector = { first_pixel = 1; pixel_count = 4096; };", "a.conf:1: detector.pixel_count:"},
        {"detector = { mask = [4096, 0]; };", "a.conf:1: detector.mask: pixel 4096 is outside"},
        {"events = { bin_shift = 20; bin_bits = 13; };", "a.conf:1: events.bin_bits: 13 bits"},
        {"events = { bin_bits = 12; flag_bit = 11; };", "a.conf:1: events.flag_bit:"},
        {"events = { ignore_value = 1; };", "a.conf:1: events.ignore_value: no word can match"},
        {"peaks = { last_bin = 8192; };", "a.conf:1: peaks.last_bin: 8192 is past"},
        {"peaks = { last_bin = 5; first_bin = 6; };", "a.conf:1: peaks.first_bin: the gate"},
        {"calibration = { scale = 0; };", "a.conf:1: calibration.scale: 0 gives"},
        {"calibration = { scale = 2; file = \"x\"; };",
         "a.conf:1: calibration.file: there are two"},
        {"ingest = { bind = []; };",
         "a.conf:1: ingest.bind: ingest.bind and ingest.connect hold 0"},
        {"ingest = { connect = \"tcp://*:1\"; };",
         "a.conf:1: ingest.connect: tcp://*:1 has a wild"},
        {"publish = { bind = \"tcp://127.0.0.1:5710\"; };", "a.conf:1: publish.bind: tcp://127.0"},
        {"compute = { cores = [1023]; };", "a.conf:1: compute.cores: core 1023 does not exist"},
        {"ingest = { key_file = \"a.key\"; };", "a.conf:1: ingest.key_file: CURVE needs both"},
        {"control = { allowed_keys = \"a.pub\"; };", "a.conf:1: control.allowed_keys: CURVE needs"},
    };
    assert_texts_refused(REFUSALS, ARRAY_SIZE(REFUSALS));
}

static void test_control_beyond_loopback_needs_an_opt_in(void **state)
{
    (void)state;
    static const char *const HOSTS[] = {
        "*",   "0.0.0.0", "[::]",      "eth0",  "192.0.2.1", "127.0.0.1.example",
        "lo0", NULL,      "127.8.0.1", "[::1]", "lo"};
    bool local = false;
    for (size_t i = 0; i < ARRAY_SIZE(HOSTS); i++) {
        if (!HOSTS[i]) {
            local = true;
            continue;
        }
        char bind[64];
        snprintf(bind, sizeof(bind), "control.bind=tcp://%s:1", HOSTS[i]);
        struct settings *s = NULL;
        assert_int_equal(settings_load(&s, NULL, OVERRIDES(bind), &error), local ? 0 : -EINVAL);
        settings_destroy(s);
        settings_destroy(load(OVERRIDES(bind, "control.allow_insecure=true")));
    }
}

static void test_a_list_survives_the_shell(void **state)
{
    (void)state;
    static const char *const FORMS[] = {"ingest.bind=ipc://a,tcp://[::1]:1",
                                        "ingest.bind=[ipc://a, tcp://[::1]:1]",
                                        "ingest.bind = [\"ipc://a\", \"tcp://[::1]:1\"]"};
    for (size_t i = 0; i < ARRAY_SIZE(FORMS); i++) {
        struct settings *s = load(OVERRIDES(FORMS[i], "detector.mask=[7, 2, 7]"));
        assert_int_equal(s->ingest.bind.n_items, 2);
        assert_string_equal(s->ingest.bind.items[1], "tcp://[::1]:1");
        assert_int_equal(s->detector.mask.n_pixels, 2);
        assert_memory_equal(s->detector.mask.pixels, ((uint32_t[]){2, 7}), 2 * sizeof(uint32_t));
        settings_destroy(s);
    }
}

static void test_bad_overrides_are_refused(void **state)
{
    (void)state;
    static const struct refusal REFUSALS[] = {
        {"peaks.count", "-s peaks.count: expected KEY=VALUE"},
        {"peaks.count=", "-s peaks.count: \"\" is text"},
        {"peaks.count=2; x=3", "-s peaks.count: \"2; x=3\" is text"},
        {"peaks.sigma=nan", "-s peaks.sigma: \"nan\" is text"},
        {"peak.count=2", "-s peak.count: no such setting; the nearest is peaks.count"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(REFUSALS); i++) {
        struct settings *s;
        assert_refused(settings_load(&s, NULL, OVERRIDES(REFUSALS[i].input), &error), REFUSALS[i]);
    }
}

static void test_what_is_printed_reads_back_the_same(void **state)
{
    (void)state;
    struct random random = {1};
    for (int trial = 0; trial < 50; trial++) {
        char scale[64], mask[64];
        snprintf(scale, sizeof(scale), "calibration.scale=%.17g",
                 ldexp(random_unit(&random) - 0.5, (int)random_below(&random, 160) - 80));
        snprintf(mask, sizeof(mask), "events.ignore_mask=%u", (uint32_t)random_next(&random));
        struct settings *s = load(OVERRIDES(scale, mask, "calibration.unit=\u00B5 \"/* \\ #",
                                            "ingest.connect=ipc://a,ipc://b", "detector.mask=5",
                                            "events.reverse=true", "metrics.listen=*:1"));
        char *text;
        FILE *out = open_memstream(&text, &(size_t){0});
        settings_print(s, out);
        fclose(out);
        assert_same(s, parse(text));
        free(text);
        settings_destroy(s);
    }
}

static void test_a_change_is_checked_as_a_whole(void **state)
{
    (void)state;
    static const struct refusal REFUSALS[] = {
        {"{\"peaks.sigma\": 2, \"peaks.count\": 2}", "peaks.count: not a live setting"},
        {"{\"peaks.sigma\": 2, \"peaks.threshold\": -1}", "peaks.threshold: -1 is out of range"},
        {"{\"peaks.first_bin\": 200}", "peaks.first_bin: the gate from bin 200 to 100 is empty"},
        {"{\"peaks.sigma\": {}}", "peaks.sigma: {} is not a number"},
    };
    struct settings *old = load(OVERRIDES("peaks.last_bin=100", "calibration.scale=2"));
    struct settings *next = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(REFUSALS); i++) {
        assert_refused(change(&next, old, REFUSALS[i].input), REFUSALS[i]);
    }
    assert_int_equal(change(&next, old, "{\"peaks\": {\"first_bin\": 200, \"last_bin\": null}}"),
                     0);
    assert_int_equal(old->peaks.first_bin, 0);
    settings_destroy(old);
    assert_int_equal(next->peaks.first_bin, 200);
    assert_int_equal(next->peaks.last_bin, 8191);
    assert_true(next->calibration.loaded.scale == 2);
    settings_destroy(next);
}

static void test_a_reload_takes_live_settings_and_names_the_rest(void **state)
{
    (void)state;
    struct settings *old = load(OVERRIDES("detector.bins=100", "peaks.sigma=3"));
    struct settings *fresh =
        load(OVERRIDES("detector.bins=200", "peaks.count=1", "histogram.window=7"));
    char keys[100];
    settings_need_restart(old, fresh, keys, sizeof(keys));
    assert_string_equal(keys, "detector.bins, peaks.count");

    struct settings *next = NULL;
    assert_int_equal(settings_take_live(&next, old, fresh, &error), 0);
    struct settings *expected = load(OVERRIDES("detector.bins=100", "histogram.window=7"));
    assert_same(expected, next);
    settings_destroy(expected);
    settings_destroy(fresh);

    fresh = load(OVERRIDES("detector.bins=200", "peaks.last_bin=150"));
    assert_int_equal(settings_take_live(&next, old, fresh, &error), -EINVAL);
    settings_destroy(fresh);
    settings_destroy(old);
}

static void test_each_key_is_the_nearest_to_its_own_misspellings(void **state)
{
    (void)state;
    for (size_t i = 0; i < N_SETTINGS; i++) {
        char key[64];
        snprintf(key, sizeof(key), "%sx", SETTINGS[i].key);
        assert_null(setting_find(key, &error));
        assert_string_equal(strrchr(error.text, ' ') + 1, SETTINGS[i].key);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_serve_the_reference_load),
        cmocka_unit_test(test_choices_land_on_their_enums),
        cmocka_unit_test(test_automatic_values_follow_the_others),
        cmocka_unit_test(test_a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(test_masks_keep_all_32_bits),
        cmocka_unit_test(test_what_libconfig_would_misread_is_refused),
        cmocka_unit_test(test_a_bad_value_gets_its_place_its_fault_and_what_is_allowed),
        cmocka_unit_test(test_combinations_that_cannot_work_are_refused),
        cmocka_unit_test(test_control_beyond_loopback_needs_an_opt_in),
        cmocka_unit_test(test_a_list_survives_the_shell),
        cmocka_unit_test(test_bad_overrides_are_refused),
        cmocka_unit_test(test_what_is_printed_reads_back_the_same),
        cmocka_unit_test(test_a_change_is_checked_as_a_whole),
        cmocka_unit_test(test_a_reload_takes_live_settings_and_names_the_rest),
        cmocka_unit_test(test_each_key_is_the_nearest_to_its_own_misspellings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
