/* What a job puts on its stream. Enqueueing goes on past a failed call, whose error stays with the
 * thread until the one check at the end. */
#include <algorithm>
#include <cerrno>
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

/* While it exists, a frame's stream leaves its work to one of the urgent streams. */
struct detour {
    const struct gpu &gpu;
    cudaStream_t own, urgent;

    detour(const struct gpu &gpu, const gpu_stream &from, const stream_handle &to)
        : gpu(gpu), own(from.on.stream), urgent(to.get())
    {
        hand_over(own, urgent);
    }
    ~detour()
    {
        hand_over(urgent, own);
    }
    void hand_over(cudaStream_t from, cudaStream_t to) const
    {
        cudaEventRecord(gpu.handover.get(), from);
        cudaStreamWaitEvent(to, gpu.handover.get());
    }
};

/* One job on its way to a stream. */
struct launch {
    const struct gpu &gpu;
    const gpu_stream &stream;
    const struct job &job;
    struct analysis &analysis;
    struct sum &sum;
    job_counters *d_counters;
    struct results on_device; /* The job's own block, and its regions. */
    struct results on_host;
    device_batch added, expired; /* Either may have no events. */

    bool searches() const
    {
        return job.products & PRODUCTS_SEARCHED;
    }
    bool reads_bins() const
    {
        return job.n_regions || job.n_spectra;
    }
    /* Whether one kernel can take each pixel from its events to its peaks. */
    bool fuses() const
    {
        return searches() && analysis.pool_reach == 0 && added.schedule.index_offset &&
               (expired.schedule.index_offset || expired.schedule.n_tasks == 0);
    }
    search_task task(const struct results &peaks) const
    {
        search_task task = {analysis.params, analysis.searched, analysis.calibration, peaks};
        task.results.outcomes = on_device.outcomes;
        return task;
    }
};

void add_bins(const launcher &on, const device_batch &batch, store store, int sign)
{
    additions to = {};
    to.sign = sign;
    to.store = store;
    to.to_bins = true;
    launch_hist(on, batch, to);
}

void fill_cube(const launch &launch)
{
    const launcher &on = launch.gpu.on_sums;
    const store store = {launch.gpu.d_cube_counts.get(), nullptr, nullptr, on.geometry.pitch,
                         on.geometry.shard.count};
    add_bins(on, launch.added, store, 1);
    launch_cube(on, store, launch.gpu.cube, launch.job.cube->d_bytes.get());
    cudaEventRecord(launch.job.cube->filled.get(), on.stream);
    add_bins(on, launch.added, store, -1);
}

/* Adds the frame to all that `to` names and to the tallies, and takes the expired one out. */
void add_events(const launch &launch, const upkeep &upkeep, additions to)
{
    const launcher &on = launch.gpu.on_sums;
    const tallies &tallies = launch.analysis.tallies;
    if (upkeep.maps && (upkeep.empties || upkeep.from_counts)) {
        cudaMemsetAsync(tallies.sums, 0,
                        sizeof(uint64_t) * tallies.n_pixels *
                            tally_rows(tallies.params.n_windows, upkeep.maps),
                        on.stream);
    }
    to.store = launch.sum.store;
    to.tallies = tallies;
    to.maps = upkeep.from_counts ? 0 : upkeep.maps;
    if (to.to_totals || to.maps) {
        to.sign = 1;
        launch_hist(on, launch.added, to);
        to.sign = -1;
        to.outcomes = nullptr;
        launch_hist(on, launch.expired, to);
    }
}

/* Brings the sum up to date, and with it the tallies and any peaks that are wanted. Returns where
 * those peaks lie. */
results update(const launch &launch, const upkeep &upkeep, bool to_bins)
{
    const launcher &on = launch.gpu.on_sums;
    analysis &analysis = launch.analysis;
    const store store = launch.sum.store;
    const search_task task =
        launch.task(results_within(analysis.d_peaks.get(), store.n_pixels, launch.on_host.n_peaks));
    const search_lists lists = {launch.d_counters, launch.gpu.d_listed.get(),
                                launch.gpu.d_spilled.get()};
    const pooling pooling = {on.geometry.shard, on.geometry.columns, analysis.pool_reach,
                             analysis.d_mask.get()};
    analysis.all_stale |= upkeep.all_stale;

    additions to = {};
    if (launch.fuses()) {
        launch_hist_pixel_sum(on, launch.added, launch.expired, store, task, lists);
    } else {
        to.to_bins = to_bins;
        to.to_totals = true;
        to.outcomes = launch.on_device.outcomes;
        if (!analysis.all_stale) {
            to.stale = analysis.d_stale.get();
            analysis.n_stale += launch.added.schedule.n_events + launch.expired.schedule.n_events;
        }
    }
    add_events(launch, upkeep, to);
    if (upkeep.from_counts) {
        launch_tallies(on, store, analysis.tallies, upkeep.maps);
    }
    if (!launch.searches()) {
        return task.results;
    }
    if (!launch.fuses()) {
        const uint64_t side = 2 * analysis.pool_reach + 1;
        const uint64_t most =
            analysis.all_stale ? store.n_pixels
                               : std::min<uint64_t>(analysis.n_stale * side * side, store.n_pixels);
        launch_search(on, store, task, pooling,
                      analysis.all_stale ? nullptr : analysis.d_stale.get(), most, lists);
    }
    launch_search_spilled(on, store, task, pooling, lists, launch.gpu.d_spill.get());
    if (analysis.n_stale) {
        cudaMemsetAsync(analysis.d_stale.get(), 0, store.n_pixels, on.stream);
    }
    analysis.all_stale = false;
    analysis.n_stale = 0;
    return task.results;
}

/* What is made of the tallies and the peaks. */
void write_products(const launch &launch, const results &peaks)
{
    const launcher &on = launch.gpu.on_sums;
    launch_maps(on, launch.sum.store, launch.analysis.tallies, launch.job.products,
                launch.d_counters, launch.on_host.maps);
    if (launch.job.products & PRODUCT_POINTS) {
        launch_points(on, launch.task(peaks), launch.gpu.d_tiles.get(), launch.on_host.points);
    }
    if (launch.job.cube) {
        fill_cube(launch);
    }
}

void compute_in_store(const launch &launch, const upkeep &upkeep)
{
    const launcher &on = launch.gpu.on_sums;
    const job &job = launch.job;
    const store store = launch.sum.store;
    const bool is_alone = launch.sum.window == 1;
    const bool to_bins = !is_alone || launch.searches() || launch.reads_bins();
    const detour detour(launch.gpu, launch.stream, launch.gpu.sum_stream);
    if (upkeep.empties) {
        launch_empty(on, store);
    }
    const results peaks = update(launch, upkeep, to_bins);
    launch_totals(on, store, launch.on_device, job.products & PRODUCT_PEAKS);
    if (job.products & PRODUCT_PEAKS) {
        cudaMemcpyAsync(launch.on_device.count, peaks.count,
                        results_peaks_bytes(store.n_pixels, peaks.n_peaks),
                        cudaMemcpyDeviceToDevice, on.stream);
    }
    write_products(launch, peaks);
    launch_regions(on, store, job.regions, job.n_regions, launch.on_device.regions);
    launch_spectra(on, store,
                   {launch.analysis.calibration, launch.analysis.axis, job.spectra, job.n_spectra,
                    launch.analysis.d_parts.get()},
                   launch.d_counters, launch.on_host.spectra);
    if (is_alone && to_bins) {
        add_bins(on, launch.added, store, -1);
    }
}

/* The peaks of a frame alone need nothing that the streams share, so their searches overlap. */
void compute_apart(const launch &launch, const upkeep &upkeep)
{
    const launcher &on = launch.stream.on;
    if (launch.gpu.config.method == HIST_SHARED) {
        launch_hist_pixel_shared(on, launch.added, launch.task(launch.on_device));
    } else {
        launch_hist_pixel_global(on, launch.added, launch.stream.d_rows.get(),
                                 launch.task(launch.on_device));
    }
    if (launch.job.products == PRODUCT_PEAKS && !launch.job.cube) {
        return;
    }
    const detour detour(launch.gpu, launch.stream, launch.gpu.sum_stream);
    additions to = {};
    to.to_totals = upkeep.maps & PRODUCT_PHASOR;
    launch_empty(launch.gpu.on_sums, launch.sum.store);
    add_events(launch, upkeep, to);
    write_products(launch, launch.on_device);
}

void send_piece(const gpu_stream &stream, batch_piece piece)
{
    cudaMemcpyAsync(stream.d_batch.get() + piece.offset, piece.data + piece.offset, piece.bytes,
                    cudaMemcpyHostToDevice, stream.on.stream);
}

void upload(const gpu &gpu, gpu_stream &stream, const job &job)
{
    const bool may_fuse = ((job.products | job.upcoming) & PRODUCTS_SEARCHED) &&
                          job.analysis->pool_reach == 0 && stream.on.shapes.search_shared_bytes;
    const schedule schedule = schedule_batch(job.batch, gpu.config.shard, may_fuse, gpu.work.get());
    const size_t n_sent =
        schedule.has_loans ? schedule.segments_offset : job.batch->preloaded_bytes;
    send_piece(stream, {job.batch->data, n_sent, schedule.upload_bytes - n_sent});
    stream.batch = {stream.d_batch.get(), schedule, nullptr};
    if (schedule.has_loans) {
        const detour detour(gpu, stream, stream.fetch_stream);
        launch_fetch(detour.urgent, stream.batch, job.batch->data, stream.d_batch.get());
    }
}

/* Notes the job's frame in the sum, and finds the frames that join and leave it. */
void move_window(launch &launch)
{
    sum &sum = launch.sum;
    const size_t slot_bytes = launch.gpu.config.slot_bytes;
    if (launch.job.restart) {
        sum.n_frames = 0;
        sum.alone = {};
    }
    launch.added = launch.job.batch ? launch.stream.batch : sum.alone;
    launch.added.mask = launch.analysis.d_mask.get();
    if (sum.window == 1) {
        sum.alone = launch.added;
    }
    if (!launch.job.batch || sum.window <= 1) {
        return;
    }
    const size_t slot = sum.n_uploads++ % sum.n_slots;
    sum.schedules[slot] = launch.added.schedule;
    cudaMemcpyAsync(sum.d_slots.get() + slot * slot_bytes, launch.added.data,
                    launch.added.schedule.upload_bytes, cudaMemcpyDeviceToDevice,
                    launch.stream.on.stream);
    if (sum.n_frames++ >= sum.window) {
        const size_t oldest = (sum.n_uploads - 1 - sum.window) % sum.n_slots;
        launch.expired = {sum.d_slots.get() + oldest * slot_bytes, sum.schedules[oldest],
                          launch.added.mask};
    }
}

void compute(gpu &gpu, launch &launch)
{
    move_window(launch);
    const upkeep upkeep =
        backend_upkeep(&gpu, &launch.analysis.kept, &launch.job, launch.sum.window);
    cudaMemsetAsync(launch.d_counters, 0, COUNTERS_BYTES + N_OUTCOMES * sizeof(uint32_t),
                    launch.stream.on.stream);
    if (launch.sum.window == 1 && launch.fuses() && !launch.reads_bins()) {
        compute_apart(launch, upkeep);
    } else {
        compute_in_store(launch, upkeep);
    }
}

void download(const launch &launch)
{
    const backend_config &config = launch.gpu.config;
    const results &on_host = launch.on_host;
    const cudaStream_t stream = launch.stream.on.stream;
    const bool calibrated = launch.analysis.calibration.kind != CALIBRATION_NONE;
    const void *end = on_host.valid;
    if (launch.job.products & PRODUCT_PEAKS) {
        end = on_host.value + (calibrated ? config.shard.count * config.n_peaks : 0);
    }
    cudaMemcpyAsync(on_host.outcomes, launch.on_device.outcomes,
                    static_cast<const char *>(end) -
                        reinterpret_cast<const char *>(on_host.outcomes),
                    cudaMemcpyDeviceToHost, stream);
    if (launch.job.n_regions) {
        cudaMemcpyAsync(on_host.regions, launch.on_device.regions,
                        launch.job.n_regions * backend_region_bytes(&config),
                        cudaMemcpyDeviceToHost, stream);
    }
}

launch prepare(const gpu &gpu, const gpu_stream &stream, uint32_t index, const job &job)
{
    const gpu_results &output = gpu.outputs[index];
    const uint32_t n_pixels = gpu.config.shard.count, n_peaks = gpu.config.n_peaks;
    const uint32_t n_windows = job.analysis->tallies.params.n_windows;
    results on_device = results_within(output.d_block.get() + COUNTERS_BYTES, n_pixels, n_peaks);
    on_device.regions = output.d_regions.get();
    results on_host = results_within(output.block.get(), n_pixels, n_peaks);
    on_host.regions = output.regions.get();
    on_host.spectra = job.analysis->spectra.get() + index * job.analysis->spectra_cells();
    on_host.points = points_within(output.points.get(), n_pixels, n_peaks);
    on_host.maps = maps_within(job.analysis->maps.get() + index * maps_bytes(n_pixels, n_windows),
                               n_pixels, n_windows);
    return {gpu,       stream,
            job,       *job.analysis,
            *job.sum,  reinterpret_cast<job_counters *>(output.d_block.get()),
            on_device, on_host,
            {},        {}};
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
    gpu_stream &stream = job->batch ? gpu.streams[index] : *gpu.last_stream;
    gpu_results &output = gpu.outputs[index];
    launch launch = prepare(gpu, stream, index, *job);
    if (job->batch && job->stages != STAGES_KERNELS) {
        upload(gpu, stream, *job);
    }
    if (job->stages != STAGES_COPIES) {
        compute(gpu, launch);
    }
    if (job->stages != STAGES_KERNELS) {
        download(launch);
    }
    cudaEventRecord(output.done.get(), stream.on.stream);
    output.on_host = launch.on_host;
    output.n_unseen = launch.fuses() ? launch.added.schedule.n_events : 0;
    gpu.last_stream = &stream;
    gpu.last_sum = job->sum;
    return check(cudaGetLastError(), "start a frame", error) ? -EIO : 0;
}

int gpu_wait(backend *backend, uint32_t index, results *results, error *error)
{
    gpu &gpu = enter(backend);
    const gpu_results &output = gpu.outputs[index];
    const uint64_t now_ns = clock_now_ns();
    const uint64_t patience_ns =
        now_ns + std::min(MAX_POLL_NS, (now_ns - gpu.waited_ns) / POLL_DIVISOR);
    while (cudaEventQuery(output.done.get()) == cudaErrorNotReady && clock_now_ns() < patience_ns) {
    }
    cudaGetLastError(); /* "Not ready" is no failure. */
    const int err = check(cudaEventSynchronize(output.done.get()), "finish a frame", error);
    gpu.waited_ns = clock_now_ns();

    *results = output.on_host;
    if (output.n_unseen) { /* No block has looked at other daemons' pixels. */
        results->outcomes[OUTCOME_FOREIGN] = output.n_unseen;
        for (int outcome = OUTCOME_FOREIGN + 1; outcome < N_OUTCOMES; outcome++) {
            results->outcomes[OUTCOME_FOREIGN] -= results->outcomes[outcome];
        }
    }
    return err;
}

int gpu_read_out_histograms(backend *backend, bulk_buffer *buffer, error *error)
{
    gpu &gpu = enter(backend);
    const launcher &on = gpu.on_sums;
    const sum &sum = *gpu.last_sum;
    const detour detour(gpu, *gpu.last_stream, gpu.sum_stream);
    add_bins(on, sum.alone, sum.store, 1);
    launch_histograms(on, sum.store, reinterpret_cast<uint32_t *>(buffer->d_bytes.get()));
    cudaEventRecord(buffer->filled.get(), on.stream);
    add_bins(on, sum.alone, sum.store, -1);
    return check(cudaGetLastError(), "read out the histograms", error);
}
