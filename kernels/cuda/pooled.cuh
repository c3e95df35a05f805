/* pooled.cuh - loads the sum of the histograms around a pixel.
 * Cost: reads every searched row once for each pixel that pools it, mostly from L2. */
#pragma once
#include "kernels/cuda/pixel.cuh"

__device__ inline region pool_of(const pooling &pooling, uint32_t pixel)
{
    return region_around(pooling.shard, pooling.columns, pixel,
                         pool_reach_of(pooling.reach, pooling.mask, pixel));
}

template <typename Visit>
__device__ void for_pixels_of(const pooling &pooling, const region &pool, Visit visit)
{
    for (uint32_t row = pool.first_row; row <= pool.last_row; row++) {
        const pixel_range pixels = region_row(pooling.shard, pooling.columns, &pool, row);
#pragma unroll 3
        for (uint32_t k = 0; k < pixels.count; k++) {
            visit(pixels.first + k);
        }
    }
}

/* Count must hold the pooled total. If that has only 32 bits, no searched bin is saturated. */
template <int THREADS, typename Count>
__device__ void load_pooled(store store, const pooling &pooling, uint32_t pixel,
                            enum searched searched, Count *counts)
{
    const region pool = pool_of(pooling, pixel);
    for (uint32_t q = threadIdx.x; q < store.pitch / QUAD; q += THREADS) {
        quad<Count> out = {};
#pragma unroll 1
        for (uint32_t side = !(searched & SEARCHED_VALID); searched >> side; side++) {
            quad<Count> sum = {};
            for_pixels_of(pooling, pool, [&](uint32_t other) {
                const size_t cell = store.cell(other, side, q * QUAD);
                const auto low = *reinterpret_cast<const quad<uint32_t> *>(store.low + cell);
                const bool has_high = sizeof(Count) > sizeof(uint32_t) && store.is_saturated(other);
                for (uint32_t i = 0; i < QUAD; i++) {
                    sum.at[i] += has_high && store.high[cell + i] ? UINT32_MAX : low.at[i];
                }
            });
            for (uint32_t i = 0; i < QUAD; i++) {
                out.at[i] += saturate(sum.at[i]);
            }
        }
        reinterpret_cast<quad<Count> *>(counts)[q] = out;
    }
}
