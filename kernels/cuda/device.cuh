/* device.cuh - how batches and histograms lie in the GPU's memory, and the kernels that use them.
 * The launch functions only enqueue; their errors are left for cudaGetLastError(). */
#pragma once
#include <cuda_runtime.h>

#include "kernels/cuda/schedule.h"
#include "kernels/peaks/warp.h"

struct geometry {
    pixel_range shard;
    uint32_t columns, n_bins;
    uint32_t pitch;         /* n_bins, rounded up so that every histogram starts on 16 bytes. */
    word_format formats[2]; /* For 16- and 32-bit words. */
};

struct device_batch {
    const uint8_t *data;
    schedule schedule;
    const uint8_t *mask; /* Or NULL. */

    __device__ const segment *segments() const
    {
        return reinterpret_cast<const segment *>(data + schedule.segments_offset);
    }
    __device__ const segment &segment_of_task(uint32_t task) const
    {
        uint32_t low = 0, high = schedule.n_segments;
        while (high - low > 1) {
            const uint32_t middle = (low + high) / 2;
            (segments()[middle].first_task <= task ? low : high) = middle;
        }
        return segments()[low];
    }
};

using count64 = unsigned long long; /* What atomicAdd() takes. */

/* Every pixel's histograms and totals. `side` is 0 for valid and 1 for invalid.
 *
 * A count has 64 bits, whose halves lie apart. Hardly any count has an upper half, so events and
 * the search move half as much memory. */
struct store {
    uint32_t *low;   /* [pixel][side][pitch] */
    uint32_t *high;  /* Likewise. NULL in a store for one frame, which can't fill the lower. */
    count64 *totals; /* [side][pixel], and then the sum of each pixel's upper halves. */
    uint32_t pitch, n_pixels;

    __device__ size_t cell(uint32_t pixel, uint32_t side, uint32_t bin) const
    {
        return (size_t{pixel} * 2 + side) * pitch + bin;
    }
    __device__ count64 &total(uint32_t pixel, uint32_t side) const
    {
        return totals[size_t{side} * n_pixels + pixel];
    }
    __device__ count64 &carries(uint32_t pixel) const
    {
        return total(pixel, 2);
    }
    __device__ bool is_saturated(uint32_t pixel) const
    {
        return high && carries(pixel);
    }
    __device__ bool is_empty(uint32_t pixel) const
    {
        return (total(pixel, 0) | total(pixel, 1)) == 0;
    }
    /* After `change` was added to a lower half that held `old`. */
    __device__ void carry(uint32_t pixel, size_t cell, uint32_t old, int change) const
    {
        const int carried = static_cast<int>((int64_t{old} + change) >> 32);
        if (carried) {
            atomicAdd(&high[cell], carried);
            atomicAdd(&carries(pixel), static_cast<count64>(carried));
        }
    }
    __device__ uint64_t exact(uint32_t pixel, uint32_t side, uint32_t bin) const
    {
        const size_t i = cell(pixel, side, bin);
        return (is_saturated(pixel) ? uint64_t{high[i]} << 32 : 0) + low[i];
    }
    __device__ uint32_t at(uint32_t pixel, uint32_t side, uint32_t bin) const
    {
        return saturate(exact(pixel, side, bin));
    }
};

/* What hist_global adds events to. Any of it may be left out. */
struct additions {
    int sign; /* 1, or -1 to subtract. */
    struct store store;
    bool to_bins, to_totals;
    unsigned maps; /* The products whose tallies are added to. */
    struct tallies tallies;
    uint8_t *stale; /* Set for each pixel that changes. */
    uint32_t *outcomes;
};

/* What a job's kernels count for each other. It starts zeroed. */
struct job_counters {
    uint32_t n_listed, n_spilled;
    count64 largest_count, largest_total;
};

/* What the search kernels need beside the histograms. */
struct search_task {
    search_params params;
    enum searched searched;
    struct calibration calibration;
    struct results results;
};

/* The pixels that are left for search_shared and for search_spilled. */
struct search_lists {
    job_counters *counters;
    uint32_t *listed, *spilled;
};

struct pooling {
    pixel_range shard;
    uint32_t columns, reach;
    const uint8_t *mask; /* Or NULL. */
};

/* Launch shapes, from the occupancy API and the device's properties. */
struct shapes {
    int hist_threads, hist_blocks;
    int readout_threads, readout_blocks;
    size_t search_shared_bytes; /* 0 if a histogram does not fit a block's shared memory. */
    int spill_blocks;
    size_t spill_bytes;  /* Of global memory, where such histograms are searched. */
    uint32_t frame_rows; /* The pixels for which a stream has room in hist_pixel_global. */
};

struct launcher {
    struct geometry geometry;
    struct shapes shapes;
    cudaStream_t stream;

    /* Enough blocks of readout_threads for so many threads, but no more than run at once. */
    uint32_t blocks_for(size_t n_threads) const
    {
        const size_t n_blocks = (n_threads + shapes.readout_threads - 1) / shapes.readout_threads;
        return n_blocks < static_cast<size_t>(shapes.readout_blocks) ? n_blocks
                                                                     : shapes.readout_blocks;
    }
};

cudaError_t shape_hist(shapes &shapes);
cudaError_t shape_search(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device);
cudaError_t shape_hist_pixel(shapes &shapes, const geometry &geometry,
                             const cudaDeviceProp &device);
cudaError_t shape_readout(shapes &shapes);

/* Fills in the payloads of a batch whose segments are there already. `slot` is the batch in pinned
 * memory, and `d_data` is batch.data. */
void launch_fetch(cudaStream_t stream, const device_batch &batch, const uint8_t *slot,
                  uint8_t *d_data);

void launch_hist(const launcher &on, const device_batch &batch, const additions &to);

/* The histograms in a store for one frame must have been emptied already, by subtracting it. */
void launch_empty(const launcher &on, store store);

/* Searches the pixels that are `stale` or pool one that is; at most `most` of them. If that is
 * NULL, it searches all. */
void launch_search(const launcher &on, store store, const search_task &task, pooling pooling,
                   const uint8_t *d_stale, uint32_t most, search_lists lists);
/* Must follow launch_search() and launch_hist_pixel_sum(). */
void launch_search_spilled(const launcher &on, store store, const search_task &task,
                           pooling pooling, search_lists lists, uint64_t *d_spill);

/* These three build the histograms and search them in one launch, for batches with an index. They
 * count every outcome but OUTCOME_FOREIGN. The first two are for a frame alone, and also write its
 * totals. `d_rows` is all zero before and after. */
void launch_hist_pixel_global(const launcher &on, const device_batch &batch, uint32_t *d_rows,
                              const search_task &task);
void launch_hist_pixel_shared(const launcher &on, const device_batch &batch,
                              const search_task &task);
void launch_hist_pixel_sum(const launcher &on, const device_batch &added,
                           const device_batch &expired, store store, const search_task &task,
                           search_lists lists);

/* Writes `saturated`, and if asked `valid` and `invalid`. */
void launch_totals(const launcher &on, store store, const results &results, bool all);

/* Makes the tallies of a set of products from the histograms. */
void launch_tallies(const launcher &on, store store, const tallies &tallies, unsigned maps);

/* These three write straight to pinned host memory, since only the GPU knows how much of it the
 * points and the counts need. `d_tiles` has room for points_tiles() elements. */
void launch_points(const launcher &on, const search_task &task, uint32_t *d_tiles,
                   const points &out);
void launch_maps(const launcher &on, store store, const tallies &tallies, unsigned products,
                 job_counters *d_counters, const maps &out);
struct spectra_task {
    struct calibration calibration;
    spectrum_axis axis;
    const region *regions;
    uint32_t n_regions;
    count64 *d_parts; /* Room for one spectrum; all zero before and after. */
};
void launch_spectra(const launcher &on, store store, const spectra_task &task,
                    job_counters *d_counters, double *out);
uint32_t points_tiles(uint32_t n_pixels);

/* d_out is u64[region][side][bin]. */
void launch_regions(const launcher &on, store store, const region *regions, uint32_t n_regions,
                    uint64_t *d_out);

void launch_cube(const launcher &on, store store, const cube_layout &layout, uint8_t *d_out);

/* d_out is u32[side][pixel][bin]. */
void launch_histograms(const launcher &on, store store, uint32_t *d_out);

/* For kernels whose threads, or warps, stride over their work. */
__device__ inline uint32_t grid_thread()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline uint32_t grid_threads()
{
    return gridDim.x * blockDim.x;
}

/* Every thread gets the result. */
template <typename T>
__device__ T warp_sum(T value)
{
    for (uint32_t step = WARP / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    return value;
}

#if __CUDA_ARCH__ >= 800
__device__ inline uint32_t warp_sum(uint32_t value)
{
    return __reduce_add_sync(WHOLE_WARP, value);
}
#endif

template <typename T>
__device__ T warp_max(T value)
{
    for (uint32_t step = WARP / 2; step > 0; step /= 2) {
        value = max(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    }
    return value;
}
