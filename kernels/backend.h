/* backend.h - histograms, sums, peaks and maps, on a GPU or on the CPU. The two back ends give the
 * same results, bit for bit.
 *
 * A job adds one frame to a sum, and makes what is wanted of that sum. A back end has n_streams
 * streams, each with room for one job. One thread submits jobs in frame order, to the streams in
 * turn; another waits for them in the same order. A stream may be given its next job once the
 * results of its last one have been read. A job without a frame goes to one more stream, whose
 * number is n_streams.
 *
 * Any thread may create an analysis, a sum or a bulk buffer, and destroy it once no job needs it.
 * Destroying waits for any read-out that still uses the object.
 *
 * Functions that can fail return 0 or a negative errno. -ENOMEM leaves the back end as it was. -EIO
 * means that the device has failed, and only a new process can use it again. */
#pragma once
#include "kernels/batch.h"
#include "kernels/results.h"
#include "kernels/spectrum.h"
#include "kernels/word.h"
#include "support/error.h"
#include "support/thread.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    BACKEND_MAX_STREAMS = 16,
    BACKEND_MAX_POOL = 9,
};

enum hist_method {
    HIST_GLOBAL,
    HIST_SHARED,
};

struct backend_config {
    struct pixel_range shard;
    uint32_t columns, n_bins, n_peaks;
    struct word_spec words;
    uint32_t n_slots;
    size_t slot_bytes;
    uint32_t n_streams;
    size_t backlog_bytes; /* Host memory to leave for the caller, who may take it at any time. */

    int device; /* This and `method` are for CUDA only. */
    enum hist_method method;

    uint32_t n_threads; /* This and `cores` are for the CPU only. */
    struct core_list cores;
};

/* Which of a pixel's histograms are searched, as a set. */
enum searched {
    SEARCHED_VALID = 1,
    SEARCHED_INVALID = 2,
    SEARCHED_BOTH = 3,
};

/* The live settings that act on each frame. The back end copies what the pointers lead to. */
struct analysis_settings {
    struct search_params search;
    uint32_t pool_reach; /* Pixels up to so many rows or columns away are pooled. */
    enum searched searched;
    const uint8_t *mask; /* Non-zero for each masked pixel of the shard, or NULL. */
    struct calibration calibration;
    struct map_params maps;
    struct spectrum_axis spectrum;
};

/* A copy of analysis_settings where the kernels can read it, and what was last worked out with
 * them: each pixel's peaks and tallies. A job brings those up to date. */
struct analysis;
struct sum;         /* Histograms, in 64 bits; they saturate when they are read. */
struct bulk_buffer; /* Bulk data on its way out, in the back end's memory. */

/* For benchmarks: a CUDA job can leave out its copies or its kernels. */
enum job_stages {
    STAGES_ALL,
    STAGES_COPIES,
    STAGES_KERNELS, /* Runs on the batch that the stream copied last. */
};

struct job {
    /* Sealed, in the back end's ring, and untouched until the job is done. If it is NULL, the job
     * describes the sum as it stands, and its outcomes mean nothing. */
    struct batch *batch;
    struct analysis *analysis;
    struct sum *sum;
    /* Empty the sum first. That must be done whenever the mask changes, or the sum is not the last
     * job's. */
    bool restart;
    unsigned products; /* A set of enum product. */
    unsigned upcoming; /* Products that later jobs will want, and that had best be kept ready. */
    const struct region *regions, *spectra;
    uint32_t n_regions, n_spectra;
    struct bulk_buffer *cube; /* If not NULL, it gets the frame's cube. */
    enum job_stages stages;
};

struct backend {
    const struct backend_ops *ops;
    const char *name; /* "cuda" or "cpu". */
    char device[256];
    struct backend_config config;
    bool preloads;
    uint8_t *ring; /* n_slots * slot_bytes; pinned for a GPU. */
    /* What it has taken on the GPU, or else on the host, for itself and for its newest analysis and
     * sum. */
    size_t memory_bytes, analysis_bytes, sum_bytes;
    uint64_t n_changes; /* Of a sum, by any job. */
};

struct backend_ops {
    void (*destroy)(struct backend *backend);

    int (*analysis_create)(struct backend *backend, struct analysis **out,
                           const struct analysis_settings *spec, struct error *error);
    void (*analysis_destroy)(struct backend *backend, struct analysis *analysis);

    /* An empty sum of the last `window` frames, or with a window of 0 of all since the last
     * restart. */
    int (*sum_create)(struct backend *backend, struct sum **out, uint32_t window,
                      struct error *error);
    void (*sum_destroy)(struct backend *backend, struct sum *sum);
    /* Sets a pixel's valid (0) or invalid (1) histogram in a sum that no job is using, so that
     * tests can have more counts than they could send. */
    int (*sum_seed)(struct backend *backend, struct sum *sum, uint32_t pixel, uint32_t side,
                    const uint64_t *counts, struct error *error);

    /* For the submitting thread. The buffer is for a cube, or else for read_out_histograms(). */
    int (*buffer_create)(struct backend *backend, struct bulk_buffer **out, bool for_cube,
                         struct error *error);
    void (*buffer_destroy)(struct backend *backend, struct bulk_buffer *buffer);
    /* Waits until the buffer is filled, then copies from it. It holds up no job. */
    int (*buffer_read)(struct backend *backend, struct bulk_buffer *buffer, size_t offset, void *to,
                       size_t bytes, struct error *error);

    /* For any thread. Lets jobs read whole pages of the caller's, for batch_lend(). If that fails
     * with -ENOMEM or -ENOTSUP, messages there can still be copied. Unshare the memory before it is
     * unmapped, once no job needs it. */
    int (*share)(struct backend *backend, void *memory, size_t bytes, struct error *error);
    void (*unshare)(struct backend *backend, void *memory);

    /* For the submitting thread, and only if `preloads` is set. Starts to copy to the device a
     * piece of the batch that the next job on this stream is likely to have. The stream may still
     * be busy. Pieces count in a batch's preloaded_bytes only if they follow each other from the
     * batch's start, with no job and no piece of another batch in between. */
    int (*preload)(struct backend *backend, uint32_t stream, struct batch_piece piece,
                   struct error *error);
    /* -ENOMEM means that there is no room for the job's regions and spectra. */
    int (*submit)(struct backend *backend, uint32_t stream, const struct job *job,
                  struct error *error);
    /* Some of the results lie in the job's analysis. */
    int (*wait)(struct backend *backend, uint32_t stream, struct results *results,
                struct error *error);

    /* For the submitting thread. Fills a buffer with the histograms that the last job described, as
     * u32[valid, invalid][pixel][bin]. That job's analysis and sum must still exist when this is
     * called; its batch need not. */
    int (*read_out_histograms)(struct backend *backend, struct bulk_buffer *buffer,
                               struct error *error);
};

/* Both return -EINVAL, with the figures, if memory can't hold the detector. The first returns
 * -ENODEV if there is no GPU to use, or the build has no CUDA. */
int backend_create_cuda(struct backend **out, const struct backend_config *config,
                        struct error *error);
int backend_create_cpu(struct backend **out, const struct backend_config *config,
                       struct error *error);

/* An empty batch over one slot of the ring. */
struct batch backend_slot(const struct backend *backend, uint32_t slot);

size_t backend_histograms_bytes(const struct backend_config *config);
size_t backend_region_bytes(const struct backend_config *config);
size_t backend_buffer_bytes(const struct backend_config *config, bool for_cube);

/* For the back ends. What an analysis has kept of a sum. It starts zeroed. */
struct kept {
    uint64_t n_changes; /* 1 more than the back end's, when it was last brought up to date. */
    unsigned maps;      /* The products whose tallies were. */
};

/* How a job brings its analysis up to date. */
struct upkeep {
    bool empties;     /* The sum and the tallies of `maps` start from nothing. */
    bool all_stale;   /* No pixel's peaks hold, even if it gets no event. */
    unsigned maps;    /* The products whose tallies are wanted. */
    bool from_counts; /* They are made from the histograms, and not changed by the events. */
};

/* Works that out, and notes it as done. A sum with a window of 1 is made anew by every job. */
struct upkeep backend_upkeep(struct backend *backend, struct kept *kept, const struct job *job,
                             uint32_t window);

/* For the back ends. Both check that `have` bytes of `memory` ("host" or "GPU") cover `need`. If
 * not, the error gives the figures, and the result is -EINVAL for a detector or -ENOMEM for a
 * sum. */
int backend_check_detector(const struct backend_config *config, const char *memory, size_t need,
                           size_t have, struct error *error);
int backend_check_sum(uint32_t window, const char *memory, size_t need, size_t have,
                      struct error *error);
/* Checks a detector against the host's limit, with the backlog added to `need`. */
int backend_check_host(const struct backend_config *config, size_t need, struct error *error);

#ifdef __cplusplus
}
#endif

PORTABLE uint32_t saturate(uint64_t count)
{
    return count > UINT32_MAX ? UINT32_MAX : (uint32_t)count;
}
