/* What a job puts on its stream. Enqueueing goes on past a failed call, whose error stays with the
 * thread until the one check at the end. */
#include <algorithm>
#include <cstddef>

#include "kernels/cuda/gpu.cuh"
#include "support/clock.h"

namespace
{

/* A frame takes a few hundred microseconds, and waking from a blocking wait adds a good part of
 * that again. So poll first, for about as long as a frame should take. At high rates that would
 * take a whole core from the lanes, so polling is also limited to a fraction of the time between
 * waits. */
constexpr uint64_t MAX_POLL_NS = NS_PER_MS;
constexpr uint64_t POLL_DIVISOR = 8;

packed_store packed_of(const gpu_stream &stream)
{
    return {stream.d_frame.get(), stream.on.geometry.pitch};
}

wide_store wide_of(const gpu_stream &stream)
{
    return {stream.d_frame.get(), stream.on.geometry.pitch, 1};
}

sum_store store_of(const gpu &gpu, const sum &sum, long long factor = 1)
{
    return {sum.d_counts.get(), gpu.geometry.pitch, static_cast<unsigned long long>(factor)};
}

template <typename Store>
void fill_cube(const gpu &gpu, const gpu_stream &stream, Store store, bulk_buffer *cube)
{
    if (cube) {
        launch_cube(stream.on, store, gpu.cube, cube->d_bytes.get());
        cudaEventRecord(cube->filled.get(), stream.on.stream);
    }
}

void clear_frame(const gpu &gpu, const gpu_stream &stream)
{
    cudaMemsetAsync(stream.d_frame.get(), 0, gpu.frame_store_bytes(), stream.on.stream);
}

bool is_pooled(const job &job)
{
    return job.analysis->pool_reach && !job.skips_search;
}

template <typename Store>
void search(const gpu_stream &stream, const job &job, Store store, const search_task &task)
{
    if (is_pooled(job)) {
        launch_pooled_search(stream.on, store, task, job.analysis->pool_reach, stream.batch.mask);
    } else {
        launch_search(stream.on, store, task);
    }
}

template <typename Store>
void analyse_frame(const gpu &gpu, const gpu_stream &stream, const job &job, Store store,
                   const search_task &task)
{
    launch_hist(stream.on, stream.batch, store, task.results.outcomes);
    fill_cube(gpu, stream, store, job.cube);
    launch_regions(stream.on, store, job.regions, job.n_regions, stream.d_regions.get());
    search(stream, job, store, task);
    if (is_pooled(job)) {
        clear_frame(gpu, stream);
    }
}

void analyse_sum(const gpu &gpu, const gpu_stream &stream, const job &job, const search_task &task)
{
    sum &sum = *job.sum;
    const launcher &on = stream.on;
    if (job.cube) {
        launch_hist(on, stream.batch, wide_of(stream), nullptr);
        fill_cube(gpu, stream, wide_of(stream), job.cube);
        clear_frame(gpu, stream);
    }
    cudaStreamWaitEvent(on.stream, gpu.sum_is_free.get());
    if (job.restart) {
        cudaMemsetAsync(sum.d_counts.get(), 0, 2 * gpu.frame_store_bytes(), on.stream);
        sum.n_frames = 0;
    }
    launch_hist(on, stream.batch, store_of(gpu, sum), task.results.outcomes);
    if (sum.window && sum.n_frames++ >= sum.window) {
        const size_t slot = (sum.n_uploads - 1 - sum.window) % sum.n_slots;
        const device_batch expired = {sum.d_slots.get() + slot * gpu.config.slot_bytes,
                                      sum.schedules[slot], stream.batch.mask};
        launch_hist(on, expired, store_of(gpu, sum, -1), nullptr);
    }
    launch_regions(on, store_of(gpu, sum), job.regions, job.n_regions, stream.d_regions.get());
    search(stream, job, store_of(gpu, sum), task);
    cudaEventRecord(gpu.sum_is_free.get(), on.stream);
}

void compute(const gpu &gpu, const gpu_stream &stream, const job &job)
{
    const analysis &analysis = *job.analysis;
    const search_task task = {
        analysis.params, analysis.searched, analysis.calibration,
        results_within(stream.d_results.get(), gpu.config.shard.count, gpu.config.n_peaks),
        job.skips_search};
    cudaMemsetAsync(task.results.outcomes, 0, N_OUTCOMES * sizeof(uint32_t), stream.on.stream);
    if (job.sum) {
        analyse_sum(gpu, stream, job, task);
    } else if (stream.batch.schedule.index_offset && gpu.config.method == HIST_SHARED) {
        launch_hist_pixel_shared(stream.on, stream.batch, task);
    } else if (stream.batch.schedule.index_offset) {
        launch_hist_pixel_global(stream.on, stream.batch, packed_of(stream), task);
    } else if (stream.batch.schedule.fits_16_bits) {
        analyse_frame(gpu, stream, job, packed_of(stream), task);
    } else {
        analyse_frame(gpu, stream, job, wide_of(stream), task);
    }
}

void send_piece(const gpu_stream &stream, batch_piece piece)
{
    cudaMemcpyAsync(stream.d_batch.get() + piece.offset, piece.data + piece.offset, piece.bytes,
                    cudaMemcpyHostToDevice, stream.on.stream);
}

void upload(const gpu &gpu, gpu_stream &stream, const job &job)
{
    const bool may_fuse = !job.sum && !job.cube && job.n_regions == 0 && !is_pooled(job) &&
                          stream.on.shapes.search_shared_bytes;
    const schedule schedule = schedule_batch(job.batch, gpu.config.shard, may_fuse, gpu.work.get());
    const size_t n_sent = job.batch->preloaded_bytes;
    send_piece(stream, {job.batch->data, n_sent, schedule.upload_bytes - n_sent});
    stream.batch = {stream.d_batch.get(), schedule, job.analysis->d_mask.get()};
    stream.n_events = job.batch->n_events;
    stream.counts_foreign = schedule.index_offset == 0;
    if (job.sum && job.sum->window) {
        const size_t slot = job.sum->n_uploads++ % job.sum->n_slots;
        job.sum->schedules[slot] = schedule;
        cudaMemcpyAsync(job.sum->d_slots.get() + slot * gpu.config.slot_bytes, stream.batch.data,
                        schedule.upload_bytes, cudaMemcpyDeviceToDevice, stream.on.stream);
    }
}

void download(const gpu &gpu, const gpu_stream &stream, const job &job)
{
    const backend_config &config = gpu.config;
    const results on_host =
        results_within(stream.results.get(), config.shard.count, config.n_peaks);
    const bool calibrated = job.analysis->calibration.kind != CALIBRATION_NONE;
    const float *end = job.skips_search
                           ? on_host.position
                           : on_host.value + (calibrated ? config.shard.count * config.n_peaks : 0);
    cudaMemcpyAsync(stream.results.get(), stream.d_results.get(),
                    reinterpret_cast<const uint8_t *>(end) - stream.results.get(),
                    cudaMemcpyDeviceToHost, stream.on.stream);
    if (job.n_regions) {
        cudaMemcpyAsync(stream.regions.get(), stream.d_regions.get(),
                        job.n_regions * backend_region_bytes(&config), cudaMemcpyDeviceToHost,
                        stream.on.stream);
    }
}

} // namespace

int gpu_preload(backend *backend, uint32_t index, batch_piece piece, error *error)
{
    send_piece(enter(backend).streams[index], piece);
    return check(cudaGetLastError(), "upload events", error);
}

int gpu_submit(backend *backend, uint32_t index, const job *job, error *error)
{
    gpu &gpu = enter(backend);
    gpu_stream &stream = gpu.streams[index];
    if (job->stages != STAGES_KERNELS) {
        upload(gpu, stream, *job);
    }
    if (job->stages != STAGES_COPIES) {
        compute(gpu, stream, *job);
    }
    if (job->stages != STAGES_KERNELS) {
        download(gpu, stream, *job);
    }
    cudaEventRecord(stream.done.get(), stream.on.stream);
    gpu.last_stream = &stream;
    gpu.last_sum = job->sum;
    return check(cudaGetLastError(), "start a frame", error);
}

int gpu_wait(backend *backend, uint32_t index, results *results, error *error)
{
    gpu &gpu = enter(backend);
    const gpu_stream &stream = gpu.streams[index];
    const uint64_t now_ns = clock_now_ns();
    const uint64_t patience_ns =
        now_ns + std::min(MAX_POLL_NS, (now_ns - gpu.waited_ns) / POLL_DIVISOR);
    while (cudaEventQuery(stream.done.get()) == cudaErrorNotReady && clock_now_ns() < patience_ns) {
    }
    cudaGetLastError(); /* "Not ready" is no failure. */
    const int err = check(cudaEventSynchronize(stream.done.get()), "finish a frame", error);
    gpu.waited_ns = clock_now_ns();

    *results = results_within(stream.results.get(), gpu.config.shard.count, gpu.config.n_peaks);
    results->regions = stream.regions.get();
    if (!stream.counts_foreign) { /* No block has looked at other daemons' pixels. */
        results->outcomes[OUTCOME_FOREIGN] = stream.n_events;
        for (int outcome = OUTCOME_FOREIGN + 1; outcome < N_OUTCOMES; outcome++) {
            results->outcomes[OUTCOME_FOREIGN] -= results->outcomes[outcome];
        }
    }
    return err;
}

int gpu_read_out_histograms(backend *backend, bulk_buffer *buffer, error *error)
{
    gpu &gpu = enter(backend);
    const gpu_stream &stream = *gpu.last_stream;
    auto *d_out = reinterpret_cast<uint32_t *>(buffer->d_bytes.get());
    if (gpu.last_sum) {
        launch_histograms(stream.on, store_of(gpu, *gpu.last_sum), d_out);
        cudaEventRecord(gpu.sum_is_free.get(), stream.on.stream);
    } else { /* The search has cleared the frame's histograms, but its events are still there. */
        launch_hist(stream.on, stream.batch, wide_of(stream), nullptr);
        launch_histograms(stream.on, wide_of(stream), d_out);
        clear_frame(gpu, stream);
    }
    cudaEventRecord(buffer->filled.get(), stream.on.stream);
    return check(cudaGetLastError(), "read out the histograms", error);
}
