/* The search at sizes and counts that events sent to a daemon would take too long to reach. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/peak_search.h"
#include "kernels/peaks/boxes.h"
#include "kernels/peaks/clear_tops.h"
#include "kernels/peaks/distinct.h"
#include "kernels/peaks/noise.h"
#include "kernels/peaks/ranking.h"
#include "kernels/peaks/significance.h"
#include "support/random.h"
#include "tests/testing.h"

static uint32_t counts[MAX_BINS];
static struct peak peaks[MAX_PEAKS];

static struct search_params whole(uint32_t n_bins)
{
    return (struct search_params){n_bins, 0, n_bins - 1, 4, SEARCH_DEFAULT_THRESHOLD, 0, false};
}

static void fill(uint32_t n_bins, uint32_t level)
{
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        counts[bin] = level;
    }
}

static void add_pulse(uint32_t n_bins, double position, double sigma, double photons)
{
    const double reach = 8 * sigma + 1;
    for (int bin = (int)fmax(position - reach, 0); bin < fmin(position + reach, n_bins); bin++) {
        const double x = (bin - position) / (sigma * M_SQRT2), half = 0.5 / (sigma * M_SQRT2);
        counts[bin] += (uint32_t)llround(0.5 * photons * (erf(x + half) - erf(x - half)));
    }
}

static uint32_t search(struct search_params params, const uint32_t *added)
{
    struct peak_search *peak_search = peak_search_create(params.n_bins);
    assert_non_null(peak_search);
    const uint32_t n_peaks = peak_search_run(peak_search, &params, counts, added, peaks);
    peak_search_destroy(peak_search);
    return n_peaks;
}

static void assert_peak(struct peak peak, double position, double sigma, double photons)
{
    assert_float_equal(peak.position, position, 0.02 * sigma);
    assert_float_equal(peak.width, sigma, 0.05 * sigma);
    assert_float_equal(peak.counts, photons, 0.03 * photons);
}

static void test_every_width_is_measured_in_every_size_of_histogram(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {16, 17, 33, 128, 1000, 4097, 16384, MAX_BINS};
    static const double sigmas[] = {1, 1.5, 2.5, 4, 7, 12, 25, 60, 130, 200};
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        for (size_t k = 0; k < sizeof(sigmas) / sizeof(*sigmas) && 12 * sigmas[k] < sizes[i]; k++) {
            const double position = 0.47 * sizes[i];
            struct search_params params = whole(sizes[i]);
            fill(sizes[i], 20);
            add_pulse(sizes[i], position, sigmas[k], 1e5);
            for (int given = 0; given < 2; given++) {
                params.sigma = given ? (float)sigmas[k] : 0;
                assert_int_equal(search(params, NULL), 1);
                assert_peak(peaks[0], position, sigmas[k], 1e5);
            }
        }
    }
}

static void test_totals_past_32_bits_keep_a_faint_peak_beside_a_huge_one(void **state)
{
    (void)state;
    fill(8192, 1000000000);
    add_pulse(8192, 2000.25, 3, 2e10);
    add_pulse(8192, 6000.75, 5, 2e6);
    assert_int_equal(search(whole(8192), NULL), 2);
    assert_peak(peaks[0], 2000.25, 3, 2e10);
    assert_peak(peaks[1], 6000.75, 5, 2e6);
    assert_float_equal(peaks[1].background, 1e9, 1e3);

    assert_int_equal(search(whole(8192), counts), 2);
    assert_peak(peaks[0], 2000.25, 3, 4e10);
}

static void test_saturated_bins_are_no_peak(void **state)
{
    (void)state;
    fill(MAX_BINS, UINT32_MAX);
    assert_int_equal(search(whole(MAX_BINS), counts), 0);
}

static void test_the_best_of_hundreds_of_peaks_come_first(void **state)
{
    (void)state;
    fill(16384, 5);
    for (int i = 0; i < 200; i++) {
        add_pulse(16384, 50 + 80 * i, 2, 1000 + 50 * (i * 73 % 200));
    }
    struct search_params params = whole(16384);
    params.max_peaks = MAX_PEAKS;
    assert_int_equal(search(params, NULL), MAX_PEAKS);
    for (int rank = 0; rank < MAX_PEAKS; rank++) {
        assert_float_equal(peaks[rank].counts, 1000 + 50 * (199 - rank), 20);
    }
}

static double spread(struct random *random, double low, double high)
{
    return low * pow(high / low, random_unit(random));
}

static void fill_with_noise(uint32_t n_bins, double level, double noise, struct random *random)
{
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        counts[bin] = (uint32_t)(level + (noise * sqrt(level) + 1) * random_unit(random));
    }
}

static void draw_gate(struct search_params *params, struct random *random)
{
    params->first_bin = (uint32_t)spread(random, 1, params->n_bins) - 1;
    params->last_bin -= (uint32_t)((params->n_bins - params->first_bin) * random_unit(random));
}

static void test_any_input_and_settings_give_sound_peaks_from_the_gate_alone(void **state)
{
    (void)state;
    struct random random = {1};
    uint32_t n_seen = 0;
    for (int trial = 0; trial < 3000; trial++) {
        struct search_params params = whole((uint32_t)spread(&random, 16, 5000));
        const uint32_t n_bins = params.n_bins;
        const double level = spread(&random, 1e-3, 1e8), noise = spread(&random, 0.3, 10);
        fill_with_noise(n_bins, level, noise, &random);
        for (int i = trial % 12; i > 0; i--) {
            add_pulse(n_bins, n_bins * random_unit(&random), spread(&random, 0.2, 100),
                      spread(&random, 3, 1e9));
        }
        if (trial % 2) {
            draw_gate(&params, &random);
        }
        params.sigma = trial % 3 ? 0 : (float)spread(&random, 0.01, 1e5);
        params.threshold = (float)spread(&random, 0.1, 100);

        const uint32_t n_peaks = search(params, NULL);
        struct peak before[MAX_PEAKS];
        memcpy(before, peaks, sizeof(before));
        for (uint32_t i = 0; i < n_peaks; i++) {
            assert_true(peaks[i].position >= params.first_bin);
            assert_true(peaks[i].position <= params.last_bin);
            assert_true(peaks[i].counts > 0 && peaks[i].width > 0 && peaks[i].background >= 0);
            assert_true(isfinite(peaks[i].counts + peaks[i].width + peaks[i].background));
            assert_true(isfinite(peaks[i].significance));
            assert_true(peaks[i].significance >= params.threshold);
            assert_true(i == 0 || peaks[i].significance <= peaks[i - 1].significance);
        }
        for (uint32_t bin = 0; bin < n_bins; bin++) {
            counts[bin] = bin < params.first_bin || bin > params.last_bin ? ~bin : counts[bin];
        }
        assert_int_equal(search(params, NULL), n_peaks);
        assert_memory_equal(peaks, before, n_peaks * sizeof(*peaks));
        n_seen += n_peaks;
    }
    assert_true(n_seen > 1000);
}

/* The search as the shared headers define it: every tile of every level, with no short cuts. */
static uint32_t search_plainly(const struct search_params *params, struct peak *found)
{
    static uint64_t entries[MAX_BINS + PREFIX_PADDING];
    for (uint32_t bin = 0; bin <= params->last_bin; bin++) {
        entries[bin + 1] = entries[bin] + (bin >= params->first_bin ? counts[bin] : 0);
    }
    const struct prefix_sums prefix =
        noise_scaled(prefix_of_gate(entries, sizeof(*entries), params));
    const struct levels levels = sieve_levels(params);
    const float sigmas = sieve_sigmas(params);
    struct candidates list = {0};
    for (int level = levels.first; level < levels.end; level++) {
        for (int index = 0; index < level_tiles(level, (int)params->n_bins); index++) {
            const struct tile tile = level_tile(level, index);
            const float bar =
                sieve_bar(sieve_plain_floor(&prefix, level, index), level_width(level), sigmas);
            struct bumps bumps;
            bumps_of_tile(&bumps, &prefix, tile);
            for (uint32_t tops = bumps_tops(&bumps, tile.span, bar, sigmas); tops;
                 tops &= tops - 1) {
                const struct candidate candidate =
                    box_as_candidate(&prefix, tile_box(tile, set_first(tops)), params);
                if (candidate.sigmas > 0) {
                    candidates_add(&list, &candidate);
                }
            }
        }
    }
    clear_tops_add(&list, &prefix);
    struct peak fits[MAX_CANDIDATES];
    const uint32_t distinct = distinct_candidates(&list, params);
    for (uint32_t rest = distinct; rest; rest &= rest - 1) {
        const int place = set_first(rest);
        fits[place] = peak_of_candidate(&prefix, &list, distinct, place, params);
    }
    return rank_peaks(fits, &list, distinct, 0, params, found);
}

static void test_the_short_cuts_of_the_sieve_change_no_result(void **state)
{
    (void)state;
    struct random random = {2};
    uint32_t n_seen = 0;
    for (int trial = 0; trial < 4000; trial++) {
        struct search_params params = whole((uint32_t)spread(&random, 16, 9000));
        const uint32_t n_bins = params.n_bins;
        const double level = spread(&random, 1e-3, 100);
        fill_with_noise(n_bins, level, 3, &random);
        for (int i = trial % 12; i > 0; i--) {
            add_pulse(n_bins, n_bins * random_unit(&random), spread(&random, 0.2, 200),
                      spread(&random, 2, 1e4));
        }
        if (trial % 2) {
            draw_gate(&params, &random);
        }
        params.max_peaks = MAX_PEAKS;
        params.sigma = trial % 3 ? 0 : (float)spread(&random, 0.1, 1000);
        params.threshold = (float)spread(&random, 1, 10);

        struct peak expected[MAX_PEAKS];
        const uint32_t n_peaks = search_plainly(&params, expected);
        assert_int_equal(search(params, NULL), n_peaks);
        assert_memory_equal(peaks, expected, n_peaks * sizeof(*peaks));
        n_seen += n_peaks;
    }
    assert_true(n_seen > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_width_is_measured_in_every_size_of_histogram),
        cmocka_unit_test(test_totals_past_32_bits_keep_a_faint_peak_beside_a_huge_one),
        cmocka_unit_test(test_saturated_bins_are_no_peak),
        cmocka_unit_test(test_the_best_of_hundreds_of_peaks_come_first),
        cmocka_unit_test(test_any_input_and_settings_give_sound_peaks_from_the_gate_alone),
        cmocka_unit_test(test_the_short_cuts_of_the_sieve_change_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
