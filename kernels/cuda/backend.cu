/* The CUDA back end: setting up, and the objects that outlast a job. */
#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "kernels/cuda/builder.cuh"
extern "C" {
#include "support/memory.h"
}
#include "support/numbers.h"

gpu &enter(backend *backend)
{
    cudaSetDevice(backend->config.device);
    return *static_cast<gpu *>(backend);
}

int check(cudaError_t status, const char *action, error *error)
{
    if (status == cudaSuccess) {
        return 0;
    }
    /* Clear the error, or a refused allocation would be blamed on the next job. */
    cudaGetLastError();
    return error_set(error, status == cudaErrorMemoryAllocation ? ENOMEM : EIO,
                     "CUDA cannot %s: %s", action, cudaGetErrorString(status));
}

namespace
{

constexpr int URGENT = INT_MIN; /* CUDA clamps a stream's priority to the highest that it has. */

/* A bulk buffer is read in pieces, so that a frame's results never queue long behind it. */
constexpr size_t PIECE_BYTES = 2 * MIB;

template <typename T>
void destroy_object(backend *backend, T *object)
{
    enter(backend);
    delete object;
}

/* Makes room for what jobs work out with the settings. */
void build_kept(builder &build, const gpu &gpu, const analysis_settings &spec, analysis &analysis)
{
    const cudaStream_t stream = gpu.setup_stream.get();
    const uint32_t n_pixels = gpu.config.shard.count, n_windows = spec.maps.n_windows;
    const size_t n_jobs = gpu.config.n_streams + 1;
    std::vector<phasor_weight> weights(gpu.config.n_bins);
    phasor_weights_fill(weights.data(), &spec.maps, gpu.config.n_bins);
    analysis.tallies = tallies_of(&spec.maps, &analysis.calibration, n_pixels);
    analysis.tallies.weights =
        build.upload(analysis.d_weights, weights.data(), weights.size(), stream);
    build.allocate(analysis.d_sums, tallies_bytes(n_pixels, n_windows));
    analysis.tallies.sums = analysis.d_sums.get();
    build.allocate_zeroed(analysis.d_peaks, results_bytes(n_pixels, gpu.config.n_peaks), stream);
    build.allocate_zeroed(analysis.d_stale, n_pixels, stream);
    build.allocate_zeroed(analysis.d_parts, 2 * sizeof(count64) * spec.spectrum.n_steps, stream);
    build.allocate(analysis.maps, n_jobs * maps_bytes(n_pixels, n_windows));
    build.allocate(analysis.spectra, n_jobs * analysis.spectra_cells() * sizeof(double));
}

int analysis_create(backend *backend, analysis **out, const analysis_settings *spec, error *error)
{
    const gpu &gpu = enter(backend);
    const cudaStream_t stream = gpu.setup_stream.get();
    const calibration &host = spec->calibration;
    auto made = std::make_unique<analysis>();
    made->params = spec->search;
    made->pool_reach = spec->pool_reach;
    made->searched = spec->searched;
    made->calibration = host;
    made->axis = spec->spectrum;
    const size_t maps_need =
        (gpu.config.n_streams + 1) * maps_bytes(gpu.config.shard.count, spec->maps.n_windows);
    if (maps_need > host_memory_measure().free_bytes) {
        return error_set(error, ENOMEM, "cannot take %zu MiB of host memory for maps.windows",
                         howmany(maps_need, MIB));
    }

    builder build;
    if (spec->mask) {
        build.upload(made->d_mask, spec->mask, gpu.config.shard.count, stream);
    }
    if (host.kind == CALIBRATION_KNOTS) {
        calibration &device = made->calibration;
        device.knot_start =
            build.upload(made->d_knot_start, host.knot_start, host.n_pixels, stream);
        device.knot_count =
            build.upload(made->d_knot_count, host.knot_count, host.n_pixels, stream);
        device.knot_bin = build.upload(made->d_knot_bin, host.knot_bin, host.n_knots, stream);
        device.knot_value = build.upload(made->d_knot_value, host.knot_value, host.n_knots, stream);
    }
    build_kept(build, gpu, *spec, *made);
    backend->analysis_bytes = build.device_bytes;
    return build.finish(made, out, "make room for the peaks, maps.windows and the calibration",
                        error);
}

size_t free_device_bytes()
{
    size_t free_bytes = 0, total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    return free_bytes;
}

int sum_create(backend *backend, sum **out, uint32_t window, error *error)
{
    const gpu &gpu = enter(backend);
    const size_t counts_bytes = (window == 1 ? 1 : 2) * gpu.counts_bytes();
    const size_t n_slots = window > 1 ? size_t{window} + gpu.config.n_streams : 0;
    const size_t slots_bytes = n_slots * gpu.config.slot_bytes;
    size_t free_bytes = 0, total_bytes = 0;
    int err = check(cudaMemGetInfo(&free_bytes, &total_bytes), "measure its memory", error);
    if (!err) {
        err = backend_check_sum(window, "GPU", counts_bytes + slots_bytes, free_bytes, error);
    }
    if (err) {
        return err;
    }
    auto made = std::make_unique<sum>();
    made->window = window;
    made->n_slots = n_slots;
    made->schedules = std::make_unique<schedule[]>(n_slots);

    builder build;
    const cudaStream_t stream = gpu.setup_stream.get();
    const uint32_t n_pixels = gpu.config.shard.count;
    build.allocate_zeroed(made->d_low, gpu.counts_bytes(), stream);
    if (window != 1) {
        build.allocate_zeroed(made->d_high, gpu.counts_bytes(), stream);
    }
    build.allocate_zeroed(made->d_totals, 3 * sizeof(count64) * n_pixels, stream);
    build.allocate(made->d_slots, slots_bytes);
    made->store = {made->d_low.get(), made->d_high.get(), made->d_totals.get(), gpu.geometry.pitch,
                   n_pixels};
    backend->sum_bytes = build.device_bytes;
    return build.finish(made, out, "make room for histogram.window", error);
}

int sum_seed(backend *backend, sum *sum, uint32_t pixel, uint32_t side, const uint64_t *counts,
             error *error)
{
    const gpu &gpu = enter(backend);
    const cudaStream_t stream = gpu.setup_stream.get();
    const store &store = sum->store;
    const size_t n_bins = gpu.geometry.n_bins, first = size_t{pixel} * 2 * store.pitch;
    std::vector<uint32_t> low(n_bins), high(2 * size_t{store.pitch});
    count64 total = 0, carries = 0;
    builder build;
    build.copy(high.data(), store.high + first, high.size() * sizeof(uint32_t), stream);
    for (size_t bin = 0; bin < n_bins; bin++) {
        low[bin] = static_cast<uint32_t>(counts[bin]);
        high[size_t{side} * store.pitch + bin] = counts[bin] >> 32;
        total += counts[bin];
    }
    for (const uint32_t half : high) {
        carries += half;
    }
    build.copy(store.low + first + size_t{side} * store.pitch, low.data(),
               n_bins * sizeof(uint32_t), stream);
    build.copy(store.high + first, high.data(), high.size() * sizeof(uint32_t), stream);
    build.copy(store.totals + size_t{side} * store.n_pixels + pixel, &total, sizeof(total), stream);
    build.copy(store.totals + size_t{2} * store.n_pixels + pixel, &carries, sizeof(carries),
               stream);
    backend->n_changes++;
    return check(build.status, "set a histogram", error);
}

int buffer_create(backend *backend, bulk_buffer **out, bool for_cube, error *error)
{
    gpu &gpu = enter(backend);
    const size_t bytes = backend_buffer_bytes(&gpu.config, for_cube);
    auto made = std::make_unique<bulk_buffer>();
    builder build;
    if (for_cube && !gpu.d_cube_counts) {
        build.allocate_zeroed(gpu.d_cube_counts, gpu.counts_bytes(), gpu.setup_stream.get());
    }
    build.allocate(made->d_bytes, bytes);
    build.allocate(made->landing, std::min(bytes, PIECE_BYTES));
    build.create(made->filled);
    build.create(made->stream);
    return build.finish(made, out, "make room for a read-out", error);
}

int buffer_read(backend *backend, bulk_buffer *buffer, size_t offset, void *to, size_t bytes,
                error *error)
{
    enter(backend);
    builder build;
    build.then([&] { return cudaEventSynchronize(buffer->filled.get()); });
    for (size_t done = 0; done < bytes && build.status == cudaSuccess; done += PIECE_BYTES) {
        const size_t piece = std::min(bytes - done, PIECE_BYTES);
        build.copy(buffer->landing.get(), buffer->d_bytes.get() + offset + done, piece,
                   buffer->stream.get());
        memcpy(static_cast<uint8_t *>(to) + done, buffer->landing.get(), piece);
    }
    return check(build.status, "read out", error);
}

int share_memory(backend *backend, void *memory, size_t bytes, error *error)
{
    int has_same_address = 0;
    cudaDeviceGetAttribute(&has_same_address, cudaDevAttrCanUseHostPointerForRegisteredMem,
                           enter(backend).config.device);
    const cudaError_t status = has_same_address
                                   ? cudaHostRegister(memory, bytes, cudaHostRegisterMapped)
                                   : cudaErrorNotSupported;
    cudaGetLastError();
    return status == cudaSuccess
               ? 0
               : error_set(error, status == cudaErrorMemoryAllocation ? ENOMEM : ENOTSUP,
                           "the GPU cannot read shared memory: %s", cudaGetErrorString(status));
}

void unshare_memory(backend *backend, void *memory)
{
    enter(backend);
    cudaHostUnregister(memory);
    cudaGetLastError();
}

void destroy(backend *backend)
{
    delete &enter(backend);
}

const backend_ops CUDA_OPS = {
    destroy,
    analysis_create,
    destroy_object<analysis>,
    sum_create,
    destroy_object<sum>,
    sum_seed,
    buffer_create,
    destroy_object<bulk_buffer>,
    buffer_read,
    share_memory,
    unshare_memory,
    gpu_preload,
    gpu_submit,
    gpu_wait,
    gpu_read_out_histograms,
};

/* Kernels otherwise load at their first launch, which would stall the first frames. This runs
 * before main(), since setenv() is not safe once there are other threads. */
__attribute__((constructor)) void load_kernels_eagerly()
{
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
}

int open_device(const backend_config &config, cudaDeviceProp &properties, error *error)
{
    int n_devices = 0;
    cudaError_t status = cudaGetDeviceCount(&n_devices);
    if (status == cudaSuccess && config.device >= n_devices) {
        return error_set(error, ENODEV, "there is no GPU %d (compute.device): this host has %d",
                         config.device, n_devices);
    }
    status = status == cudaSuccess ? cudaSetDevice(config.device) : status;
    status = status == cudaSuccess ? cudaGetDeviceProperties(&properties, config.device) : status;
    if (status == cudaErrorInsufficientDriver) {
        return error_set(error, ENODEV, "there is no NVIDIA driver, or it is older than CUDA %d",
                         CUDART_VERSION / 1000);
    }
    return status == cudaSuccess
               ? 0
               : error_set(error, ENODEV, "no GPU can be used: %s", cudaGetErrorString(status));
}

geometry geometry_of(const backend_config &config)
{
    return {config.shard,
            config.columns,
            config.n_bins,
            roundup(config.n_bins, 4),
            {word_format_of(&config.words, 2, config.n_bins),
             word_format_of(&config.words, 4, config.n_bins)}};
}

size_t rows_bytes(const gpu &gpu, const shapes &shapes)
{
    return sizeof(uint32_t) * shapes.frame_rows * gpu.geometry.pitch;
}

/* With room for the smallest sum. */
int check_memory(const gpu &gpu, const shapes &shapes, error *error)
{
    const backend_config &config = gpu.config;
    const size_t out_bytes = results_bytes(config.shard.count, config.n_peaks) +
                             MAX_REGION_TOPICS * backend_region_bytes(&config);
    const size_t host_bytes =
        config.n_slots * config.slot_bytes +
        (config.n_streams + 1) * (out_bytes + points_bytes(config.shard.count, config.n_peaks));
    const size_t device_bytes = config.n_streams * (config.slot_bytes + rows_bytes(gpu, shapes)) +
                                (config.n_streams + 2) * out_bytes + shapes.spill_bytes +
                                gpu.counts_bytes();
    const int err = backend_check_host(&config, host_bytes, error);
    return err ? err
               : backend_check_detector(&config, "GPU", device_bytes, free_device_bytes(), error);
}

void build_stream(builder &build, const gpu &gpu, const shapes &shapes, gpu_stream &stream)
{
    build.create(stream.stream);
    build.create(stream.fetch_stream, URGENT);
    build.allocate(stream.d_batch, gpu.config.slot_bytes);
    build.allocate_zeroed(stream.d_rows, rows_bytes(gpu, shapes), stream.stream.get());
    stream.on = {gpu.geometry, shapes, stream.stream.get()};
}

void build_output(builder &build, const gpu &gpu, gpu_results &output)
{
    const backend_config &config = gpu.config;
    const size_t block_bytes = results_bytes(config.shard.count, config.n_peaks);
    const size_t regions_bytes = MAX_REGION_TOPICS * backend_region_bytes(&config);
    build.create(output.done);
    build.allocate_zeroed(output.d_block, COUNTERS_BYTES + block_bytes, gpu.setup_stream.get());
    build.allocate(output.d_regions, regions_bytes);
    build.allocate(output.block, block_bytes);
    build.allocate(output.points, points_bytes(config.shard.count, config.n_peaks));
    build.allocate(output.regions, regions_bytes);
}

/* Runs a frame of one event on each stream: a first launch sets up things that later ones reuse,
 * and a GPU that can't run the kernels should say so now. */
int warm_up(gpu &gpu, error *error)
{
    const uint32_t n_bins = gpu.config.n_bins;
    const uint16_t word = 0;
    const pixhist_events events = {
        {0, 0, 0, gpu.config.shard.first, 1, 1, PIXHIST_BY_PIXEL, sizeof(word), 0, 0},
        &word,
        &word};
    batch batch = backend_slot(&gpu, 0);
    batch_place place;
    batch_reserve(&batch, &events.header, 0, &place);
    batch_store(&place, &events);
    batch_seal(&batch);

    analysis_settings spec = {};
    spec.search = {n_bins, 0, n_bins - 1, gpu.config.n_peaks, SEARCH_DEFAULT_THRESHOLD, 0, false};
    spec.searched = SEARCHED_VALID;
    spec.maps = {1, {}, false, 1, 1, 0, 1};
    spec.spectrum = {0, 1, 1};
    job job = {};
    job.batch = &batch;
    job.products = PRODUCTS_MAPPED | PRODUCTS_SEARCHED;
    int err = analysis_create(&gpu, &job.analysis, &spec, error);
    err = err ? err : sum_create(&gpu, &job.sum, 1, error);
    const std::unique_ptr<analysis> own_analysis(job.analysis);
    const std::unique_ptr<sum> own_sum(job.sum);
    for (uint32_t i = 0; !err && i < gpu.config.n_streams; i++) {
        results results;
        err = gpu_submit(&gpu, i, &job, error);
        if (!err) {
            err = gpu_wait(&gpu, i, &results, error);
        }
    }
    return err;
}

int allocate(gpu &gpu, const shapes &shapes, error *error)
{
    const backend_config &config = gpu.config;
    gpu.work = std::make_unique<uint32_t[]>(config.shard.count + 1);
    gpu.streams = std::make_unique<gpu_stream[]>(config.n_streams);
    gpu.outputs = std::make_unique<gpu_results[]>(config.n_streams + 1);
    builder build;
    build.allocate(gpu.pinned_ring, config.n_slots * config.slot_bytes);
    build.create(gpu.handover);
    build.create(gpu.sum_stream, URGENT);
    gpu.on_sums = {gpu.geometry, shapes, gpu.sum_stream.get()};
    build.create(gpu.setup_stream);
    for (uint32_t i = 0; i < config.n_streams; i++) {
        build_stream(build, gpu, shapes, gpu.streams[i]);
    }
    for (uint32_t i = 0; i <= config.n_streams; i++) {
        build_output(build, gpu, gpu.outputs[i]);
    }
    build.allocate(gpu.d_spill, shapes.spill_bytes);
    build.allocate(gpu.d_listed, config.shard.count * sizeof(uint32_t));
    build.allocate(gpu.d_spilled, config.shard.count * sizeof(uint32_t));
    build.allocate(gpu.d_tiles, points_tiles(config.shard.count) * sizeof(uint32_t));
    gpu.memory_bytes = build.device_bytes;
    gpu.ring = gpu.pinned_ring.get();
    return check(build.status, "take the memory for the ring and the streams", error);
}

} // namespace

int backend_create_cuda(backend **out, const backend_config *config, error *error)
{
    cudaDeviceProp properties;
    int err = open_device(*config, properties, error);
    if (err) {
        return err;
    }
    auto made = std::make_unique<gpu>();
    made->ops = &CUDA_OPS;
    made->name = "cuda";
    /* With one stream there is no preloading: the stream must keep its last batch, from which
     * histograms may yet be read out. */
    made->preloads = config->n_streams > 1;
    made->config = *config;
    made->geometry = geometry_of(*config);
    made->cube = cube_layout_of(config->shard.count, config->n_bins, config->slot_bytes);
    snprintf(made->device, sizeof(made->device), "%s", properties.name);

    shapes shapes = {};
    builder build;
    build.then([&] { return shape_hist(shapes); });
    build.then([&] { return shape_search(shapes, made->geometry, properties); });
    build.then([&] { return shape_hist_pixel(shapes, made->geometry, properties); });
    build.then([&] { return shape_readout(shapes); });
    if (build.status != cudaSuccess) {
        return error_set(error, ENODEV, "the %s cannot run this build's kernels: %s",
                         properties.name, cudaGetErrorString(build.status));
    }
    err = check_memory(*made, shapes, error);
    if (!err) {
        err = allocate(*made, shapes, error);
    }
    if (!err) {
        err = warm_up(*made, error);
    }
    if (!err) {
        *out = made.release();
    }
    return err;
}
