#include "tools/cli/sim/score.h"

#include <math.h>
#include <string.h>

#include "support/numbers.h"

static void judge_peaks(struct score *score, const struct scene_truth *truth,
                        const struct peaks_frame *frame, size_t index)
{
    const unsigned n_peaks = ((const uint8_t *)frame->count.data)[index];
    float position[PEAKS_FRAME_MAX_PEAKS];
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
            score->returns++;
            score->found += nearest <= 1;
            score->squared_error += nearest <= 1 ? nearest * nearest : 0;
        }
    }
    score->false_peaks += n_peaks - (unsigned)__builtin_popcount(explained);
}

void score_add(struct score *score, const struct load *load, const struct peaks_frame *frame,
               uint64_t now_unix_ns)
{
    score->frames++;
    score->complete += frame->complete;
    latency_add(&score->in_daemon, frame->latency_ns);
    if (frame->time_ns && frame->time_ns <= now_unix_ns) {
        latency_add(&score->end_to_end, now_unix_ns - frame->time_ns);
    }
    const struct scene_frame scene = scene_at(&load->scene, frame->frame);
    for (uint32_t i = 0; i < frame->pixel_count && frame->frames == 1; i++) {
        const uint32_t pixel = frame->first_pixel + i;
        const uint64_t valid = pixhist_array_uint(&frame->valid, i);
        const uint64_t invalid = pixhist_array_uint(&frame->invalid, i);
        score->events += valid + invalid;
        /* The clock cuts where it likes: a frame may hold several chunks, or a part of one. */
        const bool too_few = load->free_running && valid + invalid < load->scene.events;
        if (((const uint8_t *)frame->flags.data)[i] || too_few ||
            pixel - load->first_pixel >= load->pixel_count) {
            continue;
        }
        const struct scene_truth truth = scene_truth(&scene, pixel);
        score->pixels++;
        score->wrong_totals +=
            !load->free_running && (valid != truth.valid || invalid != truth.invalid);
        judge_peaks(score, &truth, frame, i);
    }
}

static void merge_latency(struct latency *sum, const struct latency *more)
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
    sum->events += more->events;
    sum->pixels += more->pixels;
    sum->wrong_totals += more->wrong_totals;
    sum->returns += more->returns;
    sum->found += more->found;
    sum->squared_error += more->squared_error;
    sum->false_peaks += more->false_peaks;
    merge_latency(&sum->in_daemon, &more->in_daemon);
    merge_latency(&sum->end_to_end, &more->end_to_end);
}
