#include "tools/cli/watch/picture.h"

#include <math.h>
#include <stdlib.h>

#include "support/numbers.h"
#include "tools/cli/watch/vitals.h"

enum {
    LEGEND_LINES = 2,
    BAR_WIDTH = 32,
    MAX_SAMPLES = 4096, /* For the scale. */
};

struct color {
    uint8_t red, green, blue;
};

static const struct color NO_PEAK = {18, 18, 18}, MISSING = {255, 0, 255}, MASKED = {135, 135, 135};
static const struct color RAMP[] = {{190, 25, 20},  {250, 125, 30}, {235, 215, 55}, {110, 230, 85},
                                    {30, 200, 200}, {60, 120, 240}, {60, 40, 150}};

struct canvas {
    FILE *out;
    const struct picture *picture;
    const struct result_fields *frame;
    double low, high; /* The ends of the ramp. */
};

/* NaN where there is nothing to show. */
static double value_at(const struct canvas *canvas, size_t index)
{
    const struct result_fields *frame = canvas->frame;
    if (canvas->picture->quantity == PICTURE_COUNTS) {
        return (double)pixhist_array_uint(&frame->valid, index);
    }
    if (canvas->picture->peak > pixhist_array_uint(&frame->count, index)) {
        return NAN;
    }
    return pixhist_array_float(frame->value.data ? &frame->value : &frame->position,
                               index * frame->max_peaks + canvas->picture->peak - 1);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* From the 1st to the 99th percentile, so that a stray peak does not wash out the rest. */
static void choose_scale(struct canvas *canvas)
{
    double samples[MAX_SAMPLES];
    size_t n = 0;
    const size_t stride = howmany(canvas->frame->pixel_count, MAX_SAMPLES) | 1;
    for (size_t i = 0; i < canvas->frame->pixel_count; i += stride) {
        samples[n] = value_at(canvas, i);
        n += isfinite(samples[n]) != 0;
    }
    qsort(samples, n, sizeof(*samples), compare_doubles);
    canvas->low = n ? samples[n / 100] : 0;
    canvas->high = n ? samples[n - 1 - n / 100] : 0;
}

/* Red is near, or bright. */
static struct color ramp_at(const struct canvas *canvas, double fraction)
{
    const size_t last = ARRAY_SIZE(RAMP) - 1;
    const double along = canvas->picture->quantity == PICTURE_COUNTS ? 1 - fraction : fraction;
    const double place = CLAMP(along, 0, 1) * (double)last;
    const size_t index = MIN((size_t)place, last - 1);
    const struct color a = RAMP[index], b = RAMP[index + 1];
    const double t = place - (double)index;
    return (struct color){(uint8_t)(a.red + t * (b.red - a.red)),
                          (uint8_t)(a.green + t * (b.green - a.green)),
                          (uint8_t)(a.blue + t * (b.blue - a.blue))};
}

static struct color color_at(const struct canvas *canvas, uint32_t row, uint32_t column)
{
    const struct result_fields *frame = canvas->frame;
    const uint32_t index = row * frame->columns + column - frame->first_pixel;
    const bool is_foreign = index >= frame->pixel_count;
    const uint64_t flags = is_foreign ? PIXHIST_MASKED : pixhist_array_uint(&frame->flags, index);
    if (flags & (PIXHIST_MASKED | PIXHIST_MISSING)) {
        return flags & PIXHIST_MASKED ? MASKED : MISSING;
    }
    const double value = value_at(canvas, index), span = canvas->high - canvas->low;
    return isfinite(value) ? ramp_at(canvas, span > 0 ? (value - canvas->low) / span : 0.5)
                           : NO_PEAK;
}

/* The palette's cube has the levels 0, 95, 135, 175, 215 and 255. */
static int cube_level(int intensity)
{
    return intensity < 48 ? 0 : MAX((intensity - 35) / 40, 1);
}

/* `layer` is 38 for the character, 48 for what is behind it. */
static void set_color(const struct canvas *canvas, int layer, struct color color)
{
    if (canvas->picture->true_color) {
        fprintf(canvas->out, "\033[%d;2;%d;%d;%dm", layer, color.red, color.green, color.blue);
    } else {
        fprintf(canvas->out, "\033[%d;5;%dm", layer,
                16 + 36 * cube_level(color.red) + 6 * cube_level(color.green) +
                    cube_level(color.blue));
    }
}

static void draw_image(const struct canvas *canvas, unsigned room_lines)
{
    const struct result_fields *frame = canvas->frame;
    const uint32_t first_row = frame->first_pixel / frame->columns;
    const uint32_t rows =
        (frame->first_pixel + frame->pixel_count - 1) / frame->columns + 1 - first_row;
    const double fit =
        MIN((double)canvas->picture->width / frame->columns, 2.0 * room_lines / rows);
    const double zoom = fit >= 1 ? floor(fit) : fit; /* Enlarged pixels are all of one size. */
    const uint64_t width = (uint64_t)MAX(zoom * frame->columns, 1);
    const uint64_t lines = (uint64_t)CLAMP(ceil(zoom * rows / 2), 1, room_lines);
    for (uint64_t line = 0; line < lines; line++) {
        for (uint64_t x = 0; x < width; x++) {
            const uint32_t column = x * frame->columns / width;
            set_color(canvas, 38, color_at(canvas, first_row + line * rows / lines, column));
            set_color(canvas, 48,
                      color_at(canvas, first_row + (2 * line + 1) * rows / (2 * lines), column));
            fputs("\u2580", canvas->out); /* The upper half block. */
        }
        fputs("\033[m\033[K\n", canvas->out);
    }
}

static void draw_swatch(const struct canvas *canvas, struct color color, const char *label)
{
    set_color(canvas, 48, color);
    fprintf(canvas->out, "  \033[m %s   ", label);
}

static void draw_legend(const struct canvas *canvas)
{
    char unit[VITALS_TEXT_BYTES] = "bins";
    if (canvas->frame->value.data) {
        vitals_copy_text(unit, canvas->frame->unit);
    }
    fprintf(canvas->out, "%.4g ", canvas->low);
    for (int i = 0; i < BAR_WIDTH; i++) {
        set_color(canvas, 48, ramp_at(canvas, i / (BAR_WIDTH - 1.0)));
        fputc(' ', canvas->out);
    }
    fprintf(canvas->out, "\033[m %.4g ", canvas->high);
    if (canvas->picture->quantity == PICTURE_COUNTS) {
        fputs("valid events\033[K\n", canvas->out);
    } else {
        fprintf(canvas->out, "%s, peak %u\033[K\n", unit, (unsigned)canvas->picture->peak);
        draw_swatch(canvas, NO_PEAK, "no peak");
    }
    draw_swatch(canvas, MISSING, "missing");
    draw_swatch(canvas, MASKED, "masked");
    fputs("\033[K", canvas->out);
}

void picture_draw(FILE *out, const struct picture *picture, const struct result_fields *frame)
{
    if (picture->height <= LEGEND_LINES) {
        return;
    }
    struct canvas canvas = {.out = out, .picture = picture, .frame = frame};
    choose_scale(&canvas);
    draw_image(&canvas, picture->height - LEGEND_LINES);
    draw_legend(&canvas);
}
