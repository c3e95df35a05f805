/* pixel.cuh - what a block does with one pixel: it brings the histogram into its own memory, hands
 * it to search_block() and writes the results. */
#pragma once
#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/peak_search.cuh"

constexpr int SEARCH_THREADS = 128;

/* For histograms of 8192 bins in shared memory; caps the registers. 16-bit counts, which hold any
 * frame with an index, leave room for more blocks to cover each other's latency. */
#if __CUDA_ARCH__ == 750 /* Turing's shared memory has room for fewer. */
template <typename Count>
constexpr int BLOCKS_PER_SM = 4;
#else
template <typename Count>
constexpr int BLOCKS_PER_SM = sizeof(Count) == sizeof(uint16_t) ? 9 : 6;
#endif

constexpr uint32_t QUAD = 4; /* Bins that a thread moves at once. */

template <typename Count>
struct alignas(sizeof(Count) == sizeof(uint16_t) ? 8 : 16) quad {
    Count at[QUAD];

    __device__ bool any() const
    {
        return at[0] | at[1] | at[2] | at[3];
    }
};

/* The block's dynamic shared memory. */
template <typename Count>
__device__ Count *shared_counts()
{
    extern __shared__ quad<uint32_t> dynamic_shared[];
    return reinterpret_cast<Count *>(dynamic_shared);
}

template <int THREADS>
struct block_state {
    search_scratch<THREADS> scratch;
    peak peaks[MAX_PEAKS];
};

/* Overwrites `counts` with their prefix sums. */
template <int THREADS, typename Count>
__device__ void search_pixel(block_state<THREADS> &state, Count *counts, const search_task &task,
                             uint32_t pixel)
{
    const uint32_t n_found = search_block(counts, task.params, state.scratch, state.peaks);
    if (threadIdx.x == 0) {
        task.results.count[pixel] = n_found;
    }
    if (threadIdx.x < task.results.n_peaks) {
        results_set_peak(&task.results, &task.calibration, pixel, threadIdx.x, state.peaks,
                         n_found);
    }
}

/* ---- Loading. A thread starts several loads before it uses the first, to cover their latency. */

template <typename Count>
__device__ Count chosen(enum searched searched, Count valid, Count invalid)
{
    return (searched & SEARCHED_VALID ? valid : 0) + (searched & SEARCHED_INVALID ? invalid : 0);
}

/* Bypasses the multiprocessor's own cache, since the atomics happen in L2. */
__device__ inline quad<uint32_t> load_from_l2(const quad<uint32_t> *from)
{
    const uint4 words = __ldcg(reinterpret_cast<const uint4 *>(from));
    return {{words.x, words.y, words.z, words.w}};
}

__device__ inline const quad<uint32_t> *searched_row(store store, uint32_t pixel,
                                                     enum searched searched)
{
    return reinterpret_cast<const quad<uint32_t> *>(
        store.low + store.cell(pixel, searched == SEARCHED_INVALID, 0));
}

/* These two load a pixel's lower halves. The thread is free for other work in between. */
template <int THREADS>
__device__ void start_row(store store, uint32_t pixel, enum searched searched, uint32_t *counts)
{
    const quad<uint32_t> *row = searched_row(store, pixel, searched);
#pragma unroll 4
    for (uint32_t q = threadIdx.x; q < store.pitch / QUAD; q += THREADS) {
        __pipeline_memcpy_async(counts + q * QUAD, row + q, sizeof(*row));
    }
    __pipeline_commit();
}

template <int THREADS>
__device__ void finish_row(store store, uint32_t pixel, enum searched searched, uint32_t *counts)
{
    const uint32_t n_quads = store.pitch / QUAD;
    __pipeline_wait_prior(0);
#pragma unroll 4
    for (uint32_t q = threadIdx.x; searched == SEARCHED_BOTH && q < n_quads; q += THREADS) {
        const quad<uint32_t> invalid =
            load_from_l2(searched_row(store, pixel, SEARCHED_INVALID) + q);
        for (uint32_t i = 0; i < QUAD; i++) {
            reinterpret_cast<quad<uint32_t> *>(counts)[q].at[i] += invalid.at[i];
        }
    }
}

/* The most dynamic shared memory that a block can have beside its static part. */
inline size_t shared_room_bytes(const cudaDeviceProp &device)
{
    constexpr size_t OTHER_BYTES = 128;
    return device.sharedMemPerBlockOptin - sizeof(block_state<SEARCH_THREADS>) - OTHER_BYTES;
}

template <typename Kernel>
cudaError_t allow_shared_room(Kernel kernel, const cudaDeviceProp &device)
{
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                static_cast<int>(shared_room_bytes(device)));
}
