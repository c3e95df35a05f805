/* hist_global - adds a batch's events to their pixels' histograms, in any layout.
 * Result:   the same counts at every launch shape, since integer additions commute.
 * Method:   a warp takes TASK_EVENTS of one segment. A thread loads eight neighbouring words at
 * once, and adds each run of equal ones with one global atomic. Needs:    a store that can hold the
 * counts; see packed_store. Ordering: the batch must stay unchanged until the stream has passed
 * this launch. Cost:     bound by the memory traffic of the atomics, a 32-byte sector each. */
#include <algorithm>

#include "kernels/cuda/device.cuh"

namespace
{

constexpr uint32_t GROUP = 8; /* Events that a thread takes at once. */

__device__ const segment &segment_of_task(const device_batch &batch, uint32_t task)
{
    uint32_t low = 0, high = batch.schedule.n_segments;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        (batch.segments()[middle].first_task <= task ? low : high) = middle;
    }
    return batch.segments()[low];
}

/* Loads GROUP elements from `first` on. Those at or past n_left are left unspecified. */
template <typename Element>
__device__ void load_group(const uint8_t *array, uint32_t first, uint32_t n_left,
                           uint32_t (&out)[GROUP])
{
    struct alignas(16) group {
        Element at[GROUP];
    };
    const Element *elements = reinterpret_cast<const Element *>(array) + first;
    if (n_left >= GROUP) {
        const group loaded = *reinterpret_cast<const group *>(elements);
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            out[i] = loaded.at[i];
        }
        return;
    }
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        out[i] = i < n_left ? elements[i] : 0;
    }
}

/* The first pixel, at or after `low`, whose words end after the event. */
__device__ uint32_t owner_of(const uint32_t *ends, uint32_t low, uint32_t n_pixels, uint32_t event)
{
    if (ends[low] > event) {
        return low;
    }
    uint32_t high = n_pixels - 1;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        (ends[middle] <= event ? low : high) = middle;
    }
    return high;
}

/* The pixels of a group's events, counted from the segment's first. */
__device__ void find_pixels(const uint8_t *data, const segment &segment, uint32_t first,
                            uint32_t n_left, uint32_t (&pixels)[GROUP])
{
    if (segment.layout == PIXHIST_LIST) {
        load_group<uint32_t>(data + segment.table_offset, first, n_left, pixels);
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            pixels[i] =
                pixels[i] < segment.first_pixel ? UINT32_MAX : pixels[i] - segment.first_pixel;
        }
    } else if (segment.layout == PIXHIST_COUNTED) {
        const auto *ends = reinterpret_cast<const uint32_t *>(data + segment.table_offset);
        uint32_t pixel = 0;
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            pixels[i] = pixel = owner_of(ends, pixel, segment.pixel_count, first + i);
        }
    } else {
        /* The words form a matrix, whose rows are the pixels or the shots. */
        const bool by_pixel = segment.layout == PIXHIST_BY_PIXEL;
        const uint32_t width = by_pixel ? segment.most_per_pixel : segment.pixel_count;
        uint32_t row = first / width, column = first % width;
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            pixels[i] = by_pixel ? row : column;
            if (++column == width) {
                column = 0;
                row++;
            }
        }
    }
}

/* A thread's count of each outcome, ten bits apiece: room for a whole task once a warp adds
 * them. */
constexpr uint32_t OUTCOME_BITS = 10;
static_assert(TASK_EVENTS < 1 << OUTCOME_BITS && N_OUTCOMES * OUTCOME_BITS <= 64);

template <typename Store>
__device__ uint64_t add_group(const geometry &geometry, const device_batch &batch,
                              const segment &segment, uint32_t first, Store store)
{
    const uint32_t n_left = segment.event_count - first;
    const word_format &format = geometry.formats[segment.word_bytes / 4];
    uint32_t words[GROUP], pixels[GROUP];
    if (segment.word_bytes == 2) {
        load_group<uint16_t>(batch.data + segment.words_offset, first, n_left, words);
    } else {
        load_group<uint32_t>(batch.data + segment.words_offset, first, n_left, words);
    }
    find_pixels(batch.data, segment, first, n_left, pixels);

    uint64_t outcomes = 0;
    uint32_t n_equal = 0;
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        n_equal++;
        const uint32_t next = (i + 1) % GROUP;
        if (i >= n_left ||
            (next && next < n_left && words[next] == words[i] && pixels[next] == pixels[i])) {
            continue;
        }
        const uint64_t wide_pixel =
            uint64_t{segment.first_pixel} + pixels[i] - geometry.shard.first;
        const uint32_t pixel = static_cast<uint32_t>(wide_pixel);
        const uint32_t cell = word_cell(&format, words[i]);
        const uint32_t side = cell >= geometry.n_bins;
        outcome outcome = OUTCOME_BINNED;
        if (pixels[i] >= segment.pixel_count || wide_pixel >= geometry.shard.count) {
            outcome = OUTCOME_FOREIGN;
        } else if (segment_skips(batch.data, &segment, pixel)) {
            outcome = OUTCOME_DUPLICATE;
        } else if (batch.mask && batch.mask[pixel]) {
            outcome = OUTCOME_MASKED;
        } else if (cell >= 2 * geometry.n_bins) {
            outcome =
                cell == 2 * geometry.n_bins + CELL_IGNORED ? OUTCOME_IGNORED : OUTCOME_OUT_OF_RANGE;
        } else {
            store.add(pixel, side, cell - side * geometry.n_bins, n_equal);
        }
        outcomes += uint64_t{n_equal} << (OUTCOME_BITS * outcome);
        n_equal = 0;
    }
    return outcomes;
}

template <typename Store>
__global__ void hist_global(const __grid_constant__ geometry geometry, device_batch batch,
                            Store store, uint32_t *d_outcomes)
{
    const uint32_t thread = threadIdx.x % WARP;
    const uint32_t n_warps = gridDim.x * blockDim.x / WARP;
    uint32_t n_of_outcome = 0; /* Thread f counts outcome f. */
    for (uint32_t task = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
         task < batch.schedule.n_tasks; task += n_warps) {
        const segment segment = segment_of_task(batch, task);
        const uint32_t begin = (task - segment.first_task) * TASK_EVENTS;
        const uint32_t end = min(begin + TASK_EVENTS, segment.event_count);
        uint64_t outcomes = 0;
        for (uint32_t first = begin + thread * GROUP; first < end; first += WARP * GROUP) {
            outcomes += add_group(geometry, batch, segment, first, store);
        }
        outcomes = warp_sum(outcomes);
        n_of_outcome +=
            thread < N_OUTCOMES ? (outcomes >> (OUTCOME_BITS * thread)) % (1 << OUTCOME_BITS) : 0;
    }
    if (d_outcomes && n_of_outcome) {
        atomicAdd(&d_outcomes[thread], n_of_outcome);
    }
}

} // namespace

cudaError_t shape_hist(shapes &shapes)
{
    /* Small blocks fit into the gaps that another stream's search leaves. */
    constexpr int MAX_THREADS = 128;
    return cudaOccupancyMaxPotentialBlockSize(&shapes.hist_blocks, &shapes.hist_threads,
                                              hist_global<packed_store>, 0, MAX_THREADS);
}

template <typename Store>
void launch_hist(const launcher &on, const device_batch &batch, Store store, uint32_t *d_outcomes)
{
    const uint32_t warps_per_block = on.shapes.hist_threads / WARP;
    const uint32_t n_blocks = std::min<uint32_t>(
        on.shapes.hist_blocks, (batch.schedule.n_tasks + warps_per_block - 1) / warps_per_block);
    if (n_blocks) {
        hist_global<<<n_blocks, on.shapes.hist_threads, 0, on.stream>>>(on.geometry, batch, store,
                                                                        d_outcomes);
    }
}

template void launch_hist(const launcher &, const device_batch &, packed_store, uint32_t *);
template void launch_hist(const launcher &, const device_batch &, wide_store, uint32_t *);
template void launch_hist(const launcher &, const device_batch &, sum_store, uint32_t *);
