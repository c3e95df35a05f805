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
};

struct sum {
    device_array<unsigned long long> d_counts;
    uint32_t window;
    uint64_t n_frames; /* Since the last restart. */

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

/* A stream, and all that its job needs. */
struct gpu_stream {
    stream_handle stream;
    event_handle done;
    launcher on;
    device_array<uint8_t> d_batch;
    device_array<uint32_t> d_frame; /* A packed_store or a wide_store. */
    device_array<uint64_t> d_spill, d_regions;
    device_array<uint8_t> d_results;
    pinned_array<uint8_t> results;
    pinned_array<uint64_t> regions;

    /* Of its job. */
    device_batch batch;
    uint32_t n_events;
    bool counts_foreign;
};

struct gpu : backend {
    pinned_array<uint8_t> pinned_ring;
    std::unique_ptr<gpu_stream[]> streams;
    std::unique_ptr<uint32_t[]> work; /* For schedule_batch(). */
    struct geometry geometry;
    cube_layout cube;
    event_handle sum_is_free; /* Orders all work on sums, whatever stream it is on. */
    stream_handle setup_stream;

    gpu_stream *last_stream; /* Of the last job. */
    struct sum *last_sum;
    uint64_t waited_ns; /* When the last wait ended. Only the waiting thread uses it. */

    size_t frame_store_bytes() const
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
