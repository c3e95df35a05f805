/* The kernels that search: a block brings one pixel's histogram into its own memory, from a store
 * or straight from the events, and hands it to search_block(). */
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/search.cuh"

namespace
{

constexpr int BLOCKS_PER_SM = 6; /* What shared memory allows at 8192 bins; caps the registers. */
constexpr uint32_t QUAD = 4;     /* Bins that a thread moves at once. */

template <typename Count>
struct alignas(16) quad {
    Count at[QUAD];

    __device__ bool any() const
    {
        return at[0] | at[1] | at[2] | at[3];
    }
};

/* A pixel's totals, as one thread has seen them. */
template <typename Count>
struct tally {
    Count valid, invalid;
    bool saturated;
};

struct block_state {
    search_scratch scratch;
    peak peaks[SEARCH_MAX_PEAKS];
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

template <typename Count>
__device__ void search_and_report(block_state &state, Count *counts, const search_task &task,
                                  uint32_t pixel, const tally<uint64_t> &totals)
{
    if (threadIdx.x == 0) {
        task.results.valid[pixel] = totals.valid;
        task.results.invalid[pixel] = totals.invalid;
        task.results.saturated[pixel] = totals.saturated;
    }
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

template <typename Count>
__device__ tally<uint32_t> load(packed_store store, uint32_t pixel, enum searched searched,
                                Count *counts)
{
    constexpr uint32_t DEPTH = 8;
    auto *row = reinterpret_cast<quad<uint32_t> *>(store.words + size_t{pixel} * store.pitch);
    const uint32_t n_quads = store.pitch / QUAD;
    uint32_t both_totals = 0; /* Neither half can carry. */
    for (uint32_t first = threadIdx.x; first < n_quads; first += DEPTH * SEARCH_THREADS) {
        quad<uint32_t> words[DEPTH];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            words[k] = q < n_quads ? row[q] : quad<uint32_t>{};
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            quad<Count> out;
            for (uint32_t i = 0; i < QUAD; i++) {
                out.at[i] = chosen(searched, words[k].at[i] & 0xffff, words[k].at[i] >> 16);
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

__device__ bool needs_64_bits(uint64_t valid, uint64_t invalid)
{
    return valid + invalid > UINT32_MAX;
}

/* search_shared - searches each pixel of a store in shared memory, a block for each.
 * Needs:    room for search_cells() in dynamic shared memory.
 * Ordering: clears a frame's store. For a pixel of a sum whose totals pass 32 bits it writes only
 *           the totals, and search_spilled must follow. */
template <typename Store>
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM)
    search_shared(Store store, const __grid_constant__ search_task task)
{
    extern __shared__ __align__(16) uint32_t counts[];
    __shared__ block_state state;
    const uint32_t pixel = blockIdx.x;
    const tally<uint64_t> totals = combine(state, load(store, pixel, task.searched, counts));
    if (!needs_64_bits(totals.valid, totals.invalid)) {
        search_and_report(state, counts, task, pixel, totals);
    } else if (threadIdx.x == 0) {
        task.results.valid[pixel] = totals.valid;
        task.results.invalid[pixel] = totals.invalid;
    }
}

/* search_spilled - the same in 64-bit global memory, for what shared memory can't hold: every pixel
 * when there are too many bins, or else those that search_shared has left. Blocks stride over the
 * pixels, each with a part of d_spill to itself. */
template <typename Store>
__global__ void __launch_bounds__(SEARCH_THREADS)
    search_spilled(Store store, const __grid_constant__ search_task task, uint32_t n_pixels,
                   bool all_pixels, uint64_t *d_spill)
{
    __shared__ block_state state;
    uint64_t *counts = d_spill + blockIdx.x * search_cells(task.params.n_bins);
    for (uint32_t pixel = blockIdx.x; pixel < n_pixels; pixel += gridDim.x) {
        if (all_pixels || needs_64_bits(task.results.valid[pixel], task.results.invalid[pixel])) {
            const tally<uint64_t> totals =
                combine(state, load(store, pixel, task.searched, counts));
            search_and_report(state, counts, task, pixel, totals);
            __syncthreads();
        }
    }
}

/* ---- From the events ---- */

/* Adds a pixel's words of one chunk. `totals` and `rejects` count in two halves of 16 bits: valid
 * and invalid, and the spare cells. */
template <typename Word>
__device__ void add_run(const Word *words, word_run run, const word_format &format,
                        enum searched searched, uint32_t *counts, uint32_t &totals,
                        uint32_t &rejects)
{
    constexpr uint32_t DEPTH = 8;
    const uint32_t n_bins = format.n_bins;
    for (uint32_t first = threadIdx.x; first < run.count; first += DEPTH * SEARCH_THREADS) {
        Word loaded[DEPTH];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t i = first + k * SEARCH_THREADS;
            loaded[k] = i < run.count ? words[run.first + i * run.stride] : 0;
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            if (first + k * SEARCH_THREADS >= run.count) {
                break;
            }
            const uint32_t cell = word_cell(&format, loaded[k]);
            const uint32_t side = cell >= n_bins;
            if (cell >= 2 * n_bins) {
                rejects += 1 << (16 * (cell - 2 * n_bins));
                continue;
            }
            totals += 1 << (16 * side);
            if (searched & (1 << side)) {
                atomicAdd(&counts[cell - side * n_bins], 1);
            }
        }
    }
}

__device__ void add_pixel(const geometry &geometry, const device_batch &batch, uint32_t pixel,
                          const search_task &task, uint32_t *counts, uint32_t &totals,
                          uint32_t &rejects)
{
    const auto *start = reinterpret_cast<const uint32_t *>(batch.data + batch.plan.index_offset);
    const uint32_t *numbers = start + geometry.share.count + 1;
    for (uint32_t entry = start[pixel]; entry < start[pixel + 1]; entry++) {
        const chunk chunk = batch.chunks()[numbers[entry]];
        const word_run run = chunk_run(batch.data, &chunk, geometry.share.first + pixel);
        const uint8_t *words = batch.data + chunk.words_offset;
        const bool skipped = chunk_skips(batch.data, &chunk, pixel);
        if (skipped || (batch.mask && batch.mask[pixel])) {
            if (threadIdx.x == 0) {
                atomicAdd(&task.results.fates[skipped ? FATE_DUPLICATE : FATE_MASKED], run.count);
            }
        } else if (chunk.word_bytes == 2) {
            add_run(reinterpret_cast<const uint16_t *>(words), run, geometry.formats[0],
                    task.searched, counts, totals, rejects);
        } else {
            add_run(reinterpret_cast<const uint32_t *>(words), run, geometry.formats[1],
                    task.searched, counts, totals, rejects);
        }
    }
}

/* hist_shared - builds a pixel's histogram in shared memory and searches it there, a block for
 * each. Result:   equal to hist_global followed by search_shared, bit for bit. Method:   the
 * batch's index leads to the pixel's words. Only the searched histogram is built; the other is just
 * totalled. Needs:    an index, so fewer than 65,536 events per pixel; shared memory as for
 * search_shared. Cost:     reads each event once, and no histogram ever reaches global memory. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM)
    hist_shared(const __grid_constant__ geometry geometry, device_batch batch,
                const __grid_constant__ search_task task)
{
    extern __shared__ __align__(16) uint32_t counts[];
    __shared__ block_state state;
    const uint32_t pixel = blockIdx.x;
    for (uint32_t q = threadIdx.x; q < geometry.pitch / QUAD; q += SEARCH_THREADS) {
        reinterpret_cast<quad<uint32_t> *>(counts)[q] = {};
    }
    __syncthreads();

    uint32_t both = 0, rejects = 0;
    add_pixel(geometry, batch, pixel, task, counts, both, rejects);
    if (__any_sync(WHOLE_WARP, rejects)) {
        rejects = warp_sum(rejects);
        if (threadIdx.x % WARP == 0) {
            atomicAdd(&task.results.fates[FATE_IGNORED], rejects >> (16 * CELL_IGNORED) & 0xffff);
            atomicAdd(&task.results.fates[FATE_OUT_OF_RANGE], rejects >> (16 * CELL_OUT_OF_RANGE));
        }
    }
    const tally<uint64_t> totals =
        combine(state, tally<uint32_t>{both & 0xffff, both >> 16, false});
    if (threadIdx.x == 0) {
        atomicAdd(&task.results.fates[FATE_BINNED],
                  static_cast<uint32_t>(totals.valid + totals.invalid));
    }
    search_and_report(state, counts, task, pixel, totals);
}

} // namespace

cudaError_t shape_search(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device)
{
    const size_t n_cells = search_cells(geometry.n_bins);
    const size_t room =
        device.sharedMemPerBlockOptin - sizeof(block_state) - alignof(quad<uint32_t>);
    const void *const kernels[] = {
        reinterpret_cast<const void *>(hist_shared),
        reinterpret_cast<const void *>(search_shared<packed_store>),
        reinterpret_cast<const void *>(search_shared<wide_store>),
        reinterpret_cast<const void *>(search_shared<sum_store>),
    };
    shapes.search_shared_bytes =
        n_cells * sizeof(uint32_t) <= room ? n_cells * sizeof(uint32_t) : 0;
    for (const void *kernel : kernels) {
        const cudaError_t status = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(room));
        if (status != cudaSuccess) {
            return status;
        }
    }
    /* Each spilling block costs memory, so a few for each multiprocessor must do. */
    constexpr int MAX_SPILLING = 4;
    int per_sm = 0;
    const cudaError_t status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &per_sm, search_spilled<sum_store>, SEARCH_THREADS, 0);
    shapes.spill_blocks = std::min<int>(geometry.share.count, std::min(per_sm, MAX_SPILLING) *
                                                                  device.multiProcessorCount);
    shapes.spill_bytes = shapes.spill_blocks * n_cells * sizeof(uint64_t);
    return status;
}

template <typename Store>
void launch_search(const launcher &on, Store store, const search_task &task)
{
    const uint32_t n_pixels = on.geometry.share.count;
    const size_t shared_bytes = on.shapes.search_shared_bytes;
    if (shared_bytes) {
        search_shared<<<n_pixels, SEARCH_THREADS, shared_bytes, on.stream>>>(store, task);
    }
    if (!shared_bytes || std::is_same_v<Store, sum_store>) {
        search_spilled<<<on.shapes.spill_blocks, SEARCH_THREADS, 0, on.stream>>>(
            store, task, n_pixels, !shared_bytes, on.d_spill);
    }
}

template void launch_search(const launcher &, packed_store, const search_task &);
template void launch_search(const launcher &, wide_store, const search_task &);
template void launch_search(const launcher &, sum_store, const search_task &);

void launch_hist_shared(const launcher &on, const device_batch &batch, const search_task &task)
{
    hist_shared<<<on.geometry.share.count, SEARCH_THREADS, on.shapes.search_shared_bytes,
                  on.stream>>>(on.geometry, batch, task);
}
