#include "tests/backend/expect.h"

#include <string.h>

#include "support/numbers.h"
#include "tests/testing.h"

/* cmocka's own assertions are calls, which is slow over millions of bins. */
#define EXPECT_EQUAL(got, wanted)                                                                  \
    do {                                                                                           \
        if ((got) != (wanted)) {                                                                   \
            assert_int_equal(got, wanted);                                                         \
        }                                                                                          \
    } while (0)

static void expect_same(const char *what, uint32_t pixel, float got, float wanted)
{
    if (got != wanted && !(isnan(got) && isnan(wanted))) {
        fail_msg("%s of pixel %u is %.9g, not %.9g", what, pixel, got, wanted);
    }
}

static void expect_point(const struct analysis_settings *analysis, const struct points *points,
                         size_t i, uint32_t pixel, struct peak peak)
{
    expect_same("position", pixel, points->position[i], peak.position);
    expect_same("width", pixel, points->width[i], peak.width);
    expect_same("counts", pixel, points->counts[i], peak.counts);
    expect_same("background", pixel, points->background[i], peak.background);
    expect_same("significance", pixel, points->significance[i], peak.significance);
    if (analysis->calibration.kind != CALIBRATION_NONE) {
        expect_same("value", pixel, points->value[i],
                    calibration_value(&analysis->calibration, pixel, peak.position));
    }
}

static void expect_peaks(const struct analysis_settings *analysis, const struct results *results,
                         uint32_t pixel, const struct peak *peaks, uint32_t n_found)
{
    const struct points arrays = {.position = results->position,
                                  .counts = results->counts,
                                  .width = results->width,
                                  .background = results->background,
                                  .significance = results->significance,
                                  .value = results->value};
    assert_int_equal(results->count[pixel], n_found);
    for (uint32_t rank = 0; rank < results->n_peaks; rank++) {
        expect_point(analysis, &arrays, (size_t)pixel * results->n_peaks + rank, pixel,
                     rank < n_found ? peaks[rank] : (struct peak){NAN, NAN, NAN, NAN, NAN});
    }
}

static bool are_near(uint32_t a, uint32_t b, uint32_t reach)
{
    return MAX(a, b) - MIN(a, b) <= reach;
}

/* Adds the other pixels that are pooled with one. */
static void add_pooled(const struct reference *reference, const struct analysis_settings *analysis,
                       uint32_t pixel, uint32_t *narrow)
{
    const struct backend_config *config = reference->config;
    if (analysis->pool_reach == 0 || (analysis->mask && analysis->mask[pixel])) {
        return;
    }
    const uint32_t own = config->shard.first + pixel;
    for (uint32_t i = 0, other = config->shard.first; i < config->shard.count; i++, other++) {
        if (other != own &&
            are_near(own / config->columns, other / config->columns, analysis->pool_reach) &&
            are_near(own % config->columns, other % config->columns, analysis->pool_reach)) {
            const uint64_t *counts = reference_row(reference, i, 0);
            for (uint32_t cell = 0; cell < 2 * config->n_bins; cell++) {
                narrow[cell] = (uint32_t)MIN(narrow[cell] + counts[cell], UINT32_MAX);
            }
        }
    }
}

void expect_results(const struct reference *reference, const struct analysis_settings *analysis,
                    unsigned products, struct peak_search *peak_search,
                    const struct results *results)
{
    const uint32_t n_bins = reference->config->n_bins;
    uint32_t *narrow = test_malloc(2 * sizeof(uint32_t) * n_bins);
    uint32_t n_points = 0;
    for (uint32_t pixel = 0; pixel < reference->config->shard.count; pixel++) {
        const uint64_t *counts = reference_row(reference, pixel, 0);
        uint64_t totals[2] = {0};
        bool saturated = false;
        for (uint32_t cell = 0; cell < 2 * n_bins; cell++) {
            totals[cell >= n_bins] += counts[cell];
            saturated |= counts[cell] > UINT32_MAX;
            narrow[cell] = (uint32_t)MIN(counts[cell], UINT32_MAX);
        }
        assert_int_equal(results->saturated[pixel], saturated);
        if (!(products & PRODUCTS_SEARCHED)) {
            continue;
        }

        add_pooled(reference, analysis, pixel, narrow);
        struct peak peaks[MAX_PEAKS];
        const uint32_t *first = analysis->searched == SEARCHED_INVALID ? narrow + n_bins : narrow;
        const uint32_t *added = analysis->searched == SEARCHED_BOTH ? narrow + n_bins : NULL;
        const uint32_t n_found =
            peak_search_run(peak_search, &analysis->search, first, added, peaks);
        if (products & PRODUCT_PEAKS) {
            assert_int_equal(results->valid[pixel], totals[0]);
            assert_int_equal(results->invalid[pixel], totals[1]);
            expect_peaks(analysis, results, pixel, peaks, n_found);
        }
        for (uint32_t rank = 0; (products & PRODUCT_POINTS) && rank < n_found; rank++) {
            assert_int_equal(results->points.pixel[n_points],
                             reference->config->shard.first + pixel);
            expect_point(analysis, &results->points, n_points++, pixel, peaks[rank]);
        }
    }
    if (products & PRODUCT_POINTS) {
        assert_int_equal(*results->points.n_points, n_points);
    }
    test_free(narrow);
}

void expect_regions(const struct reference *reference, const struct region *regions,
                    uint32_t n_regions, const uint64_t *got)
{
    const struct backend_config *config = reference->config;
    for (const struct region *region = regions; region < regions + n_regions; region++) {
        for (uint32_t cell = 0; cell < 2 * config->n_bins; cell++, got++) {
            uint64_t wanted = 0;
            for (uint32_t pixel = 0; pixel < config->shard.count; pixel++) {
                const uint32_t row = (config->shard.first + pixel) / config->columns;
                const uint32_t column = (config->shard.first + pixel) % config->columns;
                if (row >= region->first_row && row <= region->last_row &&
                    column >= region->first_column && column <= region->last_column) {
                    wanted += MIN(reference_row(reference, pixel, 0)[cell], UINT32_MAX);
                }
            }
            EXPECT_EQUAL(*got, wanted);
        }
    }
}

static uint32_t element(const uint8_t *array, size_t bytes, size_t index)
{
    uint32_t value = 0;
    memcpy(&value, array + index * bytes, bytes);
    return value;
}

void expect_cube(const struct reference *reference, struct cube_layout layout, const uint8_t *got)
{
    struct cube_header header;
    memcpy(&header, got, sizeof(header));
    const size_t data_bytes = unsigned_bytes(header.largest);
    uint32_t n_entries = 0;
    assert_int_equal(element(got + layout.indptr_offset, sizeof(uint32_t), 0), 0);
    for (uint32_t pixel = 0; pixel < reference->config->shard.count; pixel++) {
        const uint64_t *counts = reference_row(reference, pixel, 0);
        for (uint32_t cell = 0; cell < 2 * reference->config->n_bins; cell++) {
            if (counts[cell]) {
                EXPECT_EQUAL(element(got + layout.indices_offset, layout.index_bytes, n_entries),
                             cell);
                EXPECT_EQUAL(element(got + layout.data_offset, data_bytes, n_entries),
                             counts[cell]);
                n_entries++;
            }
        }
        assert_int_equal(element(got + layout.indptr_offset, sizeof(uint32_t), pixel + 1),
                         n_entries);
    }
    assert_int_equal(header.n_entries, n_entries);
}

void expect_histograms(const struct reference *reference, const uint32_t *got)
{
    for (uint32_t side = 0; side < 2; side++) {
        for (uint32_t pixel = 0; pixel < reference->config->shard.count; pixel++) {
            const uint64_t *counts = reference_row(reference, pixel, side);
            for (uint32_t bin = 0; bin < reference->config->n_bins; bin++, got++) {
                EXPECT_EQUAL(*got, MIN(counts[bin], UINT32_MAX));
            }
        }
    }
}
