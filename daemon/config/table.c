#include "daemon/config/table.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <string.h>

#include "daemon/config/settings.h"
#include "kernels/backend.h"
#include "support/numbers.h"

#define QUOTE(text) #text
#define PRESET(value) QUOTE(value)
#define ROW(key, member, kind, preset, ...)                                                        \
    {                                                                                              \
        key, offsetof(struct settings, member), kind, preset, .help = __VA_ARGS__                  \
    }
#define SETTING(member, kind, preset, ...) ROW(#member, member, kind, PRESET(preset), __VA_ARGS__)
#define SWITCH(member, ...) ROW(#member, member, KIND_BOOLEAN, "false", __VA_ARGS__)
#define RANGE(low, high) .min = (low), .max = (high)
/* NOLINTBEGIN(bugprone-macro-parentheses): `group` is part of a member's name. */
#define CORES(group, help)                                                                         \
    SETTING(group.cores, KIND_CORE, [], help, RANGE(0, CPU_SETSIZE - 1), .max_items = CPU_SETSIZE)
#define SECURITY(group)                                                                            \
    ROW(#group ".key_file", group.security.key_file, KIND_SECRET_PATH, PRESET("off"),              \
        "The daemon's secret key, from `pixhist keygen`. Turns CURVE on.", .unset = "off"),        \
        ROW(#group ".allowed_keys", group.security.allowed_keys, KIND_KEY, "[]",                   \
            "The public keys of the peers that CURVE admits.", .max_items = 8192)
/* NOLINTEND(bugprone-macro-parentheses) */

const struct setting SETTINGS[] = {
    SETTING(detector.rows, KIND_INTEGER, 64, "Rows of pixels in the whole detector.",
            RANGE(1, MAX_PIXELS)),
    SETTING(detector.columns, KIND_INTEGER, 64, "Columns; pixel = row x columns + column.",
            RANGE(1, MAX_PIXELS)),
    SETTING(detector.bins, KIND_INTEGER, 8192, "Bins in each histogram.", RANGE(16, 65536)),
    SETTING(detector.first_pixel, KIND_INTEGER, 0,
            "Where this daemon's shard starts, when several split one detector.",
            RANGE(0, MAX_PIXELS - 1)),
    SETTING(detector.pixel_count, KIND_INTEGER, "auto",
            "Pixels in this daemon's shard; auto takes all from first_pixel on.",
            RANGE(1, MAX_PIXELS), .unset = "auto"),
    SETTING(detector.mask, KIND_PIXEL, [], "Pixels to ignore, numbered over the whole detector.",
            RANGE(0, MAX_PIXELS - 1), .max_items = MAX_PIXELS, .live = true),
    SETTING(detector.mask_file, KIND_PATH, "none", "A file of further such pixels, one to a line.",
            .unset = "none", .live = true),

    SETTING(events.bin_shift, KIND_INTEGER, 0, "The lowest bit of the bin in an event word.",
            RANGE(0, 31)),
    SETTING(events.bin_bits, KIND_INTEGER, "auto",
            "Bits in the bin; auto takes all up to the flag bit or the end of the word.",
            RANGE(1, 32), .unset = "auto"),
    SETTING(events.flag_bit, KIND_INTEGER, "auto",
            "The bit that tells valid from invalid events; auto takes the word's top bit.",
            RANGE(0, 31), .unset = "auto"),
    SETTING(events.flag_means, KIND_CHOICE, "invalid",
            "What a set flag bit means; with none, every event is valid.",
            .choices = {"invalid", "valid", "none"}),
    SETTING(events.ignore_mask, KIND_BITS, 0,
            "Skip words where word & ignore_mask == ignore_value; 0 skips none.",
            RANGE(0, UINT32_MAX)),
    SETTING(events.ignore_value, KIND_BITS, 0, "The masked bits of a word that is skipped.",
            RANGE(0, UINT32_MAX)),
    SWITCH(events.reverse, "Count bins from the far end, for reversed start-stop timing."),

    SETTING(ingest.bind, KIND_LANE, ["tcp://127.0.0.1:5710"],
            "Where front ends push events. Each endpoint gets a lane of its own.",
            .max_items = MAX_LANES),
    SETTING(ingest.connect, KIND_ENDPOINT, [],
            "Front ends that bind, for the daemon to connect to.", .max_items = MAX_LANES),
    SETTING(ingest.overload, KIND_CHOICE, "block",
            "When the ring is full: hold the front ends back, or drop and count.",
            .choices = {"block", "drop"}),
    SETTING(ingest.queue, KIND_INTEGER, 0,
            "Messages queued for each connection; 0 takes 1 GiB / frames.slot_mib.",
            RANGE(0, 1000000)),
    SETTING(ingest.backlog_mib, KIND_INTEGER, 256, "Room for messages that come before their turn.",
            RANGE(1, 65536)),
    SETTING(ingest.udp_buffer_mib, KIND_INTEGER, 64,
            "The kernel's buffer for each udp:// endpoint; net.core.rmem_max caps it.",
            RANGE(1, 1000)),
    SETTING(ingest.udp_idle_ms, KIND_INTEGER, 10000,
            "After this much silence, the senders of a udp:// endpoint count as having left.",
            RANGE(1, 86400000)),
    CORES(ingest, "Cores for the lanes: two for each in turn, its own thread's and ZeroMQ's."),
    SECURITY(ingest),

    SETTING(frames.cut, KIND_CHOICE, "number",
            "Cut frames by the front ends' frame numbers, or by the daemon's clock.",
            .choices = {"number", "clock"}),
    SETTING(frames.rate, KIND_REAL, 100, "Frames a second, when cut by the clock.",
            RANGE(0.001, 100000)),
    SETTING(frames.timeout_ms, KIND_INTEGER, 100,
            "How long an unfinished frame waits. Set it above any pause or lag of a front end.",
            RANGE(1, 3600000)),
    SETTING(frames.counter_bits, KIND_INTEGER, 64,
            "The width of the front ends' frame counter, if it wraps.", RANGE(4, 64)),
    SETTING(frames.ring, KIND_INTEGER, 16, "Frames held at once.", RANGE(2, 1024)),
    SETTING(frames.slot_mib, KIND_INTEGER, 32,
            "Room for one frame's messages, which is also the largest message.", RANGE(1, 1024)),

    SETTING(histogram.mode, KIND_CHOICE, "sliding",
            "Sum the latest frames, or make exposures back to back.",
            .choices = {"sliding", "block"}, .live = true),
    SETTING(histogram.window, KIND_INTEGER, 1, "Frames in the sum; 0 has no bound.",
            RANGE(0, INT32_MAX), .live = true),
    SETTING(histogram.method, KIND_CHOICE, "global",
            "Atomics in the GPU's global memory, or in shared memory where that applies.",
            .choices = {"global", "shared"}),

    SETTING(peaks.count, KIND_INTEGER, 4, "The most peaks reported for a pixel.",
            RANGE(1, MAX_PEAKS)),
    SETTING(peaks.threshold, KIND_REAL, SEARCH_DEFAULT_THRESHOLD,
            "The significance that a peak needs, in sigmas.", RANGE(0.1, 1e9), .live = true),
    SETTING(peaks.sigma, KIND_REAL, 0, "The pulse's sigma in bins; 0 finds it for each peak.",
            RANGE(0, 16384), .live = true),
    SETTING(peaks.first_bin, KIND_INTEGER, 0, "The first bin searched.", RANGE(0, 65535),
            .live = true),
    SETTING(peaks.last_bin, KIND_INTEGER, "auto", "The last bin searched; auto goes to the end.",
            RANGE(0, 65535), .unset = "auto", .live = true),
    SWITCH(peaks.periodic, "Join the ends of the bins searched.", .live = true),
    SETTING(peaks.pool, KIND_INTEGER, 1, "Search the sum of so many by so many pixels; odd.",
            RANGE(1, BACKEND_MAX_POOL), .live = true),
    SETTING(peaks.histogram, KIND_CHOICE, "valid", "The histogram searched; both is their sum.",
            .choices = {"valid", "invalid", "both"}, .live = true),

    SETTING(calibration.scale, KIND_REAL, "none", "value = offset + scale x position.",
            RANGE(-1e30, 1e30), .unset = "none", .live = true),
    SETTING(calibration.offset, KIND_REAL, "none", "The value at bin 0.", RANGE(-1e30, 1e30),
            .unset = "none", .live = true),
    SETTING(calibration.file, KIND_PATH, "none",
            "A CSV of pixel,bin,value knots, in place of scale and offset.", .unset = "none",
            .live = true),
    SETTING(calibration.unit, KIND_TEXT, "", "The unit of the values, such as m or keV.",
            .max = MAX_UNIT_BYTES, .live = true),

    SETTING(maps.windows, KIND_TEXT, ["all"], "The ranges that are mapped, such as Fe:6.2..6.6.",
            .max = MAX_WINDOW_BYTES, .max_items = MAX_WINDOWS, .live = true),
    SETTING(maps.unit, KIND_CHOICE, "bin", "The unit of those ranges; value is the calibrated one.",
            .choices = {"bin", "value"}, .live = true),
    SETTING(maps.period, KIND_REAL, "auto", "The phasor's period in bins; auto is detector.bins.",
            RANGE(0.001, 1e12), .unset = "auto", .live = true),
    SETTING(maps.harmonic, KIND_INTEGER, 1, "The phasor's harmonic.", RANGE(1, MAX_BINS),
            .live = true),
    SETTING(maps.phase, KIND_REAL, 0, "Radians by which the phasor is turned.", RANGE(-1e6, 1e6),
            .live = true),
    SETTING(maps.modulation, KIND_REAL, 1, "The factor by which the phasor is stretched.",
            RANGE(1e-6, 1e6), .live = true),

    SETTING(spectrum.start, KIND_REAL, "auto",
            "The value at which a spectrum's first step begins; auto is the lowest of any bin.",
            RANGE(-1e30, 1e30), .unset = "auto", .live = true),
    SETTING(spectrum.step, KIND_REAL, "auto", "The width of a step; auto covers all values.",
            RANGE(1e-30, 1e30), .unset = "auto", .live = true),
    SETTING(spectrum.bins, KIND_INTEGER, "auto", "The number of steps; auto covers all values.",
            RANGE(1, MAX_SPECTRUM_STEPS), .unset = "auto", .live = true),

    SETTING(compute.backend, KIND_CHOICE, "auto",
            "Where to compute; auto takes the CPU if there is no GPU, and cuda fails.",
            .choices = {"auto", "cuda", "cpu"}),
    SETTING(compute.device, KIND_INTEGER, 0, "The CUDA device's number.", RANGE(0, 255)),
    SETTING(compute.streams, KIND_INTEGER, 4, "Frames on the GPU at once.",
            RANGE(1, BACKEND_MAX_STREAMS)),
    SETTING(compute.threads, KIND_INTEGER, 0,
            "Threads of the CPU back end; 0 takes one for each core that it may use.",
            RANGE(0, CPU_SETSIZE)),
    CORES(compute, "Cores for the back end's threads; none leaves them to the scheduler."),

    SETTING(publish.bind, KIND_ENDPOINT, "tcp://127.0.0.1:5711",
            "Where clients subscribe to peaks, maps, histograms and status."),
    SETTING(publish.bulk_bind, KIND_ENDPOINT, "off",
            "Where clients subscribe to exposures and cubes.", .unset = "off"),
    SETTING(publish.rate, KIND_REAL, 0, "The most results a second; 0 gives one for each frame.",
            RANGE(0, 1e6), .live = true),
    SETTING(publish.every, KIND_INTEGER, 1,
            "Results only for frame numbers that are its multiples.", RANGE(1, INT32_MAX),
            .live = true),
    SETTING(publish.queue, KIND_INTEGER, 0,
            "Messages queued for each subscriber; 0 goes by the size of the results.",
            RANGE(0, 1000000)),
    CORES(publish, "Cores for the publisher's threads; none leaves them to the scheduler."),
    SECURITY(publish),

    SETTING(control.bind, KIND_ENDPOINT, "tcp://127.0.0.1:5712", "Where clients send commands."),
    SWITCH(control.allow_insecure, "Take commands on a non-loopback address without CURVE."),
    SECURITY(control),

    SETTING(metrics.listen, KIND_ADDRESS, "off", "Where Prometheus finds /metrics.",
            .unset = "off"),
};

const size_t N_SETTINGS = ARRAY_SIZE(SETTINGS);

int setting_group_length(const struct setting *setting)
{
    return (int)strcspn(setting->key, ".");
}

const char *setting_name(const struct setting *setting)
{
    return setting->key + setting_group_length(setting) + 1;
}

/* Levenshtein's, with what was typed cut to a length that no key reaches. */
static unsigned edit_distance(const char *typed, const char *known)
{
    unsigned row[64];
    const size_t length = strnlen(typed, ARRAY_SIZE(row) - 1);
    for (size_t i = 0; i <= length; i++) {
        row[i] = (unsigned)i;
    }
    for (; *known; known++) {
        unsigned diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const unsigned replaced = diagonal + (tolower((unsigned char)typed[i - 1]) != *known);
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

/* The name weighs more than the group, and a name cut short (timeout for timeout_ms) is near. A
 * group that is quite another is as far as any other such. */
static unsigned remoteness(const char *key, const struct setting *setting)
{
    const char *dot = strrchr(key, '.');
    const char *name = dot ? dot + 1 : key;
    const unsigned of_name = edit_distance(name, setting_name(setting));
    const bool is_part = strlen(name) > 2 && strcasestr(setting_name(setting), name);
    return 2 * (is_part ? MIN(of_name, 1) : of_name) +
           (dot ? MIN(edit_distance(key, setting->key), 6) : 0);
}

const struct setting *setting_find(const char *key, struct error *error)
{
    for (size_t i = 0; i < N_SETTINGS; i++) {
        if (strcasecmp(key, SETTINGS[i].key) == 0) {
            return &SETTINGS[i];
        }
    }
    char typed[100];
    snprintf(typed, sizeof(typed), "%s", key);
    const struct setting *nearest = SETTINGS;
    for (size_t i = 1; i < N_SETTINGS; i++) {
        if (remoteness(typed, &SETTINGS[i]) < remoteness(typed, nearest)) {
            nearest = &SETTINGS[i];
        }
    }
    error_set(error, EINVAL, "%s: no such setting; the nearest is %s", typed, nearest->key);
    return NULL;
}

static void describe_choices(FILE *out, const char *const *choices)
{
    for (size_t i = 0; choices[i]; i++) {
        fprintf(out, "%s\"%s\"", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
}

static void describe_item(FILE *out, const struct setting *setting)
{
    static const char *const NOUNS[] = {
        [KIND_INTEGER] = "an integer",
        [KIND_BITS] = "an integer from 0 to 0xFFFFFFFF",
        [KIND_PIXEL] = "a pixel number",
        [KIND_CORE] = "a core number",
        [KIND_REAL] = "a number",
        [KIND_BOOLEAN] = "true or false",
        [KIND_CHOICE] = "",
        [KIND_TEXT] = "text",
        [KIND_PATH] = "a file name",
        [KIND_SECRET_PATH] = "the name of a .key file",
        [KIND_KEY] = "a .pub file or a key of 40 characters",
        [KIND_ENDPOINT] = "\"tcp://HOST:PORT\" or \"ipc://PATH\"",
        [KIND_LANE] = "\"tcp://HOST:PORT\", \"ipc://PATH\" or \"udp://HOST:PORT\"",
        [KIND_ADDRESS] = "\"HOST:PORT\"",
    };
    fputs(NOUNS[setting->kind], out);
    describe_choices(out, setting->choices);
    if (setting->kind == KIND_INTEGER || setting->kind == KIND_REAL) {
        fprintf(out, " from %.10g to %.10g", setting->min, setting->max);
    } else if (setting->kind == KIND_TEXT) {
        fprintf(out, " of up to %.0f bytes", setting->max);
    }
}

struct phrase setting_allowed(const struct setting *setting)
{
    struct phrase phrase = {""};
    FILE *out = fmemopen(phrase.text, sizeof(phrase.text), "w");
    if (!out) {
        return phrase;
    }
    if (setting->max_items) {
        fprintf(out, "a list of up to %zu, each ", setting->max_items);
    }
    describe_item(out, setting);
    if (setting->unset) {
        fprintf(out, ", or \"%s\"", setting->unset);
    }
    fclose(out);
    return phrase;
}
