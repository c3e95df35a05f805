#include "tools/cli/feed/slices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

#define TICKS_PER_MS (1e6 / TPX3_TICK_NS)

struct slices *slices_create(const struct slices_settings *settings, struct frame_sink sink)
{
    struct slices *slices = calloc(1, sizeof(*slices));
    if (!slices) {
        return NULL;
    }
    /* A slice is a whole fraction of a frame, and at most a millisecond. */
    slices->frame_slices = (uint32_t)ceil(settings->frame_ms);
    slices->slice_ticks = (uint32_t)round(settings->frame_ms * TICKS_PER_MS / slices->frame_slices);
    slices->n_slices = (uint32_t)ceil(settings->hold_ms * TICKS_PER_MS / slices->slice_ticks) + 1;
    slices->frame_hits = settings->frame_hits;
    slices->binning.settings = settings->binning;
    slices->sink = sink;
    slices->n_blocks = settings->held_hits / SLICES_BLOCK_HITS + 2 * (size_t)slices->n_slices;
    slices->blocks = malloc(slices->n_blocks * sizeof(*slices->blocks));
    slices->hits = calloc(slices->n_slices, sizeof(*slices->hits));
    slices->edges = calloc(slices->n_slices, sizeof(*slices->edges));
    if (!slices->blocks || !slices->hits || !slices->edges) {
        slices_destroy(slices);
        return NULL;
    }
    return slices;
}

void slices_destroy(struct slices *slices)
{
    if (slices) {
        free(slices->blocks);
        free(slices->hits);
        free(slices->edges);
        free(slices);
    }
}

void slices_start(struct slices *slices, uint64_t ticks)
{
    const int64_t first = (int64_t)(ticks / slices->slice_ticks) - (slices->n_slices - 1);
    const int64_t per_frame = slices->frame_slices;
    slices->start_ticks = (uint64_t)first * slices->slice_ticks;
    slices->slices_done = (uint32_t)((first % per_frame + per_frame) % per_frame);
}

/* ---- Lists ---- */

bool slices_extend(struct slices *slices, struct hit_list *list)
{
    if (slices->n_blocks_held == slices->n_blocks) {
        return false;
    }
    struct hit_block *block = slices->free_blocks;
    if (block) {
        slices->free_blocks = block->next;
    } else {
        block = &slices->blocks[slices->n_blocks_touched++];
    }
    slices->n_blocks_held++;
    block->next = NULL;
    *(list->last ? &list->last->next : &list->first) = block;
    list->last = block;
    list->next = block->hits;
    list->end = block->hits + SLICES_BLOCK_HITS;
    return true;
}

/* Empties the oldest slice's list into `take`, and moves the others up. */
static void release_list(struct slices *slices, struct hit_list *lists,
                         void (*take)(struct slices *, const struct slice_hit *, size_t))
{
    for (struct hit_block *block = lists->first, *next; block; block = next) {
        next = block->next;
        take(slices, block->hits, next ? SLICES_BLOCK_HITS : lists->next - block->hits);
        block->next = slices->free_blocks;
        slices->free_blocks = block;
        slices->n_blocks_held--;
    }
    memmove(lists, lists + 1, (slices->n_slices - 1) * sizeof(*lists));
    lists[slices->n_slices - 1] = (struct hit_list){0};
}

/* ---- Frames ---- */

static void next_frame(struct slices *slices)
{
    if (slices->frame) {
        slices->sink.commit(slices->sink.context);
    }
    const uint64_t ticks =
        slices->start_ticks - (uint64_t)slices->slices_done * slices->slice_ticks;
    slices->frame = slices->sink.claim(slices->sink.context);
    slices->frame->time_ns = (int64_t)ticks < 0 ? 0 : ticks * TPX3_TICK_NS;
    slices->frame->is_last = false;
    slices->frame->n_hits = 0;
}

/* A frame ends only when the next begins, so that the last one can be marked. */
static void begin_slice(struct slices *slices)
{
    if (slices->slices_done == slices->frame_slices) {
        slices->slices_done = 0;
        if (slices->frame) {
            next_frame(slices);
        }
    }
}

static struct hit_frame *frame_with_room(struct slices *slices)
{
    if (!slices->frame || slices->frame->n_hits == slices->frame_hits) {
        next_frame(slices);
    }
    return slices->frame;
}

static void take_hits(struct slices *slices, const struct slice_hit *hits, size_t n_hits)
{
    while (n_hits) {
        struct hit_frame *frame = frame_with_room(slices);
        const size_t n = MIN(n_hits, slices->frame_hits - frame->n_hits);
        binning_bin(&slices->binning, hits, n, frame->pixels + frame->n_hits,
                    frame->words + frame->n_hits);
        frame->n_hits += n;
        hits += n;
        n_hits -= n;
    }
}

static void take_edges(struct slices *slices, const struct slice_hit *edges, size_t n_edges)
{
    if (!slices->frame) {
        next_frame(slices);
    }
    for (size_t i = 0; i < n_edges; i++) {
        binning_add_edge(&slices->binning, edges[i].value);
    }
}

void slices_add_stray(struct slices *slices, struct slice_hit hit)
{
    if (slices->binning.settings.measure == MEASURE_TOT) {
        take_hits(slices, &hit, 1);
        return;
    }
    struct hit_frame *frame = frame_with_room(slices);
    frame->pixels[frame->n_hits] = hit.pixel;
    frame->words[frame->n_hits++] = BINNING_INVALID;
}

/* ---- Moving on ---- */

static void pass(struct slices *slices, uint64_t count)
{
    slices->start_ticks += count * slices->slice_ticks;
    binning_pass(&slices->binning, count * slices->slice_ticks * TPX3_FINE_PER_TICK);
}

static void release_slice(struct slices *slices)
{
    begin_slice(slices);
    release_list(slices, slices->edges, take_edges);
    binning_sort_edges(&slices->binning);
    release_list(slices, slices->hits, take_hits);
    pass(slices, 1);
    slices->slices_done++;
}

static void pass_silence(struct slices *slices, uint64_t count)
{
    const uint64_t n_frames = count / slices->frame_slices;
    const uint64_t n_unsent = n_frames - MIN(n_frames, SLICES_MAX_EMPTY_FRAMES);
    pass(slices, n_unsent * slices->frame_slices);
    for (count -= n_unsent * slices->frame_slices; count;) {
        begin_slice(slices);
        const uint32_t step = (uint32_t)MIN(count, slices->frame_slices - slices->slices_done);
        pass(slices, step);
        slices->slices_done += step;
        count -= step;
    }
}

void slices_advance(struct slices *slices, uint64_t count)
{
    for (; count && slices->n_blocks_held; count--) {
        release_slice(slices);
    }
    pass_silence(slices, count);
}

void slices_drain(struct slices *slices)
{
    while (slices->n_blocks_held) {
        release_slice(slices);
    }
}

void slices_finish(struct slices *slices)
{
    slices_drain(slices);
    if (slices->frame) {
        slices->frame->is_last = true;
        slices->sink.commit(slices->sink.context);
        slices->frame = NULL;
    }
}
