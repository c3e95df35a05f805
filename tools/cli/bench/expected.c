#include "tools/cli/bench/expected.h"

#include <errno.h>
#include <stdlib.h>

#include "support/numbers.h"

static const double TOLERANCE = 1e-6; /* Maps have 32 bits. */

static void add_event(struct expected *expected, uint32_t sample, const void *words,
                      const struct pixhist_header *header, uint32_t event, uint64_t times)
{
    const uint32_t n_bins = expected->analysis->search.n_bins;
    const uint32_t word = header->word_bytes == sizeof(uint16_t) ? ((const uint16_t *)words)[event]
                                                                 : ((const uint32_t *)words)[event];
    if (word < n_bins) { /* An invalid one has its top bit set. */
        expected->valid[(size_t)sample * n_bins + word] += times;
    }
}

/* A scene can give any pixel by itself. */
static void add_scene(struct expected *expected, const struct load *load, uint64_t frame,
                      uint64_t times, void *payload)
{
    for (uint32_t sample = 0; sample < EXPECTED_PIXELS; sample++) {
        struct pixhist_header header =
            load_header(load, (struct block){expected->pixels[sample], 1, 0}, 0);
        header.frame = frame;
        header.layout = PIXHIST_BY_PIXEL;
        load_fill(load, &header, payload);
        for (uint32_t i = 0; i < header.event_count; i++) {
            add_event(expected, sample, payload, &header, i, times);
        }
    }
}

static void add_lists(struct expected *expected, const struct load *load, uint64_t frame,
                      uint64_t times, void *payload)
{
    const uint32_t *pixels = payload;
    for (uint32_t module = 0; module < load->modules; module++) {
        struct block block;
        load_blocks(load, module, module + 1, &block);
        struct pixhist_header header = load_header(load, block, 0);
        header.frame = frame;
        load_fill(load, &header, payload);
        for (uint32_t i = 0; i < header.event_count; i++) {
            unsigned is_sampled = 0;
            for (uint32_t sample = 0; sample < EXPECTED_PIXELS; sample++) {
                is_sampled |= pixels[i] == expected->pixels[sample];
            }
            for (uint32_t sample = 0; is_sampled && sample < EXPECTED_PIXELS; sample++) {
                if (pixels[i] == expected->pixels[sample]) {
                    add_event(expected, sample, pixels + header.event_count, &header, i, times);
                }
            }
        }
    }
}

static uint64_t valid_in_a_frame(const struct load *load)
{
    const struct scene_frame scene = scene_at(&load->scene, 0);
    uint64_t n_valid = load->frame_events;
    for (uint32_t pixel = 0; !load->frame_events && pixel < load->pixel_count; pixel++) {
        n_valid += scene_truth(&scene, pixel).valid;
    }
    return n_valid;
}

int expected_open(struct expected *expected, const struct load *load,
                  const struct analysis_settings *analysis, uint64_t last, uint64_t n_frames,
                  struct error *error)
{
    *expected = (struct expected){analysis, .all_valid = n_frames * valid_in_a_frame(load)};
    for (uint32_t sample = 0; sample < EXPECTED_PIXELS; sample++) {
        expected->pixels[sample] = (load->pixel_count - 1) * sample / (EXPECTED_PIXELS - 1);
    }
    expected->valid = calloc(EXPECTED_PIXELS * load->scene.bins, sizeof(*expected->valid));
    void *payload = calloc(MAX(load->frame_events, load->scene.events), 2 * sizeof(uint32_t));
    const bool has_memory = expected->valid && payload;
    const uint64_t n_different = load->scene.cycle ? MIN(load->scene.cycle, n_frames) : n_frames;
    for (uint64_t age = 0; has_memory && age < n_different; age++) {
        const uint64_t times = howmany(n_frames - age, n_different);
        (load->frame_events ? add_lists : add_scene)(expected, load, last - age, times, payload);
    }
    free(payload);
    return has_memory ? 0 : error_set(error, ENOMEM, "out of memory for checking the results");
}

void expected_close(struct expected *expected)
{
    free(expected->valid);
}

/* A pixel's valid counts in a window or, without one, in all bins; and sums over them. */
struct sums {
    double counts, bins, cosines, sines;
};

static struct sums sums_of(const struct expected *expected, uint32_t sample,
                           const struct map_window *window)
{
    const struct analysis_settings *analysis = expected->analysis;
    const struct map_params *maps = &analysis->maps;
    struct sums sums = {0};
    for (uint32_t bin = 0; bin < analysis->search.n_bins; bin++) {
        const double counts =
            (double)expected->valid[(size_t)sample * analysis->search.n_bins + bin];
        const float centre =
            maps->by_value
                ? calibration_value(&analysis->calibration, expected->pixels[sample], (float)bin)
                : (float)bin;
        if (counts > 0 && (!window || map_window_holds(*window, centre))) {
            const double angle = 2 * M_PI * maps->harmonic * bin / maps->period + maps->phase;
            sums.counts += counts;
            sums.bins += counts * bin;
            sums.cosines += counts * maps->modulation * cos(angle);
            sums.sines += counts * maps->modulation * sin(angle);
        }
    }
    return sums;
}

/* NaN is as near to NaN as can be. */
static bool is_near(const struct pixhist_array *array, size_t index, double wanted)
{
    const double got = pixhist_array_double(array, index);
    return isnan(wanted) ? isnan(got) : fabs(got - wanted) <= TOLERANCE * (1 + fabs(wanted));
}

static bool pixel_is_right(const struct expected *expected, uint32_t sample, enum result_kind kind,
                           const struct result_fields *fields)
{
    const struct map_params *maps = &expected->analysis->maps;
    const size_t pixel = expected->pixels[sample];
    if (kind == RESULT_PEAKS || kind == RESULT_PHASOR) {
        const struct sums sums = sums_of(expected, sample, NULL);
        return kind == RESULT_PEAKS ? pixhist_array_double(&fields->valid, pixel) == sums.counts
                                    : is_near(&fields->g, pixel, sums.cosines / sums.counts) &&
                                          is_near(&fields->s, pixel, sums.sines / sums.counts);
    }
    bool is_right = true;
    for (uint32_t window = 0; window < maps->n_windows; window++) {
        const struct sums sums = sums_of(expected, sample, &maps->windows[window]);
        const size_t i = pixel * maps->n_windows + window;
        is_right &= kind == RESULT_COUNTS ? pixhist_array_double(&fields->counts, i) == sums.counts
                                          : is_near(&fields->mean, i, sums.bins / sums.counts);
    }
    return is_right;
}

static int check_total(const struct expected *expected, const struct pixhist_array *array,
                       struct error *error)
{
    double total = 0;
    for (size_t i = 0; i < array->shape[0] * array->shape[1]; i++) {
        total += pixhist_array_double(array, i);
    }
    const double wanted = (double)expected->all_valid;
    return fabs(total - wanted) <= 1e-9 * wanted
               ? 0
               : error_set(error, EPROTO, "the results hold %.0f of %.0f valid events", total,
                           wanted);
}

int expected_check(const struct expected *expected, enum result_kind kind,
                   const struct result_fields *fields, struct error *error)
{
    const unsigned per_pixel = RESULT_PEAKS | RESULT_COUNTS | RESULT_MEAN | RESULT_PHASOR;
    for (uint32_t sample = 0; (kind & per_pixel) && sample < EXPECTED_PIXELS; sample++) {
        if (!pixel_is_right(expected, sample, kind, fields)) {
            return error_set(error, EPROTO, "the %s of pixel %u is wrong",
                             kind == RESULT_PEAKS ? "total" : "map", expected->pixels[sample]);
        }
    }
    return kind & (RESULT_PEAKS | RESULT_REGION | RESULT_SPECTRUM)
               ? check_total(expected, &fields->valid, error)
               : 0;
}
