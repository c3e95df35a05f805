/* The kernels that run only while somebody asks for histograms: regions, exposures and cubes. They
 * leave the store as it is, and neighbouring threads read neighbouring bins. */
#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/device.cuh"

namespace
{

constexpr int MAX_THREADS = 256;
constexpr int SCAN_THREADS = 1024;
constexpr uint32_t MIN_SLICES = 16; /* Blocks that share a large region's pixels. */

struct region_list {
    region at[MAX_REGION_TOPICS];
};

/* sum_regions - adds up each region's histograms. The grid is cells x slices x regions. */
__global__ void sum_regions(geometry geometry, store store,
                            const __grid_constant__ region_list regions, unsigned long long *d_out)
{
    const uint32_t cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= 2 * geometry.n_bins) {
        return;
    }
    const region &region = regions.at[blockIdx.z];
    const uint32_t side = cell >= geometry.n_bins;
    const uint32_t bin = cell - side * geometry.n_bins;
    const uint32_t width = region.last_column - region.first_column + 1;
    const uint32_t n_pixels = (region.last_row - region.first_row + 1) * width;
    unsigned long long total = 0;
#pragma unroll 8
    for (uint32_t i = blockIdx.y; i < n_pixels; i += gridDim.y) {
        const uint32_t pixel = (region.first_row + i / width) * geometry.columns +
                               region.first_column + i % width - geometry.shard.first;
        total += pixel < geometry.shard.count ? store.at(pixel, side, bin) : 0;
    }
    if (total) {
        atomicAdd(&d_out[size_t{blockIdx.z} * 2 * geometry.n_bins + cell], total);
    }
}

/* read_out_histograms - writes them all as u32. A block takes one at a time. */
__global__ void read_out_histograms(geometry geometry, store store, uint32_t *d_out)
{
    const uint32_t n_pixels = geometry.shard.count;
    for (uint32_t row = blockIdx.x; row < 2 * n_pixels; row += gridDim.x) {
        uint32_t *__restrict__ out = d_out + size_t{row} * geometry.n_bins;
#pragma unroll 4
        for (uint32_t bin = threadIdx.x; bin < geometry.n_bins; bin += blockDim.x) {
            out[bin] = store.at(row % n_pixels, row / n_pixels, bin);
        }
    }
}

/* Goes through the warp's pixels in turn. For each it calls begin(pixel), then visit(cell, count)
 * on every thread for each group of WARP cells, then end(pixel). Past the last cell the count is
 * 0. */
template <typename Begin, typename Visit, typename End>
__device__ void walk_rows(const geometry &geometry, store store, Begin begin, Visit visit, End end)
{
    constexpr uint32_t DEPTH = 8;
    const uint32_t n_bins = geometry.n_bins;
    for (uint32_t pixel = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
         pixel < geometry.shard.count; pixel += gridDim.x * blockDim.x / WARP) {
        begin(pixel);
        for (uint32_t base = 0; base < 2 * n_bins; base += DEPTH * WARP) {
            const uint32_t first = base + threadIdx.x % WARP;
            uint32_t counts[DEPTH];
#pragma unroll
            for (uint32_t k = 0; k < DEPTH; k++) {
                const uint32_t cell = first + k * WARP, side = cell >= n_bins;
                counts[k] = cell < 2 * n_bins ? store.at(pixel, side, cell - side * n_bins) : 0;
            }
#pragma unroll
            for (uint32_t k = 0; k < DEPTH; k++) {
                visit(first + k * WARP, counts[k]);
            }
        }
        end(pixel);
    }
}

/* cube_measure - leaves each row's length in indptr[pixel + 1], and the largest count. */
__global__ void cube_measure(geometry geometry, store store, cube_header *d_header,
                             uint32_t *d_indptr)
{
    uint32_t length = 0, largest = 0;
    walk_rows(
        geometry, store, [&](uint32_t) { length = 0; },
        [&](uint32_t, uint32_t count) {
            length += count != 0;
            largest = max(largest, count);
        },
        [&](uint32_t pixel) {
            length = warp_sum(length);
            if (threadIdx.x % WARP == 0) {
                d_indptr[pixel + 1] = length;
            }
        });
    largest = warp_max(largest);
    if (threadIdx.x % WARP == 0) {
        atomicMax(&d_header->largest, largest);
    }
}

/* cube_scan - turns those lengths into offsets, with one block. */
__global__ void __launch_bounds__(SCAN_THREADS)
    cube_scan(uint32_t n_pixels, cube_header *d_header, uint32_t *d_indptr)
{
    using block_scan = cub::BlockScan<uint32_t, SCAN_THREADS>;
    __shared__ block_scan::TempStorage storage;
    uint32_t n_entries = 0;
    for (uint32_t first = 0; first < n_pixels; first += SCAN_THREADS) {
        const uint32_t pixel = first + threadIdx.x;
        uint32_t through, total;
        block_scan(storage).InclusiveSum(pixel < n_pixels ? d_indptr[pixel + 1] : 0, through,
                                         total);
        if (pixel < n_pixels) {
            d_indptr[pixel + 1] = n_entries + through;
        }
        n_entries += total;
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        d_indptr[0] = 0;
        d_header->n_entries = n_entries;
    }
}

/* cube_write - writes the entries. A ballot gives each thread its place, so they stay in order. */
__global__ void cube_write(geometry geometry, store store, cube_layout layout, uint8_t *d_out)
{
    const auto *indptr = reinterpret_cast<const uint32_t *>(d_out + layout.indptr_offset);
    const uint32_t data_bytes = unsigned_bytes(reinterpret_cast<cube_header *>(d_out)->largest);
    const uint32_t threads_below = (1U << (threadIdx.x % WARP)) - 1;
    uint32_t next = 0;
    walk_rows(
        geometry, store, [&](uint32_t pixel) { next = indptr[pixel]; },
        [&](uint32_t cell, uint32_t count) {
            const uint32_t filled = __ballot_sync(WHOLE_WARP, count != 0);
            if (count) {
                const uint32_t entry = next + __popc(filled & threads_below);
                cube_store(d_out + layout.indices_offset, layout.index_bytes, entry, cell);
                cube_store(d_out + layout.data_offset, data_bytes, entry, count);
            }
            next += __popc(filled);
        },
        [](uint32_t) {});
}

} // namespace

cudaError_t shape_readout(shapes &shapes)
{
    return cudaOccupancyMaxPotentialBlockSize(&shapes.readout_blocks, &shapes.readout_threads,
                                              cube_write, 0, MAX_THREADS);
}

void launch_regions(const launcher &on, store store, const region *regions, uint32_t n_regions,
                    uint64_t *d_out)
{
    if (n_regions == 0) {
        return;
    }
    region_list list = {};
    std::copy_n(regions, n_regions, list.at);
    const uint32_t n_cells = 2 * on.geometry.n_bins, n_threads = on.shapes.readout_threads;
    const uint32_t n_across = (n_cells + n_threads - 1) / n_threads;
    const dim3 grid(n_across, std::max(on.shapes.readout_blocks / n_across / n_regions, MIN_SLICES),
                    n_regions);
    cudaMemsetAsync(d_out, 0, sizeof(*d_out) * n_regions * n_cells, on.stream);
    sum_regions<<<grid, n_threads, 0, on.stream>>>(on.geometry, store, list,
                                                   reinterpret_cast<unsigned long long *>(d_out));
}

void launch_cube(const launcher &on, store store, const cube_layout &layout, uint8_t *d_out)
{
    auto *d_header = reinterpret_cast<cube_header *>(d_out);
    auto *d_indptr = reinterpret_cast<uint32_t *>(d_out + layout.indptr_offset);
    const int n_blocks = on.shapes.readout_blocks, n_threads = on.shapes.readout_threads;
    cudaMemsetAsync(d_header, 0, sizeof(*d_header), on.stream);
    cube_measure<<<n_blocks, n_threads, 0, on.stream>>>(on.geometry, store, d_header, d_indptr);
    cube_scan<<<1, SCAN_THREADS, 0, on.stream>>>(on.geometry.shard.count, d_header, d_indptr);
    cube_write<<<n_blocks, n_threads, 0, on.stream>>>(on.geometry, store, layout, d_out);
}

void launch_histograms(const launcher &on, store store, uint32_t *d_out)
{
    read_out_histograms<<<on.shapes.readout_blocks, on.shapes.readout_threads, 0, on.stream>>>(
        on.geometry, store, d_out);
}
