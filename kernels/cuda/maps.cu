/* The kernels that make the maps from the tallies, and the tallies from the histograms. */
#include "kernels/cuda/device.cuh"

namespace
{

template <typename Weight>
__device__ uint64_t row_sum(store store, uint32_t pixel, uint32_t n_bins, Weight weight)
{
    uint64_t sum = 0;
#pragma unroll 4
    for (uint32_t bin = threadIdx.x % WARP; bin < n_bins; bin += WARP) {
        sum += store.exact(pixel, 0, bin) * weight(bin);
    }
    return warp_sum(sum);
}

__device__ void tally_window(store store, const tallies &tallies, uint32_t n_bins, uint32_t pixel,
                             uint32_t window)
{
    uint64_t sums[N_MOMENTS] = {};
#pragma unroll 4
    for (uint32_t bin = threadIdx.x % WARP; bin < n_bins; bin += WARP) {
        const uint64_t counts = store.exact(pixel, 0, bin);
        if (counts &&
            map_window_holds(tallies.params.windows[window], map_centre(&tallies, pixel, bin))) {
#pragma unroll
            for (uint32_t moment = 0; moment < N_MOMENTS; moment++) {
                sums[moment] += counts * moment_weight(moment, bin);
            }
        }
    }
#pragma unroll
    for (uint32_t moment = 0; moment < N_MOMENTS; moment++) {
        const uint64_t sum = warp_sum(sums[moment]);
        if (threadIdx.x % WARP == 0) {
            *tally_of_window(&tallies, moment, window, pixel) = sum;
        }
    }
}

/* tally_counts - a warp goes through a pixel's valid histogram once for each tally. It runs only
 * when a map is first wanted or the settings have changed, and leaves empty pixels as they are. */
__global__ void tally_counts(store store, const __grid_constant__ tallies tallies, uint32_t n_bins,
                             unsigned maps)
{
    for (uint32_t pixel = grid_thread() / WARP; pixel < store.n_pixels;
         pixel += grid_threads() / WARP) {
        if (store.total(pixel, 0) == 0) {
            continue;
        }
        for (uint32_t of_sine = 0; (maps & PRODUCT_PHASOR) && of_sine < 2; of_sine++) {
            const uint64_t sum = row_sum(store, pixel, n_bins, [&](uint32_t bin) {
                return static_cast<uint64_t>(of_sine ? tallies.weights[bin].sine
                                                     : tallies.weights[bin].cosine);
            });
            if (threadIdx.x % WARP == 0) {
                *tally_of_phasor(&tallies, of_sine, pixel) = sum;
            }
        }
        for (uint32_t w = 0; (maps & PRODUCTS_WINDOWED) && w < tallies.params.n_windows; w++) {
            tally_window(store, tallies, n_bins, pixel, w);
        }
    }
}

/* measure_counts - finds how many bytes the largest needs. */
__global__ void measure_counts(const uint64_t *counts, uint32_t n_counts, job_counters *d_counters)
{
    count64 largest = 0;
#pragma unroll 4
    for (uint32_t i = grid_thread(); i < n_counts; i += grid_threads()) {
        largest = max(largest, count64{counts[i]});
    }
    largest = warp_max(largest);
    if (threadIdx.x % WARP == 0 && largest > UINT8_MAX) {
        atomicMax(&d_counters->largest_count, largest);
    }
}

/* A thread packs eight bytes, so that a warp's stores cross the bus in whole lines. */
__device__ void write_counts(const tallies &tallies, uint32_t bytes, const maps &out)
{
    const uint32_t n_windows = tallies.params.n_windows, n_counts = tallies.n_pixels * n_windows;
    const uint32_t per_word = sizeof(uint64_t) / bytes;
    for (uint32_t word = grid_thread(); word * per_word < n_counts; word += grid_threads()) {
        uint64_t packed = 0;
#pragma unroll
        for (uint32_t k = 0; k < sizeof(uint64_t); k++) {
            const uint32_t i = word * per_word + k;
            if (k < per_word && i < n_counts) {
                packed |= *tally_of_window(&tallies, MOMENT_COUNTS, i % n_windows, i / n_windows)
                          << (8 * bytes * k);
            }
        }
        static_cast<uint64_t *>(out.counts)[word] = packed;
    }
    if (grid_thread() == 0) {
        *out.counts_bytes = bytes;
    }
}

/* write_maps - threads stride over each map's elements. Its cost is that of the bus. */
__global__ void write_maps(store store, const __grid_constant__ tallies tallies, unsigned products,
                           const job_counters *d_counters, const __grid_constant__ maps out)
{
    if (products & PRODUCT_COUNTS) {
        write_counts(tallies, unsigned_bytes(d_counters->largest_count), out);
    }
    const uint32_t n_means =
        products & PRODUCT_MEAN ? tallies.n_pixels * tallies.params.n_windows : 0;
    for (uint32_t i = grid_thread(); i < n_means; i += grid_threads()) {
        maps_set_mean(&out, &tallies, i);
    }
    const uint32_t n_phasors = products & PRODUCT_PHASOR ? tallies.n_pixels : 0;
    for (uint32_t pixel = grid_thread(); pixel < n_phasors; pixel += grid_threads()) {
        maps_set_phasor(&out, &tallies, pixel, store.total(pixel, 0));
    }
}

} // namespace

void launch_tallies(const launcher &on, store store, const tallies &tallies, unsigned maps)
{
    tally_counts<<<on.blocks_for(size_t{store.n_pixels} * WARP), on.shapes.readout_threads, 0,
                   on.stream>>>(store, tallies, on.geometry.n_bins, maps);
}

void launch_maps(const launcher &on, store store, const tallies &tallies, unsigned products,
                 job_counters *d_counters, const maps &out)
{
    const uint32_t n_counts = tallies.n_pixels * tallies.params.n_windows;
    const uint32_t n_blocks = on.blocks_for(n_counts), n_threads = on.shapes.readout_threads;
    if (products & PRODUCT_COUNTS) {
        measure_counts<<<n_blocks, n_threads, 0, on.stream>>>(
            tally_of_window(&tallies, MOMENT_COUNTS, 0, 0), n_counts, d_counters);
    }
    if (products & PRODUCTS_MAPPED) {
        write_maps<<<n_blocks, n_threads, 0, on.stream>>>(store, tallies, products, d_counters,
                                                          out);
    }
}
