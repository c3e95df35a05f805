#include "kernels/cuda/schedule.h"

#include <string.h>

#include "support/numbers.h"

static struct pixel_range pixels_of(struct pixel_range shard, const struct segment *segment)
{
    return pixel_overlap(shard, segment->first_pixel, segment->pixel_count);
}

/* Leaves in steps[p] how much more weight lies on pixel p than on the one before it. */
static void find_steps(const struct batch *batch, struct pixel_range shard, bool by_events,
                       uint32_t *steps)
{
    const struct segment *segments = batch_segments(batch);
    memset(steps, 0, (shard.count + 1) * sizeof(*steps));
    for (uint32_t i = 0; i < batch->n_segments; i++) {
        const struct pixel_range pixels = pixels_of(shard, &segments[i]);
        const uint32_t weight = by_events ? segments[i].most_per_pixel : 1;
        steps[pixels.first] += weight;
        steps[pixels.first + pixels.count] -= weight;
    }
}

static bool fits_16_bits(const struct batch *batch, struct pixel_range shard, uint32_t *work)
{
    find_steps(batch, shard, true, work);
    uint32_t bound = 0, largest = 0;
    for (uint32_t pixel = 0; pixel < shard.count; pixel++) {
        bound += work[pixel];
        largest = MAX(largest, bound);
    }
    return largest <= UINT16_MAX;
}

static void write_index(const struct batch *batch, struct pixel_range shard, uint32_t *start,
                        uint32_t *work)
{
    const struct segment *segments = batch_segments(batch);
    uint32_t *numbers = start + shard.count + 1;
    uint32_t n_covering = 0, n_entries = 0;
    find_steps(batch, shard, false, work);
    for (uint32_t pixel = 0; pixel < shard.count; pixel++) {
        n_covering += work[pixel];
        start[pixel] = work[pixel] = n_entries;
        n_entries += n_covering;
    }
    start[shard.count] = n_entries;
    for (uint32_t i = 0; i < batch->n_segments; i++) {
        const struct pixel_range pixels = pixels_of(shard, &segments[i]);
        for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
            numbers[work[pixel]++] = i;
        }
    }
}

struct schedule schedule_batch(const struct batch *batch, struct pixel_range shard, bool want_index,
                               uint32_t *work)
{
    struct segment *segments = batch_segments(batch);
    struct schedule schedule = {
        .upload_bytes = batch_sealed_bytes(batch),
        .segments_offset = (uint32_t)batch->payload_bytes,
        .n_segments = batch->n_segments,
        .n_events = batch->n_events,
    };
    size_t index_bytes = (shard.count + 1) * sizeof(uint32_t);
    for (uint32_t i = 0; i < batch->n_segments; i++) {
        segments[i].first_task = schedule.n_tasks;
        schedule.n_tasks += howmany(segments[i].event_count, TASK_EVENTS);
        index_bytes += pixels_of(shard, &segments[i]).count * sizeof(uint32_t);
        schedule.has_loans |= segments[i].is_lent;
        want_index &= segments[i].layout != PIXHIST_LIST;
    }
    if (want_index && batch->n_events / INDEXED_EVENTS >= shard.count &&
        index_bytes <= batch->capacity - schedule.upload_bytes &&
        fits_16_bits(batch, shard, work)) {
        schedule.index_offset = (uint32_t)schedule.upload_bytes;
        schedule.upload_bytes += index_bytes;
        write_index(batch, shard, (uint32_t *)(batch->data + schedule.index_offset), work);
    }
    return schedule;
}
