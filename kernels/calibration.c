#include "kernels/calibration.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void *duplicate(const void *array, size_t bytes)
{
    void *copy = malloc(bytes);
    return copy ? memcpy(copy, array, bytes) : NULL;
}

int calibration_copy(struct calibration *copy, const struct calibration *original)
{
    *copy = *original;
    if (original->kind != CALIBRATION_KNOTS) {
        return 0;
    }
    copy->knot_start = duplicate(original->knot_start, original->n_pixels * sizeof(uint32_t));
    copy->knot_count = duplicate(original->knot_count, original->n_pixels * sizeof(uint32_t));
    copy->knot_bin = duplicate(original->knot_bin, original->n_knots * sizeof(float));
    copy->knot_value = duplicate(original->knot_value, original->n_knots * sizeof(float));
    if (!copy->knot_start || !copy->knot_count || !copy->knot_bin || !copy->knot_value) {
        calibration_clear(copy);
        return -ENOMEM;
    }
    return 0;
}

void calibration_clear(struct calibration *calibration)
{
    free(calibration->knot_start);
    free(calibration->knot_count);
    free(calibration->knot_bin);
    free(calibration->knot_value);
    *calibration = (struct calibration){.kind = CALIBRATION_NONE};
}
