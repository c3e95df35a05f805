#include "tools/cli/loadgen/score.h"

#include <math.h>
#include <pixhist/results.h>
#include <string.h>

#include "support/numbers.h"
#include "support/random.h"

static void judge_peaks(struct accuracy *accuracy, const struct scene_truth *truth,
                        const struct result_fields *frame, size_t index)
{
    const unsigned n_peaks = ((const uint8_t *)frame->count.data)[index];
    float position[MAX_PEAKS];
    memcpy(position, (const char *)frame->position.data + index * frame->max_peaks * sizeof(float),
           n_peaks * sizeof(float));
    unsigned explained = 0; /* A bit for each peak. */
    for (unsigned r = 0; r < truth->n_returns; r++) {
        const struct scene_return *wanted = &truth->returns[r];
        double nearest = INFINITY;
        for (unsigned p = 0; p < n_peaks; p++) {
            const double distance = fabs(position[p] - wanted->position);
            nearest = distance < nearest ? distance : nearest;
            explained |= (unsigned)(distance <= MAX(3 * wanted->sigma, 1)) << p;
        }
        if (r < frame->max_peaks) { /* With fewer slots than returns, the brightest are due. */
            accuracy->returns++;
            const bool is_found = nearest <= 1 + truth->slack;
            accuracy->found += is_found;
            accuracy->squared_error += is_found ? nearest * nearest : 0;
        }
    }
    accuracy->false_peaks += n_peaks - (unsigned)__builtin_popcount(explained);
}

static struct accuracy judge_pixels(const struct load *load, const struct scene_frame *scene,
                                    const struct result_fields *frame)
{
    struct accuracy accuracy = {0};
    for (uint32_t i = 0; i < frame->pixel_count; i++) {
        const uint32_t pixel = frame->first_pixel + i;
        const uint64_t valid = pixhist_array_uint(&frame->valid, i);
        const uint64_t invalid = pixhist_array_uint(&frame->invalid, i);
        accuracy.events += valid + invalid;
        /* The clock cuts where it likes: a frame may hold several chunks, or a part of one. */
        const bool too_few = load->free_running && valid + invalid < load->scene.events;
        if (((const uint8_t *)frame->flags.data)[i] || too_few ||
            pixel - load->first_pixel >= load->pixel_count) {
            continue;
        }
        const struct scene_truth truth = scene_truth(scene, pixel);
        accuracy.pixels++;
        accuracy.wrong_totals +=
            !load->free_running && (valid != truth.valid || invalid != truth.invalid);
        judge_peaks(&accuracy, &truth, frame, i);
    }
    return accuracy;
}

/* A sum over the words, so that none waits for the one before. */
static uint64_t digest_bytes(uint64_t seed, const void *data, size_t bytes)
{
    uint64_t sum = 0, word = 0;
    size_t at = 0;
    for (; at + sizeof(word) <= bytes; at += sizeof(word)) {
        memcpy(&word, (const char *)data + at, sizeof(word));
        sum += random_next(&(struct random){word ^ (seed + at * RANDOM_INCREMENT)});
    }
    memcpy(&word, (const char *)data + at, bytes - at);
    return random_mix(sum ^ seed, word);
}

/* Of all that judge_pixels() reads. */
static uint64_t digest_of(const struct scene_frame *scene, const struct result_fields *frame)
{
    const size_t n = frame->pixel_count;
    uint64_t digest = random_mix(scene->seed, frame->first_pixel);
    digest = digest_bytes(digest, frame->count.data, n);
    digest = digest_bytes(digest, frame->flags.data, n);
    digest = digest_bytes(digest, frame->valid.data, n * sizeof(uint64_t));
    digest = digest_bytes(digest, frame->invalid.data, n * sizeof(uint64_t));
    return digest_bytes(digest, frame->position.data, n * frame->max_peaks * sizeof(float));
}

static void merge_accuracy(struct accuracy *sum, const struct accuracy *more)
{
    sum->events += more->events;
    sum->pixels += more->pixels;
    sum->wrong_totals += more->wrong_totals;
    sum->returns += more->returns;
    sum->found += more->found;
    sum->squared_error += more->squared_error;
    sum->false_peaks += more->false_peaks;
}

static bool lacks_several_modules(const struct load *load, const struct result_fields *frame)
{
    uint64_t lacking = UINT64_MAX;
    for (uint32_t i = 0; i < frame->pixel_count; i++) {
        const uint64_t place = frame->first_pixel + i - load->first_pixel;
        if (((const uint8_t *)frame->flags.data)[i] & PIXHIST_MISSING &&
            place < load->pixel_count) {
            const uint64_t module = ((place + 1) * load->modules - 1) / load->pixel_count;
            if (module > lacking) {
                return true;
            }
            lacking = module;
        }
    }
    return false;
}

void score_add(struct score *score, const struct load *load, const struct result_fields *frame,
               uint64_t now_unix_ns)
{
    score->frames++;
    score->complete += frame->complete;
    score->lacking_several += !frame->complete && lacks_several_modules(load, frame);
    latency_histogram_add(&score->in_daemon, frame->latency_ns);
    if (frame->time_ns && frame->time_ns <= now_unix_ns) {
        latency_histogram_add(&score->end_to_end, now_unix_ns - frame->time_ns);
    }
    if (frame->frames != 1) {
        return;
    }
    const struct scene_frame scene = scene_at(&load->scene, frame->frame);
    const uint64_t digest = digest_of(&scene, frame);
    struct cached_accuracy *cached =
        &score->cache[frame->frame % MAX(load->scene.cycle, 1) % SCORE_CACHE_ENTRIES];
    if (cached->digest != digest) {
        *cached = (struct cached_accuracy){digest, judge_pixels(load, &scene, frame)};
    }
    merge_accuracy(&score->accuracy, &cached->accuracy);
}

static void merge_latency(struct latency_histogram *sum, const struct latency_histogram *more)
{
    sum->count += more->count;
    sum->sum_ns += more->sum_ns;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        sum->bucket[i] += more->bucket[i];
    }
}

void score_merge(struct score *sum, const struct score *more)
{
    sum->frames += more->frames;
    sum->complete += more->complete;
    sum->lacking_several += more->lacking_several;
    merge_accuracy(&sum->accuracy, &more->accuracy);
    merge_latency(&sum->in_daemon, &more->in_daemon);
    merge_latency(&sum->end_to_end, &more->end_to_end);
}
