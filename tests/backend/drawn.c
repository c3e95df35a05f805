#include "tests/backend/drawn.h"

#include <inttypes.h>

#include "support/numbers.h"

enum {
    MAX_ROWS = 5,
    MAX_COLUMNS = 8,
    MOST_PIXELS = MAX_ROWS * MAX_COLUMNS,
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

static struct rig_setup draw_setup(struct random *random, uint8_t *mask)
{
    const uint32_t rows = 1 + random_below(random, MAX_ROWS);
    const uint32_t columns = 1 + random_below(random, MAX_COLUMNS);
    const uint32_t n_bins = 16 + random_below(random, random_chance(random, 0.5) ? 100 : 1500);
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
    setup.analysis.calibration =
        (struct calibration){.kind = random_below(random, 2), .scale = 0.15, .offset = -3};
    for (size_t i = 0; i < MOST_PIXELS; i++) {
        mask[i] = random_chance(random, 0.2);
    }
    setup.analysis.mask = random_chance(random, 0.4) ? mask : NULL;
    return setup;
}

static struct rig_extras draw_extras(struct random *random, const struct rig_setup *setup)
{
    const struct backend_config *config = &setup->config;
    const uint32_t rows = howmany(config->shard.first + config->shard.count, config->columns);
    struct rig_extras extras = {.restart = random_chance(random, 0.1)};
    extras.skips_search = random_chance(random, 0.15);
    extras.cube = random_chance(random, 0.25);
    extras.histograms = random_chance(random, 0.25);
    extras.n_regions = random_chance(random, 0.25) ? 1 + random_below(random, 4) : 0;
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

void drawn_run(uint64_t seed, uint32_t window, uint32_t n_frames)
{
    struct random random = {last_seed = seed};
    uint8_t mask[MOST_PIXELS];
    struct rig_setup setup = draw_setup(&random, mask);
    setup.window = window;
    const uint32_t n_pixels = setup.config.shard.first + setup.config.shard.count + 2;
    struct rig *rig = rig_create(&setup);
    for (uint32_t frame = 0; frame < n_frames; frame++) {
        for (uint32_t n_messages = random_below(&random, 5); n_messages > 0; n_messages--) {
            rig_send(rig, draw_traffic(&random, n_pixels));
        }
        const struct rig_extras extras = draw_extras(&random, &setup);
        rig_submit(rig, &extras);
    }
    rig_destroy(rig);
}

int drawn_report(void **state)
{
    (void)state;
    print_message("the last seed was %" PRIu64 "\n", last_seed);
    return 0;
}
