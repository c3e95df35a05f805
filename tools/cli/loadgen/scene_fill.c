/* scene_fill.c - draws a pixel's events from its truth.
 * The events are numbered source by source, so that totals are exact, and each has random bits of
 * its own, so that a part can start anywhere. A message holds them scattered, as if by arrival. */
#include <math.h>
#include <pthread.h>

#include "support/numbers.h"
#include "support/random.h"
#include "tools/cli/loadgen/scene.h"

enum {
    QUANTILE_BITS = 12,
    N_QUANTILES = 1 << QUANTILE_BITS,
    QUANTILE_FRACTION_BITS = 16,
    FRACTION_BITS = 32, /* Of a position in fixed point. */
};

enum shape {
    SHAPE_PULSE,
    SHAPE_FLAT,
    SHAPE_RAMP,
};

struct source {
    enum shape shape;
    uint32_t events, flag;
    int64_t centre, sigma; /* Fixed point. */
};

/* Where the events that a message takes from one pixel go. */
struct cursor {
    void *words;
    unsigned word_bytes;
    size_t stride;        /* In words, from one place to the next. */
    uint32_t n_places;    /* Each is visited once, since... */
    uint32_t place, step; /* ...the step is coprime to their number. */
    uint32_t to_skip, to_write;
    uint32_t bins;
    bool is_uneven;
    struct random random;
};

static int32_t normal_quantile[N_QUANTILES];

static void tabulate_normal(void)
{
    for (int i = 0; i < N_QUANTILES; i++) {
        double x = 0;
        for (int round = 0; round < 16; round++) { /* Newton's method. */
            const double excess = erfc(-x / M_SQRT2) / 2 - (i + 0.5) / N_QUANTILES;
            x -= excess * sqrt(2 * M_PI) * exp(x * x / 2);
        }
        normal_quantile[i] = (int32_t)lround(ldexp(x, QUANTILE_FRACTION_BITS));
    }
}

/* In fixed point, from the lower edge of bin 0. */
static inline int64_t draw_position(const struct source *source, uint64_t bits, uint32_t bins)
{
    const uint32_t low = (uint32_t)bits, high = (uint32_t)(bits >> 32);
    if (source->shape == SHAPE_PULSE) {
        return source->centre + source->sigma * normal_quantile[low % N_QUANTILES];
    }
    return (int64_t)(source->shape == SHAPE_RAMP ? MIN(low, high) : low) * bins;
}

/* An uneven bin's edge lies anywhere within half a bin of its place. */
static inline uint32_t bin_of(int64_t position, const struct cursor *cursor)
{
    int64_t bin = position >> FRACTION_BITS;
    if (cursor->is_uneven) {
        const int64_t shifted = position + (INT64_C(1) << (FRACTION_BITS - 1));
        const int64_t edge = shifted >> FRACTION_BITS;
        bin = edge - ((uint32_t)shifted < (uint32_t)random_mix(0, (uint64_t)edge));
    }
    return (uint32_t)CLAMP(bin, 0, (int64_t)cursor->bins - 1);
}

static void draw_source(struct cursor *cursor, struct source source)
{
    const uint32_t skipped = MIN(cursor->to_skip, source.events);
    const uint32_t n_events = MIN(cursor->to_write, source.events - skipped);
    struct cursor at = *cursor; /* A copy stays in registers, since no word can alias it. */
    for (uint32_t i = 0; i < n_events; i++) {
        const int64_t position = draw_position(&source, random_next(&at.random), at.bins);
        const uint32_t word = bin_of(position, &at) | source.flag;
        if (at.word_bytes == 2) {
            ((uint16_t *)at.words)[at.place * at.stride] = (uint16_t)word;
        } else {
            ((uint32_t *)at.words)[at.place * at.stride] = word;
        }
        at.place += at.step;
        at.place -= at.place >= at.n_places ? at.n_places : 0;
    }
    at.to_skip -= skipped;
    at.to_write -= n_events;
    *cursor = at;
}

static void fill_pixel(const struct scene_frame *frame, uint32_t pixel, struct cursor cursor)
{
    const struct scene_truth truth = scene_truth(frame, pixel);
    cursor.random.state = random_mix(frame->seed, pixel);
    cursor.place = random_below(&cursor.random, cursor.n_places);
    random_skip(&cursor.random, cursor.to_skip);
    const int kind = frame->scene->kind;
    struct source background = {
        .shape = kind == SCENE_SPECTRUM || kind == SCENE_CROWDED ? SHAPE_RAMP : SHAPE_FLAT,
        .events = truth.valid,
    };
    for (unsigned i = 0; i < truth.n_returns; i++) {
        const struct scene_return *peak = &truth.returns[i];
        const struct source pulse = {
            .shape = SHAPE_PULSE,
            .events = peak->events,
            .centre = (int64_t)ldexp(peak->position + 0.5, FRACTION_BITS),
            .sigma = (int64_t)ldexp(peak->sigma, FRACTION_BITS - QUANTILE_FRACTION_BITS),
        };
        draw_source(&cursor, pulse);
        background.events -= peak->events;
    }
    draw_source(&cursor, background);
    const uint32_t top_bit = UINT32_C(1) << (8 * cursor.word_bytes - 1);
    draw_source(&cursor, (struct source){SHAPE_FLAT, .events = truth.invalid, .flag = top_bit});
}

static uint32_t common_divisor(uint32_t a, uint32_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static uint32_t coprime_step(uint32_t n)
{
    uint32_t step = (uint32_t)(0.618 * n); /* The golden ratio spreads neighbours furthest. */
    while (common_divisor(n, step) != 1) {
        step++;
    }
    return step;
}

static void fill_table(const struct pixhist_header *header, uint32_t *table)
{
    const size_t n_entries = pixhist_table_bytes(header) / sizeof(*table);
    for (uint32_t i = 0; i < n_entries; i++) {
        table[i] = header->layout == PIXHIST_COUNTED
                       ? header->event_count / header->pixel_count
                       : header->first_pixel + i % header->pixel_count;
    }
}

void scene_fill(const struct scene_frame *frame, const struct pixhist_header *header,
                uint32_t first_event, void *payload)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tabulate_normal);
    fill_table(header, payload);
    const uint32_t per_pixel = header->event_count / header->pixel_count;
    const bool interleaved = header->layout == PIXHIST_BY_SHOT || header->layout == PIXHIST_LIST;
    struct cursor cursor = {
        .word_bytes = header->word_bytes,
        .stride = interleaved ? header->pixel_count : 1,
        .n_places = per_pixel,
        .step = coprime_step(per_pixel),
        .to_skip = first_event,
        .to_write = per_pixel,
        .bins = (uint32_t)frame->scene->bins,
        .is_uneven = frame->scene->kind == SCENE_UNEVEN,
    };
    char *words = (char *)payload + pixhist_table_bytes(header);
    const size_t pixel_bytes = (size_t)(interleaved ? 1 : per_pixel) * header->word_bytes;
    for (uint32_t i = 0; i < header->pixel_count; i++) {
        cursor.words = words + i * pixel_bytes;
        fill_pixel(frame, header->first_pixel + i, cursor);
    }
}
