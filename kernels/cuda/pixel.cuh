/* pixel.cuh - what a block does with one pixel: it brings the histogram into its own memory, totals
 * it, hands it to search_block() and writes the results. */
#pragma once
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/peak_search.cuh"

/* For histograms of 8192 bins in shared memory; caps the registers. 16-bit counts, which hold any
 * frame that fits a packed_store, leave room for more blocks to cover each other's latency. */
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

/* A pixel's totals, as one thread has seen them. */
template <typename Count>
struct tally {
    Count valid, invalid;
    bool saturated;
};

struct block_state {
    search_scratch scratch;
    peak peaks[MAX_PEAKS];
    tally<uint64_t> warps[SEARCH_THREADS / WARP];
};

/* Synchronises the block, and gives every thread the whole pixel's totals. */
template <typename Count>
__device__ tally<uint64_t> combine(block_state &state, tally<Count> mine)
{
    const tally<uint64_t> of_warp = {warp_sum(mine.valid), warp_sum(mine.invalid),
                                     __any_sync(WHOLE_WARP, mine.saturated) != 0};
    if (threadIdx.x % WARP == 0) {
        state.warps[threadIdx.x / WARP] = of_warp;
    }
    __syncthreads();
    tally<uint64_t> all = {};
    for (const tally<uint64_t> &warp : state.warps) {
        all.valid += warp.valid;
        all.invalid += warp.invalid;
        all.saturated |= warp.saturated;
    }
    return all;
}

/* What every job finds out about a pixel. The block still has its histogram at this point. */
__device__ inline void measure_pixel(const search_task &task, uint32_t pixel,
                                     const tally<uint64_t> &totals)
{
    if (threadIdx.x == 0) {
        task.results.valid[pixel] = totals.valid;
        task.results.invalid[pixel] = totals.invalid;
        task.results.saturated[pixel] = totals.saturated;
    }
}

/* Overwrites `counts` with their prefix sums. */
template <typename Count>
__device__ void search_pixel(block_state &state, Count *counts, const search_task &task,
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

template <typename Count>
__device__ void analyse_pixel(block_state &state, Count *counts, const search_task &task,
                              uint32_t pixel, const tally<uint64_t> &totals)
{
    measure_pixel(task, pixel, totals);
    if (!task.skips_search) {
        search_pixel(state, counts, task, pixel);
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

template <typename Count>
__device__ tally<uint32_t> load(packed_store store, uint32_t pixel, enum searched searched,
                                Count *counts)
{
    constexpr uint32_t DEPTH = 8;
    auto *row = reinterpret_cast<quad<uint32_t> *>(store.words + size_t{pixel} * store.pitch);
    const uint32_t n_quads = store.pitch / QUAD;
    uint32_t both_totals = 0; /* Neither half can carry. */
    /* A word times this has the searched count in its upper half. */
    const uint32_t selector = chosen<uint32_t>(searched, 1 << 16, 1);
    for (uint32_t first = threadIdx.x; first < n_quads; first += DEPTH * SEARCH_THREADS) {
        quad<uint32_t> words[DEPTH];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            words[k] = q < n_quads ? load_from_l2(row + q) : quad<uint32_t>{};
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            quad<Count> out;
            for (uint32_t i = 0; i < QUAD; i++) {
                out.at[i] = words[k].at[i] * selector >> 16;
                both_totals += words[k].at[i];
            }
            if (q < n_quads) {
                reinterpret_cast<quad<Count> *>(counts)[q] = out;
            }
            if (words[k].any()) {
                row[q] = {};
            }
        }
    }
    return {both_totals & 0xffff, both_totals >> 16, false};
}

template <typename Stored, typename Count>
__device__ tally<Stored> load(plain_store<Stored> store, uint32_t pixel, enum searched searched,
                              Count *counts)
{
    constexpr bool IS_FRAME = sizeof(Stored) == sizeof(uint32_t);
    constexpr uint32_t DEPTH = IS_FRAME ? 4 : 2;
    quad<Stored> *rows[] = {reinterpret_cast<quad<Stored> *>(store.row(pixel, 0)),
                            reinterpret_cast<quad<Stored> *>(store.row(pixel, 1))};
    const uint32_t n_quads = store.pitch / QUAD;
    tally<Stored> mine = {};
    for (uint32_t first = threadIdx.x; first < n_quads; first += DEPTH * SEARCH_THREADS) {
        quad<Stored> sides[DEPTH][2];
#pragma unroll
        for (uint32_t k = 0; k < 2 * DEPTH; k++) {
            const uint32_t q = first + k / 2 * SEARCH_THREADS;
            sides[k / 2][k % 2] = q < n_quads ? rows[k % 2][q] : quad<Stored>{};
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            quad<Count> out;
            for (uint32_t i = 0; i < QUAD; i++) {
                const Stored valid = sides[k][0].at[i], invalid = sides[k][1].at[i];
                mine.valid += valid;
                mine.invalid += invalid;
                if constexpr (sizeof(Count) == sizeof(uint64_t)) {
                    out.at[i] = chosen<Count>(searched, saturate(valid), saturate(invalid));
                    mine.saturated |= saturate(valid) != valid || saturate(invalid) != invalid;
                } else { /* Wrong if the totals pass 32 bits, but then it is not used. */
                    out.at[i] = chosen<Count>(searched, valid, invalid);
                }
            }
            if (q < n_quads) {
                reinterpret_cast<quad<Count> *>(counts)[q] = out;
            }
            for (uint32_t side = 0; IS_FRAME && side < 2; side++) {
                if (sides[k][side].any()) {
                    rows[side][q] = {};
                }
            }
        }
    }
    return mine;
}

/* The most dynamic shared memory that a block can have beside its block_state. */
inline size_t shared_room_bytes(const cudaDeviceProp &device)
{
    return device.sharedMemPerBlockOptin - sizeof(block_state) - alignof(quad<uint32_t>);
}

template <typename Kernel>
cudaError_t allow_shared_room(Kernel kernel, const cudaDeviceProp &device)
{
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                static_cast<int>(shared_room_bytes(device)));
}
