#include "tests/backend/drawn.h"

#include <inttypes.h>

#include "support/numbers.h"

enum {
    MAX_ROWS = 5,
    MAX_COLUMNS = 8,
    MOST_PIXELS = MAX_ROWS * MAX_COLUMNS,
    N_KNOTS = 10,
};

static uint64_t last_seed;

static struct word_spec draw_words(struct random *random)
{
    struct word_spec words = {.bin_bits = -1, .flag_bit = -1};
    words.bin_shift = random_below(random, 4);
    words.bin_bits = random_chance(random, 0.5) ? -1 : 4 + (int)random_below(random, 8);
    words.flag_bit = random_chance(random, 0.5) ? -1 : words.bin_shift ? 0 : 14;
    words.flag_means = random_below(random, 3);
    words.ignore_mask = random_below(random, 16);
    words.ignore_value = words.ignore_mask & random_below(random, 16);
    words.reverse = random_chance(random, 0.5);
    return words;
}

/* What the settings point to. */
struct tables {
    uint8_t mask[MOST_PIXELS];
    uint32_t knot_start[MOST_PIXELS], knot_count[MOST_PIXELS];
    float knot_bin[N_KNOTS], knot_value[N_KNOTS];
};

/* The values lie between about -20 and 200. A curve may fall, turn or be flat, or be missing. */
static struct calibration draw_calibration(struct random *random, uint32_t n_bins,
                                           uint32_t n_pixels, struct tables *tables)
{
    for (uint32_t i = 0; i < N_KNOTS; i++) {
        tables->knot_bin[i] = (float)(i * n_bins) / N_KNOTS;
        tables->knot_value[i] = 0.37F + 20.F * (float)(random_chance(random, 0.3) ? 4 : i);
    }
    for (uint32_t pixel = 0; pixel < n_pixels; pixel++) {
        tables->knot_start[pixel] = random_below(random, N_KNOTS - 3);
        tables->knot_count[pixel] = random_chance(random, 0.1) ? 0 : 2 + random_below(random, 3);
    }
    if (random_chance(random, 0.6)) {
        const bool falls = random_chance(random, 0.3);
        return (struct calibration){.kind = random_below(random, 2),
                                    .scale = falls ? -0.15 : 0.15,
                                    .offset = falls ? 150 : -3};
    }
    return (struct calibration){.kind = CALIBRATION_KNOTS,
                                .n_pixels = n_pixels,
                                .n_knots = N_KNOTS,
                                .knot_start = tables->knot_start,
                                .knot_count = tables->knot_count,
                                .knot_bin = tables->knot_bin,
                                .knot_value = tables->knot_value};
}

static void draw_maps(struct random *random, struct analysis_settings *analysis)
{
    struct map_params *maps = &analysis->maps;
    maps->by_value = analysis->calibration.kind != CALIBRATION_NONE && random_chance(random, 0.5);
    const uint32_t span = maps->by_value ? 200 : analysis->search.n_bins;
    maps->n_windows = 1 + random_below(random, random_chance(random, 0.3) ? MAX_WINDOWS : 3);
    for (uint32_t i = 0; i < maps->n_windows; i++) {
        const float low = (float)random_below(random, span);
        maps->windows[i] = (struct map_window){random_chance(random, 0.2) ? -INFINITY : low,
                                               low + (float)random_below(random, span)};
    }
    maps->period = analysis->search.n_bins * (0.3 + 0.01 * random_below(random, 100));
    maps->harmonic = 1 + random_below(random, 3);
    maps->phase = 0.1 * random_below(random, 60);
    maps->modulation = 0.5 + 0.1 * random_below(random, 10);
    analysis->spectrum = (struct spectrum_axis){random_below(random, 40) - 20.25,
                                                0.02 * (1 + random_below(random, 100)),
                                                1 + random_below(random, 1000)};
}

static struct rig_setup draw_setup(struct random *random, struct tables *tables)
{
    const uint32_t rows = 1 + random_below(random, MAX_ROWS);
    const uint32_t columns = 1 + random_below(random, MAX_COLUMNS);
    const uint32_t most_bins[] = {100, 100, 1500, 1500, 4000};
    const uint32_t n_bins = 16 + random_below(random, most_bins[random_below(random, 5)]);
    struct rig_setup setup = rig_setup_of(rows, columns, n_bins);
    struct backend_config *config = &setup.config;
    if (random_chance(random, 0.5)) {
        config->shard.first = random_below(random, rows * columns);
        config->shard.count = 1 + random_below(random, rows * columns - config->shard.first);
    }
    config->words = random_chance(random, 0.3) ? draw_words(random) : config->words;
    config->n_peaks = setup.analysis.search.max_peaks = 1 + random_below(random, MAX_PEAKS);
    config->n_streams = 1 + random_below(random, RIG_MAX_STREAMS);
    config->n_threads = 1 + random_below(random, 3);
    config->method = random_below(random, 2);
    config->slot_bytes = MIB;
    setup.analysis.searched = 1 + random_below(random, 3);
    setup.analysis.search.sigma = random_chance(random, 0.3) ? 1.2F : 0;
    setup.analysis.search.first_bin = random_chance(random, 0.3) ? n_bins / 3 : 0;
    setup.analysis.search.last_bin -= random_chance(random, 0.3) ? n_bins / 7 : 0;
    setup.analysis.search.periodic = random_chance(random, 0.3);
    setup.analysis.pool_reach = random_chance(random, 0.3) ? 1 + random_below(random, 4) : 0;
    setup.analysis.calibration = draw_calibration(random, n_bins, config->shard.count, tables);
    for (size_t i = 0; i < MOST_PIXELS; i++) {
        tables->mask[i] = random_chance(random, 0.2);
    }
    setup.analysis.mask = random_chance(random, 0.4) ? tables->mask : NULL;
    draw_maps(random, &setup.analysis);
    return setup;
}

static struct rig_extras draw_extras(struct random *random, const struct rig_setup *setup)
{
    const struct backend_config *config = &setup->config;
    const uint32_t rows = howmany(config->shard.first + config->shard.count, config->columns);
    struct rig_extras extras = {.restart = random_chance(random, 0.1)};
    extras.skips_peaks = random_chance(random, 0.3);
    extras.products = random_chance(random, 0.6) ? random_below(random, 32) & ~PRODUCT_PEAKS : 0;
    extras.upcoming = random_chance(random, 0.7) ? PRODUCTS_MAPPED : random_below(random, 8);
    extras.cube = random_chance(random, 0.25);
    extras.histograms = random_chance(random, 0.25);
    extras.n_regions = random_chance(random, 0.25) ? 1 + random_below(random, 4) : 0;
    extras.n_spectra = random_below(random, extras.n_regions + 1);
    for (uint32_t i = 0; i < extras.n_regions; i++) {
        struct region *region = &extras.regions[i];
        region->last_row = random_below(random, rows);
        region->first_row = random_below(random, region->last_row + 1);
        region->last_column = random_below(random, config->columns);
        region->first_column = random_below(random, region->last_column + 1);
    }
    return extras;
}

static struct traffic draw_traffic(struct random *random, uint32_t n_pixels)
{
    struct traffic traffic = {.seed = random_next(random)};
    traffic.look = random_chance(random, 0.6) ? LOOK_RETURNS : 1 + random_below(random, 2);
    traffic.pixels.first = random_below(random, n_pixels);
    traffic.pixels.count = 1 + random_below(random, n_pixels - traffic.pixels.first);
    traffic.n_events = random_below(random, random_chance(random, 0.3) ? 10 : 600);
    traffic.layout = (uint8_t)random_below(random, 4);
    traffic.word_bytes = random_chance(random, 0.5) ? 2 : 4;
    traffic.uneven = random_chance(random, 0.7);
    traffic.strays = random_chance(random, 0.5);
    traffic.duplicate_1_in = random_chance(random, 0.2) ? 1 + random_below(random, 4) : 0;
    return traffic;
}

uint64_t drawn_run(uint64_t seed, uint32_t window, uint32_t n_frames, bool on_cpu)
{
    struct random random = {last_seed = seed};
    struct tables tables;
    struct rig_setup setup = draw_setup(&random, &tables);
    setup.window = window;
    setup.on_cpu = on_cpu;
    const uint32_t n_pixels = setup.config.shard.first + setup.config.shard.count + 2;
    struct rig *rig = rig_create(&setup);
    for (uint32_t frame = 0; frame < n_frames; frame++) {
        for (uint32_t n_messages = random_below(&random, 5); n_messages > 0; n_messages--) {
            rig_send(rig, draw_traffic(&random, n_pixels));
        }
        const struct rig_extras extras = draw_extras(&random, &setup);
        rig_submit(rig, &extras);
        if (random_chance(&random, 0.1)) {
            draw_maps(&random, &setup.analysis);
            setup.analysis.search.threshold = (float)(3 + random_below(&random, 5));
            rig_change(rig, &setup.analysis);
        }
        if (random_chance(&random, 0.2)) {
            const struct rig_extras asked = draw_extras(&random, &setup);
            rig_describe(rig, &asked);
        }
    }
    return rig_destroy(rig);
}

int drawn_report(void **state)
{
    (void)state;
    print_message("the last seed was %" PRIu64 "\n", last_seed);
    return 0;
}
