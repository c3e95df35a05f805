/* The kernels that take a frame from its events to its peaks in one launch, a block for each pixel.
 * They differ in where the atomics go.
 * Result:   equal to hist_global followed by search_shared, bit for bit.
 * Needs:    the batch's index, which leads to a pixel's words, and so fewer than 65,536 events per
 *           pixel; shared memory for search_cells(). */
#include <algorithm>

#include "kernels/cuda/pixel.cuh"
#include "support/numbers.h"

namespace
{

/* A thread's counts, each pair in the halves of one word. */
struct seen {
    uint32_t sides;   /* Valid and invalid. */
    uint32_t rejects; /* By spare cell. */
};

/* Calls add(side, bin) for each of the run's words that has a bin. */
template <typename Word, typename Add>
__device__ void add_run(const Word *words, word_run run, const word_format &format, seen &seen,
                        Add add)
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
                seen.rejects += 1 << (16 * (cell - 2 * n_bins));
            } else {
                seen.sides += 1 << (16 * side);
                add(side, cell - side * n_bins);
            }
        }
    }
}

/* The numbers of the segments that cover a pixel. */
struct covering {
    const uint32_t *begin, *end;
};

__device__ covering covering_of(const geometry &geometry, const device_batch &batch, uint32_t pixel)
{
    const auto *start =
        reinterpret_cast<const uint32_t *>(batch.data + batch.schedule.index_offset);
    const uint32_t *numbers = start + geometry.shard.count + 1;
    return {numbers + start[pixel], numbers + start[pixel + 1]};
}

/* Calls add_run() for all of a pixel's words, and counts the outcomes of those that have none,
 * unless d_outcomes is NULL. Returns the thread's `sides`. */
template <typename Add>
__device__ uint32_t add_pixel(const geometry &geometry, const device_batch &batch, uint32_t pixel,
                              uint32_t *d_outcomes, Add add)
{
    const covering covering = covering_of(geometry, batch, pixel);
    seen seen = {};
    for (const uint32_t *number = covering.begin; number < covering.end; number++) {
        const segment segment = batch.segments()[*number];
        const word_run run = segment_run(batch.data, &segment, geometry.shard.first + pixel);
        const uint8_t *words = batch.data + segment.words_offset;
        const bool skipped = segment_skips(batch.data, &segment, pixel);
        if (skipped || (batch.mask && batch.mask[pixel])) {
            if (d_outcomes && threadIdx.x == 0) {
                atomicAdd(&d_outcomes[skipped ? OUTCOME_DUPLICATE : OUTCOME_MASKED], run.count);
            }
        } else if (segment.word_bytes == 2) {
            add_run(reinterpret_cast<const uint16_t *>(words), run, geometry.formats[0], seen, add);
        } else {
            add_run(reinterpret_cast<const uint32_t *>(words), run, geometry.formats[1], seen, add);
        }
    }
    if (d_outcomes && __any_sync(WHOLE_WARP, seen.rejects)) {
        const uint32_t rejects = warp_sum(seen.rejects);
        if (threadIdx.x % WARP == 0) {
            atomicAdd(&d_outcomes[OUTCOME_IGNORED], rejects >> (16 * CELL_IGNORED) & 0xffff);
            atomicAdd(&d_outcomes[OUTCOME_OUT_OF_RANGE], rejects >> (16 * CELL_OUT_OF_RANGE));
        }
    }
    return seen.sides;
}

/* Synchronises the block, and gives every thread the sum of their values. Once for each `slots`. */
__device__ uint32_t block_sum(uint32_t (&slots)[SEARCH_THREADS / WARP], uint32_t value)
{
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0) {
        slots[threadIdx.x / WARP] = value;
    }
    __syncthreads();
    value = 0;
    for (const uint32_t of_warp : slots) {
        value += of_warp;
    }
    return value;
}

__device__ void finish_frame(uint16_t *counts, const search_task &task, uint32_t pixel,
                             uint32_t own_sides)
{
    __shared__ block_state<SEARCH_THREADS> state;
    __shared__ uint32_t slots[SEARCH_THREADS / WARP];
    const uint32_t sides = block_sum(slots, own_sides);
    if (threadIdx.x == 0) {
        atomicAdd(&task.results.outcomes[OUTCOME_BINNED], (sides & 0xffff) + (sides >> 16));
        task.results.valid[pixel] = sides & 0xffff;
        task.results.invalid[pixel] = sides >> 16;
        task.results.saturated[pixel] = false;
    }
    search_pixel(state, counts, task, pixel);
}

/* Moves a row in which each word has a bin's valid count in its lower half, and its invalid count
 * in the upper. */
__device__ void take_row(uint32_t *words, uint32_t pitch, enum searched searched, uint16_t *counts)
{
    constexpr uint32_t DEPTH = 8;
    auto *row = reinterpret_cast<quad<uint32_t> *>(words);
    const uint32_t n_quads = pitch / QUAD;
    /* A word times this has the searched count in its upper half. */
    const uint32_t selector = chosen<uint32_t>(searched, 1 << 16, 1);
    for (uint32_t first = threadIdx.x; first < n_quads; first += DEPTH * SEARCH_THREADS) {
        quad<uint32_t> loaded[DEPTH];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            loaded[k] = q < n_quads ? load_from_l2(row + q) : quad<uint32_t>{};
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t q = first + k * SEARCH_THREADS;
            quad<uint16_t> out;
            for (uint32_t i = 0; i < QUAD; i++) {
                out.at[i] = loaded[k].at[i] * selector >> 16;
            }
            if (q < n_quads) {
                reinterpret_cast<quad<uint16_t> *>(counts)[q] = out;
            }
            if (loaded[k].any()) {
                row[q] = {};
            }
        }
    }
}

/* hist_pixel_global - builds both histograms with global atomics, then reads and clears them.
 * Cost:     that of hist_pixel_shared, plus an L2 atomic an event and a read of every bin. A loop
 *           over pixels could reuse rows that stay in L2, but spills registers and is slower. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint16_t>)
    hist_pixel_global(const __grid_constant__ geometry geometry, device_batch batch,
                      uint32_t *d_rows, uint32_t first_pixel,
                      const __grid_constant__ search_task task)
{
    auto *counts = shared_counts<uint16_t>();
    const uint32_t pixel = first_pixel + blockIdx.x;
    uint32_t *row = d_rows + size_t{blockIdx.x} * geometry.pitch;
    const uint32_t sides =
        add_pixel(geometry, batch, pixel, task.results.outcomes,
                  [&](uint32_t side, uint32_t bin) { atomicAdd(row + bin, 1 << (16 * side)); });
    __syncthreads();
    take_row(row, geometry.pitch, task.searched, counts);
    finish_frame(counts, task, pixel, sides);
}

/* hist_pixel_shared - builds the searched histogram in shared memory, and only totals the other.
 * Cost:     reads each event once, and no histogram ever reaches global memory. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint16_t>)
    hist_pixel_shared(const __grid_constant__ geometry geometry, device_batch batch,
                      const __grid_constant__ search_task task)
{
    auto *counts = shared_counts<uint16_t>();
    for (uint32_t q = threadIdx.x; 2 * q < geometry.pitch / QUAD; q += SEARCH_THREADS) {
        reinterpret_cast<quad<uint32_t> *>(counts)[q] = {};
    }
    __syncthreads();
    const auto add = [&](uint32_t side, uint32_t bin) {
        if (task.searched & (1 << side)) {
            atomicAdd(reinterpret_cast<uint32_t *>(counts) + bin / 2, 1 << (16 * (bin % 2)));
        }
    };
    finish_frame(counts, task, blockIdx.x,
                 add_pixel(geometry, batch, blockIdx.x, task.results.outcomes, add));
}

/* By a warp: brings the way to a pixel's words, and the first of those, into the caches. */
__device__ void prefetch_words(const geometry &geometry, const device_batch &batch, uint32_t pixel)
{
    constexpr uint32_t LINE_BYTES = 128;
    const covering covering = covering_of(geometry, batch, pixel);
    if (covering.begin == covering.end) {
        return;
    }
    const segment segment = batch.segments()[*covering.begin];
    const word_run run = segment_run(batch.data, &segment, geometry.shard.first + pixel);
    const uint32_t offset = threadIdx.x % WARP * LINE_BYTES;
    if (offset < run.count * segment.word_bytes) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(batch.data + segment.words_offset +
                                                      run.first * segment.word_bytes + offset));
    }
}

/* hist_pixel_sum - loads the searched histogram from a store, and then adds a frame and subtracts
 * another both there and in its copy. So the search never waits for the global atomics.
 * Ordering: it leaves a pixel whose total passes 32 bits to search_spilled. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint32_t>)
    hist_pixel_sum(const __grid_constant__ geometry geometry,
                   const __grid_constant__ device_batch added,
                   const __grid_constant__ device_batch expired, store store,
                   const __grid_constant__ search_task task, search_lists lists)
{
    __shared__ block_state<SEARCH_THREADS> state;
    __shared__ uint32_t slots[2][SEARCH_THREADS / WARP];
    const uint32_t pixel = blockIdx.x;
    const uint32_t n_turns = expired.schedule.index_offset ? 2 : 1;
    auto *counts = shared_counts<uint32_t>();
    count64 valid = store.total(pixel, 0), invalid = store.total(pixel, 1);
    start_row<SEARCH_THREADS>(store, pixel, task.searched, counts);
    if (threadIdx.x / WARP < n_turns) {
        prefetch_words(geometry, threadIdx.x < WARP ? added : expired, pixel);
    }
    finish_row<SEARCH_THREADS>(store, pixel, task.searched, counts);
    __syncthreads();
    const bool may_carry = (valid | invalid) > UINT32_MAX - UINT16_MAX;
#pragma unroll 1
    for (uint32_t turn = 0; turn < n_turns; turn++) {
        const int sign = turn ? -1 : 1;
        const auto add = [&](uint32_t side, uint32_t bin) {
            const size_t cell = store.cell(pixel, side, bin);
            if (task.searched & (1 << side)) {
                atomicAdd(&counts[bin], sign);
            }
            if (RARELY(may_carry)) {
                store.carry(pixel, cell, atomicAdd(&store.low[cell], sign), sign);
            } else {
                atomicAdd(&store.low[cell], sign);
            }
        };
        const uint32_t sides =
            block_sum(slots[turn], add_pixel(geometry, turn ? expired : added, pixel,
                                             turn ? nullptr : task.results.outcomes, add));
        valid += sign * static_cast<int64_t>(sides & 0xffff);
        invalid += sign * static_cast<int64_t>(sides >> 16);
        if (threadIdx.x == 0 && turn == 0) {
            atomicAdd(&task.results.outcomes[OUTCOME_BINNED], (sides & 0xffff) + (sides >> 16));
        }
    }
    const bool spills = chosen(task.searched, valid, invalid) > UINT32_MAX;
    if (threadIdx.x == 0) {
        store.total(pixel, 0) = valid;
        store.total(pixel, 1) = invalid;
        if (spills) {
            lists.spilled[atomicAdd(&lists.counters->n_spilled, 1)] = pixel;
        }
    }
    if (!spills) {
        search_pixel(state, counts, task, pixel);
    }
}

} // namespace

cudaError_t shape_hist_pixel(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device)
{
    /* Enough to fill the GPU several times over. A larger detector takes several launches. */
    constexpr size_t ROWS_BYTES = 128 * MIB;
    shapes.frame_rows =
        std::min<size_t>(geometry.shard.count, ROWS_BYTES / (geometry.pitch * sizeof(uint32_t)));
    for (const cudaError_t status : {allow_shared_room(hist_pixel_global, device),
                                     allow_shared_room(hist_pixel_shared, device),
                                     allow_shared_room(hist_pixel_sum, device)}) {
        if (status != cudaSuccess) {
            return status;
        }
    }
    return cudaSuccess;
}

void launch_hist_pixel_global(const launcher &on, const device_batch &batch, uint32_t *d_rows,
                              const search_task &task)
{
    const uint32_t n_pixels = on.geometry.shard.count;
    for (uint32_t first = 0; first < n_pixels; first += on.shapes.frame_rows) {
        hist_pixel_global<<<std::min(n_pixels - first, on.shapes.frame_rows), SEARCH_THREADS,
                            on.shapes.search_shared_bytes / 2, on.stream>>>(on.geometry, batch,
                                                                            d_rows, first, task);
    }
}

void launch_hist_pixel_shared(const launcher &on, const device_batch &batch,
                              const search_task &task)
{
    hist_pixel_shared<<<on.geometry.shard.count, SEARCH_THREADS, on.shapes.search_shared_bytes / 2,
                        on.stream>>>(on.geometry, batch, task);
}

void launch_hist_pixel_sum(const launcher &on, const device_batch &added,
                           const device_batch &expired, store store, const search_task &task,
                           search_lists lists)
{
    hist_pixel_sum<<<on.geometry.shard.count, SEARCH_THREADS, on.shapes.search_shared_bytes,
                     on.stream>>>(on.geometry, added, expired, store, task, lists);
}
