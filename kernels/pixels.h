/* pixels.h - ranges and rectangles of pixels. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "kernels/portable.h"

/* The pixels that a daemon serves, or those of them that a message covers. */
struct pixel_range {
    uint32_t first, count;
};

/* The part of `shard` that the pixels cover, counted from the shard's first pixel. */
PORTABLE struct pixel_range pixel_overlap(struct pixel_range shard, uint32_t first, uint32_t count)
{
    const uint64_t shard_end = (uint64_t)shard.first + shard.count;
    const uint64_t begin = first > shard.first ? first : shard.first;
    const uint64_t end = (uint64_t)first + count < shard_end ? (uint64_t)first + count : shard_end;
    struct pixel_range overlap = {0, 0};
    if (begin < end) {
        overlap.first = (uint32_t)(begin - shard.first);
        overlap.count = (uint32_t)(end - begin);
    }
    return overlap;
}

/* A rectangle of the detector, inclusive. Only the pixels of the shard count. */
struct region {
    uint32_t first_row, last_row, first_column, last_column;
};

/* `pixel` is detector-wide. */
PORTABLE bool region_holds(const struct region *region, uint32_t columns, uint32_t pixel)
{
    const uint32_t row = pixel / columns, column = pixel % columns;
    return row >= region->first_row && row <= region->last_row && column >= region->first_column &&
           column <= region->last_column;
}

/* The pixels of a region's row that lie in the shard, counted from the shard's first. */
PORTABLE struct pixel_range region_row(struct pixel_range shard, uint32_t columns,
                                       const struct region *region, uint32_t row)
{
    return pixel_overlap(shard, row * columns + region->first_column,
                         region->last_column - region->first_column + 1);
}

/* A masked pixel is searched alone, and so has no peaks. */
PORTABLE uint32_t pool_reach_of(uint32_t reach, const uint8_t *mask, uint32_t pixel)
{
    return mask && mask[pixel] ? 0 : reach;
}

/* The region that is pooled for a pixel of the shard. Its last rows may lie past the detector's. */
PORTABLE struct region region_around(struct pixel_range shard, uint32_t columns, uint32_t pixel,
                                     uint32_t reach)
{
    const uint32_t row = (shard.first + pixel) / columns, column = (shard.first + pixel) % columns;
    const struct region region = {row > reach ? row - reach : 0, row + reach,
                                  column > reach ? column - reach : 0,
                                  column + reach < columns ? column + reach : columns - 1};
    return region;
}
