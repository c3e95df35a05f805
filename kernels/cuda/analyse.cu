/* The kernels that search the histograms in a store. They leave the store as it is. */
#include <algorithm>

#include "kernels/cuda/pooled.cuh"

namespace
{

/* Much of a search is the work of one warp. Up to this many bins that is most of it, so a pixel
 * gets only a warp. Several share a block, whose barriers keep them in step: warps that each go
 * their own way through this much code spend two thirds of their time waiting for instructions. */
constexpr uint32_t MOST_BINS_FOR_A_WARP = 2048;
constexpr int WARPS_IN_STEP = 8, BLOCKS_IN_STEP_PER_SM = 4;
constexpr size_t BYTES_IN_STEP = 26 * 1024; /* What a block has beside its states, on any GPU. */

/* choose_pixels - lists the pixels that need a search, a thread for each. It settles those itself
 * that have too few counts for any peak. */
__global__ void choose_pixels(store store, const __grid_constant__ search_task task,
                              pooling pooling, const uint8_t *d_stale, bool fits_shared,
                              search_lists lists)
{
    for (uint32_t pixel = grid_thread(); pixel < store.n_pixels; pixel += grid_threads()) {
        const region pool = pool_of(pooling, pixel);
        bool is_stale = !d_stale;
        if (d_stale) {
            for_pixels_of(pooling, pool, [&](uint32_t other) { is_stale |= d_stale[other]; });
        }
        if (!is_stale) {
            continue;
        }
        uint64_t total = 0;
        for_pixels_of(pooling, pool, [&](uint32_t other) {
            total += chosen(task.searched, store.total(other, 0), store.total(other, 1));
        });
        if (!peaks_may_exist(total, &task.params)) {
            task.results.count[pixel] = 0;
            for (uint32_t rank = 0; rank < task.results.n_peaks; rank++) {
                results_set_peak(&task.results, &task.calibration, pixel, rank, nullptr, 0);
            }
        } else if (fits_shared && total <= UINT32_MAX) {
            lists.listed[atomicAdd(&lists.counters->n_listed, 1)] = pixel;
        } else {
            lists.spilled[atomicAdd(&lists.counters->n_spilled, 1)] = pixel;
        }
    }
}

/* search_shared - searches each listed pixel in shared memory, a row of THREADS for each.
 * Needs:    room for search_cells() for each row in dynamic shared memory. */
template <int THREADS, int MOST_ROWS>
__global__ void __launch_bounds__(THREADS *MOST_ROWS,
                                  THREADS == WARP ? BLOCKS_IN_STEP_PER_SM : BLOCKS_PER_SM<uint32_t>)
    search_shared(store store, const __grid_constant__ search_task task, pooling pooling,
                  search_lists lists)
{
    const uint32_t n_listed = lists.counters->n_listed, first = blockIdx.x * blockDim.y;
    if (first >= n_listed) {
        return;
    }
    const uint32_t row = MOST_ROWS > 1 ? threadIdx.y : 0;
    auto *counts = shared_counts<uint32_t>() + row * search_cells(task.params.n_bins);
    __shared__ block_state<THREADS> states[MOST_ROWS];
    const uint32_t pixel = lists.listed[min(first + row, n_listed - 1)]; /* Spare rows repeat it. */
    if (pooling.reach) {
        load_pooled<THREADS>(store, pooling, pixel, task.searched, counts);
    } else {
        start_row<THREADS>(store, pixel, task.searched, counts);
        finish_row<THREADS>(store, pixel, task.searched, counts);
    }
    __syncthreads();
    search_pixel(states[row], counts, task, pixel);
}

/* search_spilled - the same in 64-bit global memory, for what shared memory can't hold: too many
 * bins, or a total past 32 bits. Blocks stride over the list, each with a part of d_spill to
 * itself. */
__global__ void __launch_bounds__(SEARCH_THREADS)
    search_spilled(store store, const __grid_constant__ search_task task, pooling pooling,
                   search_lists lists, uint64_t *d_spill)
{
    __shared__ block_state<SEARCH_THREADS> state;
    uint64_t *counts = d_spill + blockIdx.x * search_cells(task.params.n_bins);
    for (uint32_t i = blockIdx.x; i < lists.counters->n_spilled; i += gridDim.x) {
        load_pooled<SEARCH_THREADS>(store, pooling, lists.spilled[i], task.searched, counts);
        __syncthreads();
        search_pixel(state, counts, task, lists.spilled[i]);
        __syncthreads();
    }
}

} // namespace

cudaError_t shape_search(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device)
{
    const size_t n_cells = search_cells(geometry.n_bins);
    const bool fits = n_cells * sizeof(uint32_t) <= shared_room_bytes(device);
    shapes.search_shared_bytes = fits ? n_cells * sizeof(uint32_t) : 0;
    cudaError_t status = allow_shared_room(search_shared<SEARCH_THREADS, 1>, device);
    if (status != cudaSuccess) {
        return status;
    }
    /* Each block of search_spilled needs global memory of its own, so each multiprocessor gets only
     * a few. */
    constexpr int MAX_SPILLING = 4;
    int per_sm = 0;
    status =
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, search_spilled, SEARCH_THREADS, 0);
    shapes.spill_blocks = std::min<int>(geometry.shard.count, std::min(per_sm, MAX_SPILLING) *
                                                                  device.multiProcessorCount);
    shapes.spill_bytes = shapes.spill_blocks * n_cells * sizeof(uint64_t);
    return status;
}

void launch_search(const launcher &on, store store, const search_task &task, pooling pooling,
                   const uint8_t *d_stale, uint32_t most, search_lists lists)
{
    const size_t shared_bytes = on.shapes.search_shared_bytes;
    if (most == 0) {
        return;
    }
    choose_pixels<<<on.blocks_for(store.n_pixels), on.shapes.readout_threads, 0, on.stream>>>(
        store, task, pooling, d_stale, shared_bytes != 0, lists);
    if (on.geometry.n_bins <= MOST_BINS_FOR_A_WARP) {
        static_assert(WARPS_IN_STEP * sizeof(block_state<WARP>) + BYTES_IN_STEP <= 48 * 1024);
        const uint32_t n_rows = std::min<uint32_t>(WARPS_IN_STEP, BYTES_IN_STEP / shared_bytes);
        search_shared<WARP, WARPS_IN_STEP>
            <<<(most + n_rows - 1) / n_rows, dim3(WARP, n_rows), n_rows * shared_bytes,
               on.stream>>>(store, task, pooling, lists);
    } else if (shared_bytes) {
        search_shared<SEARCH_THREADS, 1>
            <<<most, SEARCH_THREADS, shared_bytes, on.stream>>>(store, task, pooling, lists);
    }
}

void launch_search_spilled(const launcher &on, store store, const search_task &task,
                           pooling pooling, search_lists lists, uint64_t *d_spill)
{
    if (store.high || !on.shapes.search_shared_bytes) {
        search_spilled<<<on.shapes.spill_blocks, SEARCH_THREADS, 0, on.stream>>>(
            store, task, pooling, lists, d_spill);
    }
}
