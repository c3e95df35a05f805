/* The kernels that take a frame from its events to its peaks in one launch, a block for each pixel.
 * They differ only in where the atomics go.
 * Result:   equal to hist_global followed by search_shared, bit for bit.
 * Needs:    the batch's index, which leads to a pixel's words, and so fewer than 65,536 events per
 *           pixel; shared memory for search_cells() of 16 bits. */
#include "kernels/cuda/pixel.cuh"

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

/* Does so for all of a pixel's words, and counts the outcomes of those that have none. */
template <typename Add>
__device__ tally<uint32_t> add_pixel(const geometry &geometry, const device_batch &batch,
                                     uint32_t pixel, uint32_t *d_outcomes, Add add)
{
    const auto *start =
        reinterpret_cast<const uint32_t *>(batch.data + batch.schedule.index_offset);
    const uint32_t *numbers = start + geometry.shard.count + 1;
    seen seen = {};
    for (uint32_t entry = start[pixel]; entry < start[pixel + 1]; entry++) {
        const segment segment = batch.segments()[numbers[entry]];
        const word_run run = segment_run(batch.data, &segment, geometry.shard.first + pixel);
        const uint8_t *words = batch.data + segment.words_offset;
        const bool skipped = segment_skips(batch.data, &segment, pixel);
        if (skipped || (batch.mask && batch.mask[pixel])) {
            if (threadIdx.x == 0) {
                atomicAdd(&d_outcomes[skipped ? OUTCOME_DUPLICATE : OUTCOME_MASKED], run.count);
            }
        } else if (segment.word_bytes == 2) {
            add_run(reinterpret_cast<const uint16_t *>(words), run, geometry.formats[0], seen, add);
        } else {
            add_run(reinterpret_cast<const uint32_t *>(words), run, geometry.formats[1], seen, add);
        }
    }
    if (__any_sync(WHOLE_WARP, seen.rejects)) {
        const uint32_t rejects = warp_sum(seen.rejects);
        if (threadIdx.x % WARP == 0) {
            atomicAdd(&d_outcomes[OUTCOME_IGNORED], rejects >> (16 * CELL_IGNORED) & 0xffff);
            atomicAdd(&d_outcomes[OUTCOME_OUT_OF_RANGE], rejects >> (16 * CELL_OUT_OF_RANGE));
        }
    }
    return {seen.sides & 0xffff, seen.sides >> 16, false};
}

__device__ void finish_pixel(block_state &state, uint16_t *counts, const search_task &task,
                             uint32_t pixel, tally<uint32_t> mine)
{
    const tally<uint64_t> totals = combine(state, mine);
    if (threadIdx.x == 0) {
        atomicAdd(&task.results.outcomes[OUTCOME_BINNED],
                  static_cast<uint32_t>(totals.valid + totals.invalid));
    }
    analyse_pixel(state, counts, task, pixel, totals);
}

/* hist_pixel_global - builds both histograms with global atomics, then reads and clears them.
 * Cost:     that of hist_pixel_shared, plus an L2 atomic an event and a read of every bin. A loop
 *           over pixels could reuse rows that stay in L2, but spills registers and is slower. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint16_t>)
    hist_pixel_global(const __grid_constant__ geometry geometry, device_batch batch,
                      packed_store store, const __grid_constant__ search_task task)
{
    auto *counts = shared_counts<uint16_t>();
    __shared__ block_state state;
    const uint32_t pixel = blockIdx.x;
    add_pixel(geometry, batch, pixel, task.results.outcomes,
              [&](uint32_t side, uint32_t bin) { store.add(pixel, side, bin, 1); });
    __syncthreads();
    finish_pixel(state, counts, task, pixel, load(store, pixel, task.searched, counts));
}

/* hist_pixel_shared - builds the searched histogram in shared memory, and only totals the other.
 * Cost:     reads each event once, and no histogram ever reaches global memory. */
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint16_t>)
    hist_pixel_shared(const __grid_constant__ geometry geometry, device_batch batch,
                      const __grid_constant__ search_task task)
{
    auto *counts = shared_counts<uint16_t>();
    __shared__ block_state state;
    for (uint32_t q = threadIdx.x; 2 * q < geometry.pitch / QUAD; q += SEARCH_THREADS) {
        reinterpret_cast<quad<uint32_t> *>(counts)[q] = {};
    }
    __syncthreads();
    const auto add = [&](uint32_t side, uint32_t bin) {
        if (task.searched & (1 << side)) {
            atomicAdd(reinterpret_cast<uint32_t *>(counts) + bin / 2, 1 << (16 * (bin % 2)));
        }
    };
    finish_pixel(state, counts, task, blockIdx.x,
                 add_pixel(geometry, batch, blockIdx.x, task.results.outcomes, add));
}

} // namespace

cudaError_t prepare_hist_pixel(const cudaDeviceProp &device)
{
    const cudaError_t status = allow_shared_room(hist_pixel_global, device);
    return status == cudaSuccess ? allow_shared_room(hist_pixel_shared, device) : status;
}

void launch_hist_pixel_global(const launcher &on, const device_batch &batch, packed_store store,
                              const search_task &task)
{
    hist_pixel_global<<<on.geometry.shard.count, SEARCH_THREADS, on.shapes.search_shared_bytes / 2,
                        on.stream>>>(on.geometry, batch, store, task);
}

void launch_hist_pixel_shared(const launcher &on, const device_batch &batch,
                              const search_task &task)
{
    hist_pixel_shared<<<on.geometry.shard.count, SEARCH_THREADS, on.shapes.search_shared_bytes / 2,
                        on.stream>>>(on.geometry, batch, task);
}
