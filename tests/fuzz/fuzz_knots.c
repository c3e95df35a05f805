/* Calibration CSV: refused by file name, or accepted as knots that can be interpolated. */
#include "daemon/config/calibration_file.h"
#include "tests/fuzz/fuzzing.h"

static const struct calibration_shard SHARD = {
    .n_detector_pixels = 16, .first_pixel = 2, .pixel_count = 8, .n_bins = 100};

static void check_pixel(const struct calibration *calibration, uint32_t pixel)
{
    const uint32_t start = calibration->knot_start[pixel];
    const uint32_t n_knots = calibration->knot_count[pixel];
    REQUIRE(n_knots != 1);
    for (uint32_t i = start; i < start + n_knots; i++) {
        REQUIRE(isfinite(calibration->knot_bin[i]) && isfinite(calibration->knot_value[i]));
        REQUIRE(i == start || calibration->knot_bin[i - 1] < calibration->knot_bin[i]);
    }
    REQUIRE(!isnan(calibration_value(calibration, pixel, 100.5F)) == (n_knots > 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    const struct span text = {(const char *)data, (const char *)data + bytes};
    struct calibration calibration = {0};
    struct error error = {""};
    if (calibration_file_parse(&calibration, text, "fuzz.csv", SHARD, &error)) {
        REQUIRE(strstr(error.text, "fuzz.csv"));
        return 0;
    }
    for (uint32_t pixel = 0; pixel < SHARD.pixel_count; pixel++) {
        check_pixel(&calibration, pixel);
    }
    calibration_clear(&calibration);
    return 0;
}
