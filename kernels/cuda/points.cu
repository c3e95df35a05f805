/* The kernels that write what is known of each pixel: its totals, and its peaks as points. */
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/device.cuh"

namespace
{

constexpr uint32_t TILE_PIXELS = 512; /* A block has a thread for each. */

using tile_reduce = cub::BlockReduce<uint32_t, TILE_PIXELS>;
using tile_scan = cub::BlockScan<uint32_t, TILE_PIXELS>;

__global__ void write_totals(store store, const __grid_constant__ results results, bool all)
{
    for (uint32_t pixel = grid_thread(); pixel < store.n_pixels; pixel += grid_threads()) {
        results.saturated[pixel] = store.is_saturated(pixel);
        if (all) {
            results.valid[pixel] = store.total(pixel, 0);
            results.invalid[pixel] = store.total(pixel, 1);
        }
    }
}

/* count_points - of each tile. */
__global__ void __launch_bounds__(TILE_PIXELS)
    count_points(const uint8_t *count, uint32_t n_pixels, uint32_t *d_tiles)
{
    __shared__ tile_reduce::TempStorage storage;
    const uint32_t n_points =
        tile_reduce(storage).Sum(grid_thread() < n_pixels ? count[grid_thread()] : 0);
    if (threadIdx.x == 0) {
        d_tiles[blockIdx.x] = n_points;
    }
}

/* write_points - a block lists where its tile's peaks lie, so that neighbouring threads can then
 * write neighbouring points. */
__global__ void __launch_bounds__(TILE_PIXELS)
    write_points(const __grid_constant__ search_task task, pixel_range shard,
                 const uint32_t *d_tiles, const __grid_constant__ points out)
{
    __shared__ tile_reduce::TempStorage reduce_storage;
    __shared__ tile_scan::TempStorage scan_storage;
    __shared__ uint32_t entries[TILE_PIXELS * MAX_PEAKS], first_point;
    uint32_t before = 0;
    for (uint32_t tile = threadIdx.x; tile < blockIdx.x; tile += TILE_PIXELS) {
        before += d_tiles[tile];
    }
    before = tile_reduce(reduce_storage).Sum(before);
    if (threadIdx.x == 0) {
        first_point = before;
    }
    const uint32_t pixel = grid_thread();
    const uint32_t count = pixel < shard.count ? task.results.count[pixel] : 0;
    uint32_t place, n_points;
    tile_scan(scan_storage).ExclusiveSum(count, place, n_points);
    for (uint32_t rank = 0; rank < count; rank++) {
        entries[place + rank] = pixel * task.results.n_peaks + rank;
    }
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < n_points; i += TILE_PIXELS) {
        points_set(&out, first_point + i, &task.results, entries[i], shard.first,
                   task.calibration.kind != CALIBRATION_NONE);
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
        *out.n_points = first_point + n_points;
    }
}

} // namespace

void launch_totals(const launcher &on, store store, const results &results, bool all)
{
    write_totals<<<on.blocks_for(store.n_pixels), on.shapes.readout_threads, 0, on.stream>>>(
        store, results, all);
}

uint32_t points_tiles(uint32_t n_pixels)
{
    return (n_pixels + TILE_PIXELS - 1) / TILE_PIXELS;
}

void launch_points(const launcher &on, const search_task &task, uint32_t *d_tiles,
                   const points &out)
{
    const pixel_range shard = on.geometry.shard;
    const uint32_t n_tiles = points_tiles(shard.count);
    count_points<<<n_tiles, TILE_PIXELS, 0, on.stream>>>(task.results.count, shard.count, d_tiles);
    write_points<<<n_tiles, TILE_PIXELS, 0, on.stream>>>(task, shard, d_tiles, out);
}
