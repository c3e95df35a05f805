/* gpu.cuh - the CUDA back end's objects. Each frees what it owns when it is deleted. */
#pragma once
#include <memory>

#include "kernels/cuda/device.cuh"

template <auto Release>
struct releaser {
    template <typename T>
    void operator()(T *handle) const
    {
        Release(handle);
    }
};

template <typename T>
using device_array = std::unique_ptr<T, releaser<cudaFree>>;
template <typename T>
using pinned_array = std::unique_ptr<T, releaser<cudaFreeHost>>;
using stream_handle = std::unique_ptr<CUstream_st, releaser<cudaStreamDestroy>>;
using event_handle = std::unique_ptr<CUevent_st, releaser<cudaEventDestroy>>;

struct analysis {
    search_params params;
    uint32_t pool_reach;
    enum searched searched;
    struct calibration calibration; /* Points into the arrays below. */
    device_array<uint8_t> d_mask;
    device_array<uint32_t> d_knot_start, d_knot_count;
    device_array<float> d_knot_bin, d_knot_value;
    spectrum_axis axis;

    struct kept kept;
    struct tallies tallies; /* Points into the next two. */
    device_array<phasor_weight> d_weights;
    device_array<uint64_t> d_sums;
    device_array<uint8_t> d_peaks; /* A block of results. */
    /* Each pixel's peaks are out of date if all_stale, or else if it is marked in d_stale. No more
     * than n_stale are. */
    bool all_stale;
    device_array<uint8_t> d_stale;
    uint64_t n_stale;
    device_array<count64> d_parts;

    pinned_array<uint8_t> maps; /* This and `spectra` have room for a job on each stream. */
    pinned_array<double> spectra;

    size_t spectra_cells() const
    {
        return size_t{MAX_SPECTRA} * 2 * axis.n_steps;
    }
};

struct sum {
    struct store store; /* Points into the next three. */
    device_array<uint32_t> d_low, d_high;
    device_array<count64> d_totals;
    uint32_t window;
    uint64_t n_frames; /* Since the last restart. */

    /* With a window of 1 the store's histograms are empty between jobs. This is the frame, which
     * its stream still has. */
    device_batch alone;

    /* A sliding sum keeps its frames' events, so that it can subtract them again: the batches are
     * copied to these slots in turn. There is one spare slot for each stream. So when a stream
     * overwrites a slot, the last job on that same stream has already subtracted the slot's old
     * batch. */
    uint64_t n_uploads, n_slots;
    device_array<uint8_t> d_slots;
    std::unique_ptr<schedule[]> schedules;
};

struct bulk_buffer {
    device_array<uint8_t> d_bytes;
    event_handle filled;
    stream_handle stream; /* The buffer has its own stream, so that reading it holds up no job. */
    pinned_array<uint8_t> landing;
};

/* Where a stream's frames go. */
struct gpu_stream {
    stream_handle stream;
    stream_handle fetch_stream; /* Urgent, or lent events would wait for other frames' searches. */
    launcher on;
    device_array<uint8_t> d_batch;
    device_array<uint32_t> d_rows; /* For hist_pixel_global. */
    device_batch batch;
};

/* Where a job's results go. */
struct gpu_results {
    event_handle done;
    device_array<uint8_t> d_block; /* The job_counters, and from COUNTERS_BYTES on its results. */
    device_array<uint64_t> d_regions;
    pinned_array<uint8_t> block, points;
    pinned_array<uint64_t> regions;

    /* Of its job. */
    results on_host;
    uint32_t n_unseen; /* The batch's events, if no kernel has counted the foreign ones; or 0. */
};

constexpr size_t COUNTERS_BYTES = 128;
static_assert(sizeof(job_counters) <= COUNTERS_BYTES);

struct gpu : backend {
    pinned_array<uint8_t> pinned_ring;
    std::unique_ptr<gpu_stream[]> streams;
    std::unique_ptr<gpu_results[]> outputs; /* One more, for a job without a frame. */
    std::unique_ptr<uint32_t[]> work;       /* For schedule_batch(). */
    struct geometry geometry;
    cube_layout cube;
    stream_handle setup_stream;

    /* All work on sums and analyses, and on the memory below, goes in order through one stream. It
     * is urgent, or each of its small kernels would queue behind other frames' searches. */
    stream_handle sum_stream;
    launcher on_sums;
    event_handle handover; /* From a frame's stream to an urgent one, or back. */
    device_array<uint64_t> d_spill;
    device_array<uint32_t> d_listed, d_spilled, d_tiles;
    device_array<uint32_t> d_cube_counts; /* A store for one frame, from the first cube on. */

    gpu_stream *last_stream; /* Of the last frame. A job without a frame runs there too. */
    struct sum *last_sum;
    uint64_t waited_ns; /* When the last wait ended. Only the waiting thread uses it. */

    /* Of the lower halves of a store. */
    size_t counts_bytes() const
    {
        return 2 * sizeof(uint32_t) * geometry.shard.count * geometry.pitch;
    }
};

/* Makes the back end's device the calling thread's. */
gpu &enter(backend *backend);

/* 0 for success; -ENOMEM if memory ran out; otherwise -EIO. `action` completes "cannot ...". */
int check(cudaError_t status, const char *action, error *error);

/* The calls that run for each frame. */
int gpu_preload(backend *backend, uint32_t index, batch_piece piece, error *error);
int gpu_submit(backend *backend, uint32_t index, const job *job, error *error);
int gpu_wait(backend *backend, uint32_t index, results *results, error *error);
int gpu_read_out_histograms(backend *backend, bulk_buffer *buffer, error *error);
