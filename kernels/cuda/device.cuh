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
};

/* The three kinds of histogram store. `side` is 0 for valid and 1 for invalid. A frame's store is
 * all zero between jobs: the search clears what it reads. */

/* One frame, with a bin's two counts in the halves of one word. That halves the memory that the
 * search reads, and is safe while no pixel has 65,536 events. */
struct packed_store {
    uint32_t *words; /* [pixel][pitch] */
    uint32_t pitch;

    __device__ void add(uint32_t pixel, uint32_t side, uint32_t bin, uint32_t n) const
    {
        atomicAdd(words + size_t{pixel} * pitch + bin, n << (16 * side));
    }
    __device__ uint32_t at(uint32_t pixel, uint32_t side, uint32_t bin) const
    {
        return (words[size_t{pixel} * pitch + bin] >> (16 * side)) & 0xffff;
    }
};

template <typename Count>
struct plain_store {
    Count *counts; /* [pixel][side][pitch] */
    uint32_t pitch;
    Count factor; /* 1, or all ones to subtract. */

    __device__ Count *row(uint32_t pixel, uint32_t side) const
    {
        return counts + (size_t{pixel} * 2 + side) * pitch;
    }
    __device__ void add(uint32_t pixel, uint32_t side, uint32_t bin, uint32_t n) const
    {
        atomicAdd(row(pixel, side) + bin, factor * n);
    }
    __device__ uint32_t at(uint32_t pixel, uint32_t side, uint32_t bin) const
    {
        return saturate(row(pixel, side)[bin]);
    }
};

using wide_store = plain_store<uint32_t>;          /* One frame with any number of events. */
using sum_store = plain_store<unsigned long long>; /* Many frames. */

/* What the search kernels need beside the histograms. */
struct search_task {
    search_params params;
    enum searched searched;
    struct calibration calibration;
    struct results results;
    bool skips_search;
};

/* Launch shapes, from the occupancy API and the device's properties. */
struct shapes {
    int hist_threads, hist_blocks;
    int readout_threads, readout_blocks;
    size_t search_shared_bytes; /* 0 if a histogram does not fit a block's shared memory. */
    int spill_blocks;
    size_t spill_bytes; /* Of global memory for each stream, where such histograms are searched. */
};

struct launcher {
    struct geometry geometry;
    struct shapes shapes;
    cudaStream_t stream;
    uint64_t *d_spill;
};

cudaError_t shape_hist(shapes &shapes);
cudaError_t shape_search(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device);
cudaError_t prepare_hist_pixel(const cudaDeviceProp &device);
cudaError_t prepare_pooled_search(const cudaDeviceProp &device);
cudaError_t shape_readout(shapes &shapes);

/* Adds a batch to a store, and its events' outcomes to d_outcomes unless that is NULL. */
template <typename Store>
void launch_hist(const launcher &on, const device_batch &batch, Store store, uint32_t *d_outcomes);

template <typename Store>
void launch_search(const launcher &on, Store store, const search_task &task);

/* Searches each pixel in the sum of those around it, and leaves the store as it is. */
template <typename Store>
void launch_pooled_search(const launcher &on, Store store, const search_task &task, uint32_t reach,
                          const uint8_t *d_mask);

/* These two build the histograms and search them in one launch, for a batch with an index. They
 * count every outcome but OUTCOME_FOREIGN. */
void launch_hist_pixel_global(const launcher &on, const device_batch &batch, packed_store store,
                              const search_task &task);
void launch_hist_pixel_shared(const launcher &on, const device_batch &batch,
                              const search_task &task);

/* d_out is u64[region][side][bin]. */
template <typename Store>
void launch_regions(const launcher &on, Store store, const region *regions, uint32_t n_regions,
                    uint64_t *d_out);

template <typename Store>
void launch_cube(const launcher &on, Store store, const cube_layout &layout, uint8_t *d_out);

/* d_out is u32[side][pixel][bin]. */
template <typename Store>
void launch_histograms(const launcher &on, Store store, uint32_t *d_out);

/* Every thread gets the result. */
template <typename T>
__device__ T warp_sum(T value)
{
    for (uint32_t step = WARP / 2; step > 0; step /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    return value;
}
