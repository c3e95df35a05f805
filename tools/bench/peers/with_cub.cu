/* with_cub.cu - one frame's histograms by CUB, for on_cub.py, which defines N_BINS and N_EVENTS.
 * The functions return NULL, or the text of a CUDA error. */
#include <algorithm>
#include <cstdint>

#include <cub/block/block_histogram.cuh>
#include <cub/device/device_histogram.cuh>
#include <cub/version.cuh>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const cudaError_t status = (call);                                                         \
        if (status != cudaSuccess) {                                                               \
            return cudaGetErrorString(status);                                                     \
        }                                                                                          \
    } while (0)

constexpr int ROW = 2 * N_BINS; /* Valid bins, then invalid ones. */
constexpr int ROW_BYTES = ROW * sizeof(uint32_t);
constexpr int PER_THREAD = 2;
constexpr int THREADS = N_EVENTS / PER_THREAD;
static_assert(N_EVENTS % PER_THREAD == 0, "a block takes exactly one pixel's events");

static int n_pixels;
static uint16_t *d_words;
static int *d_cells;
static uint32_t *d_counts;
static void *d_scratch;
static size_t scratch_bytes;

static size_t counts_bytes()
{
    return (size_t)n_pixels * ROW_BYTES;
}

__device__ static int column(uint16_t word)
{
    return (word >> 15) * N_BINS + (word & 0x7fff);
}

__global__ static void find_cells(int *cells, const uint16_t *words, int batch)
{
    for (int i = threadIdx.x; i < N_EVENTS; i += blockDim.x) {
        const size_t event = (size_t)blockIdx.x * N_EVENTS + i;
        cells[event] = blockIdx.x % batch * ROW + column(words[event]);
    }
}

__global__ static void block_histogram(uint32_t *counts, const uint16_t *words)
{
    using Histogram = cub::BlockHistogram<int, THREADS, PER_THREAD, ROW, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ typename Histogram::TempStorage storage;
    extern __shared__ uint4 row[];
    int columns[PER_THREAD];
    for (int i = 0; i < PER_THREAD; i++) {
        columns[i] = column(words[(size_t)blockIdx.x * N_EVENTS + i * THREADS + threadIdx.x]);
    }
    Histogram(storage).Histogram(columns, reinterpret_cast<uint32_t *>(row));
    __syncthreads();
    uint4 *out = reinterpret_cast<uint4 *>(counts + (size_t)blockIdx.x * ROW);
    for (int i = threadIdx.x; i < ROW / 4; i += THREADS) {
        out[i] = row[i];
    }
}

static cudaError_t histogram_batch(void *scratch, size_t &bytes, int first, int pixels)
{
    return cub::DeviceHistogram::HistogramEven(scratch, bytes, d_cells + (size_t)first * N_EVENTS,
                                               d_counts + (size_t)first * ROW, pixels * ROW + 1, 0,
                                               pixels * ROW, pixels * N_EVENTS);
}

extern "C" int peer_version()
{
    return CUB_VERSION;
}

extern "C" const char *peer_load(const uint16_t *words, int pixels)
{
    n_pixels = pixels;
    const size_t n_events = (size_t)pixels * N_EVENTS;
    CHECK(cudaMalloc(&d_words, n_events * sizeof(*d_words)));
    CHECK(cudaMalloc(&d_cells, n_events * sizeof(*d_cells)));
    CHECK(cudaMalloc(&d_counts, counts_bytes()));
    CHECK(cudaMemcpy(d_words, words, n_events * sizeof(*words), cudaMemcpyHostToDevice));
    CHECK(cudaFuncSetAttribute(block_histogram, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               ROW_BYTES));
    return nullptr;
}

extern "C" const char *peer_block_histogram()
{
    block_histogram<<<n_pixels, THREADS, ROW_BYTES>>>(d_counts, d_words);
    CHECK(cudaGetLastError());
    return nullptr;
}

/* Each block of DeviceHistogram keeps a private copy of every bin, so a whole frame's bins are far
 * too many for one call. */
extern "C" const char *peer_device_histogram(int batch)
{
    size_t bytes = 0;
    CHECK(histogram_batch(nullptr, bytes, 0, std::min(batch, n_pixels)));
    if (bytes > scratch_bytes) {
        CHECK(cudaFree(d_scratch));
        CHECK(cudaMalloc(&d_scratch, bytes));
        scratch_bytes = bytes;
    }
    find_cells<<<n_pixels, THREADS>>>(d_cells, d_words, batch);
    CHECK(cudaGetLastError());
    for (int first = 0; first < n_pixels; first += batch) {
        CHECK(histogram_batch(d_scratch, bytes, first, std::min(batch, n_pixels - first)));
    }
    return nullptr;
}

extern "C" const char *peer_wait()
{
    CHECK(cudaDeviceSynchronize());
    return nullptr;
}

/* Spoils the counts on the device, so that one method cannot pass on another's result. */
extern "C" const char *peer_take_counts(uint32_t *counts)
{
    CHECK(cudaMemcpy(counts, d_counts, counts_bytes(), cudaMemcpyDeviceToHost));
    CHECK(cudaMemset(d_counts, 0xff, counts_bytes()));
    return nullptr;
}
