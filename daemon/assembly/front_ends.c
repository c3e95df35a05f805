#include "daemon/assembly/front_ends.h"

#include <stdlib.h>
#include <string.h>

bool front_ends_init(struct front_ends *table, struct pixel_range shard)
{
    struct front_end *all = calloc(shard.count, sizeof(*all));
    *table =
        (struct front_ends){shard, {all, all}, calloc(shard.count + 1, 1), calloc(shard.count, 1)};
    if (!all || !table->is_first || !table->mask) {
        return false;
    }
    table->all.end += shard.count;
    *all = (struct front_end){.count = shard.count, .lane = NO_LANE};
    table->is_first[0] = table->is_first[shard.count] = true;
    return true;
}

void front_ends_clear(struct front_ends *table)
{
    free(table->all.begin);
    free(table->is_first);
    free(table->mask);
}

static void resize(struct front_ends *table, struct front_end *one, uint32_t count)
{
    one->count = count;
    one->is_masked = !memchr(table->mask + (one - table->all.begin), 0, count);
}

uint32_t front_ends_split(struct front_ends *table, uint32_t pixel)
{
    const uint32_t first =
        (uint32_t)((uint8_t *)memrchr(table->is_first, true, pixel + 1) - table->is_first);
    if (first < pixel) {
        struct front_end *lower = table->all.begin + first, *upper = table->all.begin + pixel;
        *upper = *lower;
        resize(table, upper, lower->count - (pixel - first));
        resize(table, lower, pixel - first);
        table->is_first[pixel] = true;
    }
    return first;
}

void front_ends_merge(struct front_ends *table, struct front_end_span span)
{
    const uint32_t count = (uint32_t)(span.end - span.begin);
    if (span.begin->count < count) {
        memset(table->is_first + (span.begin - table->all.begin) + 1, false, count - 1);
        resize(table, span.begin, count);
    }
}

struct front_end_span front_ends_of(const struct front_ends *table,
                                    const struct pixhist_header *header)
{
    const struct pixel_range own =
        pixel_overlap(table->shard, header->first_pixel, header->pixel_count);
    return (struct front_end_span){table->all.begin + own.first,
                                   table->all.begin + own.first + own.count};
}

void front_ends_set_mask(struct front_ends *table, const uint8_t *mask)
{
    memcpy(table->mask, mask, table->shard.count);
    FOR_FRONT_ENDS (one, table->all) {
        resize(table, one, one->count);
    }
}
