#include "tools/cli/feed/framer.h"

#include <math.h>

#include "support/numbers.h"

uint32_t framer_slice_ticks(const struct framing *framing)
{
    return (uint32_t)round(framing->frame_ms * TPX3_TICKS_PER_MS / ceil(framing->frame_ms));
}

void framer_init(struct framer *framer, const struct framing *framing, struct frame_sink sink)
{
    framer->binning.settings = framing->binning;
    framer->sink = sink;
    framer->frame_hits = framing->frame_hits;
    framer->slice_ticks = framer_slice_ticks(framing);
    framer->frame_slices = (uint32_t)ceil(framing->frame_ms);
}

/* ---- Frames ---- */

static void next_frame(struct framer *framer)
{
    if (framer->frame) {
        framer->sink.commit(framer->sink.context);
    }
    const uint64_t ticks =
        framer->start_ticks - (uint64_t)framer->slices_done * framer->slice_ticks;
    framer->frame = framer->sink.claim(framer->sink.context);
    framer->frame->time_ns = (int64_t)ticks < 0 ? 0 : ticks * TPX3_TICK_NS;
    framer->frame->is_last = false;
    framer->frame->n_hits = 0;
}

/* A frame ends only when the next begins, so that the last one can be marked. */
static void begin_slice(struct framer *framer)
{
    if (framer->slices_done == framer->frame_slices) {
        framer->slices_done = 0;
        if (framer->frame) {
            next_frame(framer);
        }
    }
}

static struct hit_frame *frame_with_room(struct framer *framer)
{
    if (!framer->frame || framer->frame->n_hits == framer->frame_hits) {
        next_frame(framer);
    }
    return framer->frame;
}

static void take_hits(struct framer *framer, const struct slice_hit *hits, size_t n_hits)
{
    while (n_hits) {
        struct hit_frame *frame = frame_with_room(framer);
        const size_t n = MIN(n_hits, framer->frame_hits - frame->n_hits);
        binning_bin(&framer->binning, hits, n, frame->pixels + frame->n_hits,
                    frame->words + frame->n_hits);
        frame->n_hits += n;
        hits += n;
        n_hits -= n;
    }
}

static void take_edges(struct framer *framer, const struct slice_hit *edges, size_t n_edges)
{
    if (!framer->frame) {
        next_frame(framer);
    }
    for (size_t i = 0; i < n_edges; i++) {
        binning_add_edge(&framer->binning, edges[i].value);
    }
}

static void take_stray(struct framer *framer, struct slice_hit hit)
{
    if (framer->binning.settings.measure == MEASURE_TOT) {
        take_hits(framer, &hit, 1);
        return;
    }
    struct hit_frame *frame = frame_with_room(framer);
    frame->pixels[frame->n_hits] = hit.pixel;
    frame->words[frame->n_hits++] = BINNING_INVALID;
}

/* ---- Moving on ---- */

static void pass(struct framer *framer, uint64_t count)
{
    framer->start_ticks += count * framer->slice_ticks;
    binning_pass(&framer->binning, count * framer->slice_ticks * TPX3_FINE_PER_TICK);
}

static void pass_silence(struct framer *framer, uint64_t count)
{
    const uint64_t n_frames = count / framer->frame_slices;
    const uint64_t n_unsent = n_frames - MIN(n_frames, FRAMER_MAX_EMPTY_FRAMES);
    pass(framer, n_unsent * framer->frame_slices);
    for (count -= n_unsent * framer->frame_slices; count;) {
        begin_slice(framer);
        const uint32_t step = (uint32_t)MIN(count, framer->frame_slices - framer->slices_done);
        pass(framer, step);
        framer->slices_done += step;
        count -= step;
    }
}

static void start(struct framer *framer, int64_t slice)
{
    const int64_t per_frame = framer->frame_slices;
    framer->start_ticks = (uint64_t)slice * framer->slice_ticks;
    framer->slices_done = (uint32_t)((slice % per_frame + per_frame) % per_frame);
}

static void finish(struct framer *framer)
{
    if (framer->frame) {
        framer->frame->is_last = true;
        framer->sink.commit(framer->sink.context);
        framer->frame = NULL;
    }
}

static void take_step(struct framer *framer, const struct step *step)
{
    switch (step->kind) {
    case STEP_START:
        start(framer, (int64_t)step->count);
        break;
    case STEP_BEGIN_SLICE:
        begin_slice(framer);
        break;
    case STEP_EDGES:
        take_edges(framer, step->block->hits, step->count);
        break;
    case STEP_SORT_EDGES:
        binning_sort_edges(&framer->binning);
        break;
    case STEP_HITS:
        take_hits(framer, step->block->hits, step->count);
        break;
    case STEP_END_SLICE:
        pass(framer, 1);
        framer->slices_done++;
        break;
    case STEP_SILENCE:
        pass_silence(framer, step->count);
        break;
    case STEP_STRAY:
        take_stray(framer, step->hit);
        break;
    case STEP_FORGET_EDGES:
        binning_forget_edges(&framer->binning);
        break;
    case STEP_PAUSE:
        if (framer->frame && framer->frame->n_hits) {
            next_frame(framer);
        }
        break;
    case STEP_FINISH:
        finish(framer);
        break;
    }
}

void framer_follow(struct framer *framer, const struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->n_steps; i++) {
        take_step(framer, &parcel->steps[i]);
    }
}
