/* The kernels that search the histograms in a store. */
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/pixel.cuh"

namespace
{

__device__ bool needs_64_bits(uint64_t valid, uint64_t invalid)
{
    return valid + invalid > UINT32_MAX;
}

/* What a store's counts need in shared memory. */
template <typename Store>
using shared_count = std::conditional_t<std::is_same_v<Store, packed_store>, uint16_t, uint32_t>;

/* search_shared - searches each pixel of a store in shared memory, a block for each.
 * Needs:    room for search_cells() in dynamic shared memory.
 * Ordering: clears a frame's store. For a pixel of a sum whose totals pass 32 bits it writes only
 *           the totals, and search_spilled must follow. */
template <typename Store>
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<shared_count<Store>>)
    search_shared(Store store, const __grid_constant__ search_task task)
{
    auto *counts = shared_counts<shared_count<Store>>();
    __shared__ block_state state;
    const uint32_t pixel = blockIdx.x;
    const tally<uint64_t> totals = combine(state, load(store, pixel, task.searched, counts));
    if (!needs_64_bits(totals.valid, totals.invalid)) {
        analyse_pixel(state, counts, task, pixel, totals);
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
            analyse_pixel(state, counts, task, pixel, totals);
            __syncthreads();
        }
    }
}

} // namespace

cudaError_t shape_search(shapes &shapes, const geometry &geometry, const cudaDeviceProp &device)
{
    const size_t n_cells = search_cells(geometry.n_bins);
    const bool fits = n_cells * sizeof(uint32_t) <= shared_room_bytes(device);
    shapes.search_shared_bytes = fits ? n_cells * sizeof(uint32_t) : 0;
    for (const cudaError_t status :
         {allow_shared_room(search_shared<packed_store>, device),
          allow_shared_room(search_shared<wide_store>, device),
          allow_shared_room(search_shared<sum_store>, device), prepare_pooled_search(device)}) {
        if (status != cudaSuccess) {
            return status;
        }
    }
    /* Each block of search_spilled needs global memory of its own, so each multiprocessor gets only
     * a few. */
    constexpr int MAX_SPILLING = 4;
    int per_sm = 0;
    const cudaError_t status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &per_sm, search_spilled<sum_store>, SEARCH_THREADS, 0);
    shapes.spill_blocks = std::min<int>(geometry.shard.count, std::min(per_sm, MAX_SPILLING) *
                                                                  device.multiProcessorCount);
    shapes.spill_bytes = shapes.spill_blocks * n_cells * sizeof(uint64_t);
    return status;
}

template <typename Store>
void launch_search(const launcher &on, Store store, const search_task &task)
{
    const uint32_t n_pixels = on.geometry.shard.count;
    const size_t shared_bytes =
        on.shapes.search_shared_bytes / (sizeof(uint32_t) / sizeof(shared_count<Store>));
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
