/* The kernels that search each pixel in the sum of the pixels around it.
 * Ordering: other blocks read a pixel's rows too, so a frame's store is not cleared.
 * Cost:     reads every searched row once for each pixel that pools it, mostly from L2. */
#include <type_traits>

#include "kernels/cuda/pixel.cuh"

namespace
{

/* Stored in the results' `count` if the pooled total passes 32 bits, to leave the pixel to the
 * spilled search. */
constexpr uint8_t LEFT_TO_SPILL = UINT8_MAX;

struct pooling {
    pixel_range shard;
    uint32_t columns, reach;
    const uint8_t *mask; /* Or NULL. */
};

__device__ quad<uint32_t> quad_at(packed_store store, uint32_t pixel, uint32_t side, uint32_t q)
{
    auto counts =
        reinterpret_cast<const quad<uint32_t> *>(store.words + size_t{pixel} * store.pitch)[q];
    for (uint32_t &count : counts.at) {
        count = count >> (16 * side) & 0xffff;
    }
    return counts;
}

template <typename Stored>
__device__ quad<Stored> quad_at(plain_store<Stored> store, uint32_t pixel, uint32_t side,
                                uint32_t q)
{
    return reinterpret_cast<const quad<Stored> *>(store.row(pixel, side))[q];
}

template <typename Store>
__device__ tally<uint64_t> own_totals(Store store, uint32_t pixel)
{
    tally<uint64_t> mine = {};
#pragma unroll 4
    for (uint32_t q = threadIdx.x; q < store.pitch / QUAD; q += SEARCH_THREADS) {
        const auto valid = quad_at(store, pixel, 0, q), invalid = quad_at(store, pixel, 1, q);
        for (uint32_t i = 0; i < QUAD; i++) {
            mine.valid += valid.at[i];
            mine.invalid += invalid.at[i];
            mine.saturated |=
                saturate(valid.at[i] | invalid.at[i]) != (valid.at[i] | invalid.at[i]);
        }
    }
    return mine;
}

template <typename Store>
__device__ quad<uint64_t> pooled_quad(Store store, const pooling &pooling, const region &region,
                                      uint32_t side, uint32_t q)
{
    quad<uint64_t> sum = {};
    for (uint32_t row = region.first_row; row <= region.last_row; row++) {
        const pixel_range pixels = region_row(pooling.shard, pooling.columns, &region, row);
#pragma unroll 3
        for (uint32_t k = 0; k < pixels.count; k++) {
            const auto counts = quad_at(store, pixels.first + k, side, q);
            for (uint32_t i = 0; i < QUAD; i++) {
                sum.at[i] += counts.at[i];
            }
        }
    }
    return sum;
}

/* Fills `counts`, and returns this thread's part of their total. If Count is too narrow for the
 * total, `counts` is wrong. */
template <typename Store, typename Count>
__device__ uint64_t load_pooled(Store store, const pooling &pooling, uint32_t pixel,
                                enum searched searched, Count *counts)
{
    const region region = region_around(pooling.shard, pooling.columns, pixel,
                                        pool_reach_of(pooling.reach, pooling.mask, pixel));
    uint64_t total = 0;
    for (uint32_t q = threadIdx.x; q < store.pitch / QUAD; q += SEARCH_THREADS) {
        quad<Count> out = {};
#pragma unroll 1
        for (uint32_t side = !(searched & SEARCHED_VALID); searched >> side; side++) {
            const quad<uint64_t> sum = pooled_quad(store, pooling, region, side, q);
            for (uint32_t i = 0; i < QUAD; i++) {
                out.at[i] += saturate(sum.at[i]);
                total += saturate(sum.at[i]);
            }
        }
        reinterpret_cast<quad<Count> *>(counts)[q] = out;
    }
    return total;
}

template <typename Store, typename Count>
__device__ void search_pool(block_state &state, Store store, const pooling &pooling,
                            const search_task &task, uint32_t pixel, Count *counts)
{
    const uint64_t mine = load_pooled(store, pooling, pixel, task.searched, counts);
    const uint64_t total = combine(state, tally<uint64_t>{mine, 0, false}).valid;
    if (static_cast<Count>(total) == total) {
        __syncthreads();
        analyse_pixel(state, counts, task, pixel, combine(state, own_totals(store, pixel)));
    } else if (threadIdx.x == 0) {
        task.results.count[pixel] = LEFT_TO_SPILL;
    }
}

/* These two share the work as search_shared and search_spilled do. */
template <typename Store>
__global__ void __launch_bounds__(SEARCH_THREADS, BLOCKS_PER_SM<uint32_t>)
    pooled_shared(Store store, pooling pooling, const __grid_constant__ search_task task)
{
    __shared__ block_state state;
    search_pool(state, store, pooling, task, blockIdx.x, shared_counts<uint32_t>());
}

template <typename Store>
__global__ void __launch_bounds__(SEARCH_THREADS)
    pooled_spilled(Store store, pooling pooling, const __grid_constant__ search_task task,
                   bool all_pixels, uint64_t *d_spill)
{
    __shared__ block_state state;
    uint64_t *counts = d_spill + blockIdx.x * search_cells(task.params.n_bins);
    for (uint32_t pixel = blockIdx.x; pixel < pooling.shard.count; pixel += gridDim.x) {
        if (all_pixels || task.results.count[pixel] == LEFT_TO_SPILL) {
            search_pool(state, store, pooling, task, pixel, counts);
            __syncthreads();
        }
    }
}

} // namespace

cudaError_t prepare_pooled_search(const cudaDeviceProp &device)
{
    for (const cudaError_t status : {allow_shared_room(pooled_shared<packed_store>, device),
                                     allow_shared_room(pooled_shared<wide_store>, device),
                                     allow_shared_room(pooled_shared<sum_store>, device)}) {
        if (status != cudaSuccess) {
            return status;
        }
    }
    return cudaSuccess;
}

template <typename Store>
void launch_pooled_search(const launcher &on, Store store, const search_task &task, uint32_t reach,
                          const uint8_t *d_mask)
{
    const pooling pooling = {on.geometry.shard, on.geometry.columns, reach, d_mask};
    const size_t shared_bytes = on.shapes.search_shared_bytes;
    if (shared_bytes) {
        pooled_shared<<<pooling.shard.count, SEARCH_THREADS, shared_bytes, on.stream>>>(
            store, pooling, task);
    }
    if (!shared_bytes || std::is_same_v<Store, sum_store>) {
        pooled_spilled<<<on.shapes.spill_blocks, SEARCH_THREADS, 0, on.stream>>>(
            store, pooling, task, !shared_bytes, on.d_spill);
    }
}

template void launch_pooled_search(const launcher &, packed_store, const search_task &, uint32_t,
                                   const uint8_t *);
template void launch_pooled_search(const launcher &, wide_store, const search_task &, uint32_t,
                                   const uint8_t *);
template void launch_pooled_search(const launcher &, sum_store, const search_task &, uint32_t,
                                   const uint8_t *);
