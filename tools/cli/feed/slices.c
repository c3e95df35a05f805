#include "tools/cli/feed/slices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/feed/bulk.h"

struct slices *slices_create(const struct slices_settings *settings, struct parcel_post post)
{
    struct slices *slices = calloc(1, sizeof(*slices));
    if (!slices) {
        return NULL;
    }
    slices->slice_ticks = framer_slice_ticks(&settings->framing);
    slices->n_slices =
        (uint32_t)ceil(settings->hold_ms * TPX3_TICKS_PER_MS / slices->slice_ticks) + 1;
    slices->measure = settings->framing.binning.measure;
    slices->post = post;
    slices->parcel = post.exchange(post.context, NULL);
    slices->n_blocks = settings->held_hits / FRAMER_BLOCK_HITS + 2 * (size_t)slices->n_slices;
    slices->blocks = bulk_calloc(slices->n_blocks + post.n_parcels * FRAMER_PARCEL_STEPS,
                                 sizeof(*slices->blocks));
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

/* ---- Parcels ---- */

void slices_post(struct slices *slices)
{
    if (!slices->parcel->n_steps) {
        return;
    }
    struct parcel *parcel = slices->post.exchange(slices->post.context, slices->parcel);
    for (; parcel->n_steps; parcel->n_steps--) {
        struct hit_block *block = parcel->steps[parcel->n_steps - 1].block;
        if (block) {
            block->next = slices->free_blocks;
            slices->free_blocks = block;
        }
    }
    slices->parcel = parcel;
}

static void add_step(struct slices *slices, struct step step)
{
    slices->parcel->steps[slices->parcel->n_steps++] = step;
    if (slices->parcel->n_steps == FRAMER_PARCEL_STEPS) {
        slices_post(slices);
    }
}

void slices_start(struct slices *slices, uint64_t ticks)
{
    const uint64_t first = ticks / slices->slice_ticks - (slices->n_slices - 1);
    slices->start_ticks = first * slices->slice_ticks;
    add_step(slices, (struct step){.kind = STEP_START, .count = first});
}

void slices_add_stray(struct slices *slices, struct slice_hit hit)
{
    add_step(slices, (struct step){.kind = STEP_STRAY, .hit = hit});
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
    list->end = block->hits + FRAMER_BLOCK_HITS;
    return true;
}

/* Hands over the oldest slice's list, and moves the others up. */
static void release_list(struct slices *slices, struct hit_list *lists, enum step_kind kind)
{
    for (struct hit_block *block = lists->first, *next; block; block = next) {
        next = block->next;
        const size_t count = next ? FRAMER_BLOCK_HITS : lists->next - block->hits;
        add_step(slices, (struct step){.kind = kind, .count = count, .block = block});
        slices->n_blocks_held--;
    }
    memmove(lists, lists + 1, (slices->n_slices - 1) * sizeof(*lists));
    lists[slices->n_slices - 1] = (struct hit_list){0};
}

/* ---- Moving on ---- */

static void release_slice(struct slices *slices)
{
    add_step(slices, (struct step){.kind = STEP_BEGIN_SLICE});
    release_list(slices, slices->edges, STEP_EDGES);
    add_step(slices, (struct step){.kind = STEP_SORT_EDGES});
    release_list(slices, slices->hits, STEP_HITS);
    add_step(slices, (struct step){.kind = STEP_END_SLICE});
    slices->start_ticks += slices->slice_ticks;
}

void slices_advance(struct slices *slices, uint64_t count)
{
    for (; count && slices->n_blocks_held; count--) {
        release_slice(slices);
    }
    if (count) {
        add_step(slices, (struct step){.kind = STEP_SILENCE, .count = count});
        slices->start_ticks += count * slices->slice_ticks;
    }
}

static void drain(struct slices *slices)
{
    while (slices->n_blocks_held) {
        release_slice(slices);
    }
}

void slices_restart(struct slices *slices)
{
    drain(slices);
    add_step(slices, (struct step){.kind = STEP_FORGET_EDGES});
}

void slices_pause(struct slices *slices)
{
    drain(slices);
    add_step(slices, (struct step){.kind = STEP_PAUSE});
    slices_post(slices);
}

void slices_finish(struct slices *slices)
{
    drain(slices);
    add_step(slices, (struct step){.kind = STEP_FINISH});
    slices_post(slices);
}
