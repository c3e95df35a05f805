/* Result messages: whatever the reader accepts can be walked, and lies inside the message. */
#include <pixhist.h>

#include "proto/decode.h"
#include "support/numbers.h"
#include "tests/fuzz/fuzzing.h"

static volatile uint64_t sink;

static void read_elements(const struct pixhist_array *array, size_t n_elements)
{
    for (size_t i = 0; i < n_elements; i++) {
        sink = array->type == PIXHIST_F32 ? pixhist_array_float(array, i) > 0
                                          : pixhist_array_uint(array, i);
    }
}

static void walk(struct pixhist_value value)
{
    if (value.kind == PIXHIST_ARRAY) {
        read_elements(&value.array, value.array.shape[0] * value.array.shape[1]);
    } else if (value.kind == PIXHIST_TEXT) {
        free(exact_copy(value.data, value.bytes));
    } else if (value.kind == PIXHIST_MAP || value.kind == PIXHIST_ITEMS) {
        sink = pixhist_get(value, "frame").uint;
        for (struct pixhist_value item; (item = pixhist_next(&value)).kind != PIXHIST_ABSENT;) {
            walk(item);
        }
        REQUIRE(value.bytes == 0);
    }
}

static void read_peaks(const struct result_fields *frame)
{
    const struct pixhist_array of_pixels[] = {frame->count, frame->flags, frame->valid,
                                              frame->invalid, frame->frames_present};
    const struct pixhist_array of_peaks[] = {frame->position, frame->counts, frame->width,
                                             frame->background, frame->significance};
    for (size_t i = 0; i < ARRAY_SIZE(of_pixels); i++) {
        read_elements(&of_pixels[i], frame->pixel_count);
    }
    for (size_t i = 0; i < ARRAY_SIZE(of_peaks); i++) {
        read_elements(&of_peaks[i], (size_t)frame->pixel_count * frame->max_peaks);
    }
    REQUIRE((uint64_t)frame->first_pixel + frame->pixel_count <=
            (uint64_t)frame->rows * frame->columns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct pixhist_result result;
    if (!pixhist_result_decode(&result, data, bytes)) {
        walk(result.map);
    }
    struct result_fields frame;
    struct error error;
    if (decode_peaks(&frame, data, bytes, &error) == 0) {
        read_peaks(&frame);
    }
    return 0;
}
