/* share_bins - adds a region's histograms on one calibrated axis.
 * Result:   the same bits as the CPU's, since the shares are integers.
 * Method:   a block takes a pixel and a thread a bin, so a warp's atomics go to neighbouring steps.
 * Cost:     a read of every bin of the pixels that have counts, and for each bin that has some, a
 *           few divisions in double precision and an atomic for each step that it overlaps. */
#include "kernels/cuda/device.cuh"

namespace
{

__global__ void find_largest_total(store store, job_counters *d_counters)
{
    count64 largest = 0;
    for (uint32_t i = grid_thread(); i < 2 * store.n_pixels; i += grid_threads()) {
        largest = max(largest, store.totals[i]);
    }
    largest = warp_max(largest);
    if (threadIdx.x % WARP == 0) {
        atomicMax(&d_counters->largest_total, largest);
    }
}

__device__ void share(const bin_span &span, double parts, count64 *steps)
{
    uint64_t below = spectrum_below(&span, parts, span.first);
    for (uint32_t step = span.first; step < span.end; step++) {
        const uint64_t through = spectrum_below(&span, parts, step + 1);
        if (through != below) {
            atomicAdd(&steps[step], count64{through - below});
        }
        below = through;
    }
}

__global__ void share_bins(const __grid_constant__ geometry geometry, store store,
                           const __grid_constant__ spectra_task task, region region,
                           const job_counters *d_counters)
{
    const double parts = spectrum_parts(d_counters->largest_total, store.n_pixels);
    const double per_unit = 1 / task.axis.step;
    const uint32_t width = region.last_column - region.first_column + 1;
    const uint32_t n_pixels = (region.last_row - region.first_row + 1) * width;
    for (uint32_t i = blockIdx.x; i < n_pixels; i += gridDim.x) {
        const uint32_t pixel = (region.first_row + i / width) * geometry.columns +
                               region.first_column + i % width - geometry.shard.first;
        if (pixel >= store.n_pixels || store.is_empty(pixel)) {
            continue;
        }
        for (uint32_t bin = threadIdx.x; bin < geometry.n_bins; bin += blockDim.x) {
            const uint32_t valid = store.at(pixel, 0, bin), invalid = store.at(pixel, 1, bin);
            if (valid | invalid) {
                const bin_span span =
                    spectrum_span(&task.calibration, &task.axis, per_unit, pixel, bin);
                share(span, valid * parts, task.d_parts);
                share(span, invalid * parts, task.d_parts + task.axis.n_steps);
            }
        }
    }
}

/* write_spectrum - turns the parts into counts, and clears them for the next spectrum. */
__global__ void write_spectrum(count64 *d_parts, uint32_t n_cells, uint32_t n_pixels,
                               const job_counters *d_counters, double *out)
{
    const double parts = spectrum_parts(d_counters->largest_total, n_pixels);
    for (uint32_t cell = grid_thread(); cell < n_cells; cell += grid_threads()) {
        out[cell] = static_cast<double>(d_parts[cell]) / parts;
        d_parts[cell] = 0;
    }
}

} // namespace

void launch_spectra(const launcher &on, store store, const spectra_task &task,
                    job_counters *d_counters, double *out)
{
    const uint32_t n_cells = 2 * task.axis.n_steps, n_threads = on.shapes.readout_threads;
    if (task.n_regions) {
        find_largest_total<<<on.blocks_for(2 * store.n_pixels), n_threads, 0, on.stream>>>(
            store, d_counters);
    }
    for (uint32_t i = 0; i < task.n_regions; i++) {
        share_bins<<<on.blocks_for(size_t{store.n_pixels} * n_threads), n_threads, 0, on.stream>>>(
            on.geometry, store, task, task.regions[i], d_counters);
        write_spectrum<<<on.blocks_for(n_cells), n_threads, 0, on.stream>>>(
            task.d_parts, n_cells, store.n_pixels, d_counters, out + size_t{i} * n_cells);
    }
}
