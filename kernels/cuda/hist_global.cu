/* hist_global - adds a batch's events to their pixels' histograms, totals and tallies, or subtracts
 * them, in any layout.
 * Result:   the same counts at every launch shape, since integer additions commute.
 * Method:   a warp takes TASK_EVENTS of one segment. A thread loads eight neighbouring words at
 *           once, and adds each run of equal ones with one global atomic.
 * Ordering: the batch must stay unchanged until the stream has passed this launch.
 * Cost:     bound by the memory traffic of the atomics, a 32-byte sector each. */
#include <algorithm>

#include "kernels/cuda/tally.cuh"

namespace
{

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

/* Returns the thread's outcomes. */
__device__ uint64_t decode_group(const geometry &geometry, const device_batch &batch,
                                 const segment &segment, uint32_t first, event_group &events)
{
    const uint32_t n_left = segment.event_count - min(first, segment.event_count);
    const word_format &format = geometry.formats[segment.word_bytes / 4];
    uint32_t words[GROUP], pixels[GROUP];
    if (segment.word_bytes == 2) {
        load_group<uint16_t>(batch.data + segment.words_offset, first, n_left, words);
    } else {
        load_group<uint32_t>(batch.data + segment.words_offset, first, n_left, words);
    }
    find_pixels(batch.data, segment, first, n_left, pixels);

    uint64_t outcomes = 0;
    events.binned = events.valid = 0;
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        const uint64_t wide_pixel =
            uint64_t{segment.first_pixel} + pixels[i] - geometry.shard.first;
        const uint32_t pixel = events.pixel[i] = static_cast<uint32_t>(wide_pixel);
        const uint32_t cell = word_cell(&format, words[i]);
        events.bin[i] = cell < geometry.n_bins ? cell : cell - geometry.n_bins;
        outcome outcome = OUTCOME_BINNED;
        if (i >= n_left || pixels[i] >= segment.pixel_count || wide_pixel >= geometry.shard.count) {
            outcome = OUTCOME_FOREIGN;
        } else if (segment_skips(batch.data, &segment, pixel)) {
            outcome = OUTCOME_DUPLICATE;
        } else if (batch.mask && batch.mask[pixel]) {
            outcome = OUTCOME_MASKED;
        } else if (cell >= 2 * geometry.n_bins) {
            outcome =
                cell == 2 * geometry.n_bins + CELL_IGNORED ? OUTCOME_IGNORED : OUTCOME_OUT_OF_RANGE;
        } else {
            events.binned |= 1 << i;
            events.valid |= (cell < geometry.n_bins) << i;
        }
        outcomes += uint64_t{i < n_left} << (OUTCOME_BITS * outcome);
    }
    return outcomes;
}

/* All the atomics are under way before the first one's result is looked at. */
__device__ void add_to_bins(const additions &to, const event_group &events)
{
    const auto cell = [&](uint32_t i) {
        return to.store.cell(events.pixel[i], ~events.valid >> i & 1, events.bin[i]);
    };
    uint32_t old[GROUP] = {};
    int change[GROUP] = {}, run = 0;
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        const uint32_t next = (i + 1) % GROUP;
        run += events.binned >> i & 1 ? to.sign : 0;
        if (!run || (next && (events.binned >> next & 1) && cell(next) == cell(i))) {
            continue;
        }
        if (to.store.high) {
            old[i] = atomicAdd(&to.store.low[cell(i)], run);
            change[i] = run;
        } else {
            atomicAdd(&to.store.low[cell(i)], run);
        }
        run = 0;
    }
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        to.store.carry(events.pixel[i], cell(i), old[i], change[i]);
    }
}

__global__ void hist_global(const __grid_constant__ geometry geometry, device_batch batch,
                            const __grid_constant__ additions to)
{
    const uint32_t thread = threadIdx.x % WARP;
    uint32_t n_of_outcome = 0; /* Thread f counts outcome f. */
    for (uint32_t task = grid_thread() / WARP; task < batch.schedule.n_tasks;
         task += grid_threads() / WARP) {
        const segment segment = batch.segment_of_task(task);
        const uint32_t begin = (task - segment.first_task) * TASK_EVENTS;
        const uint32_t end = min(begin + TASK_EVENTS, segment.event_count);
        uint64_t outcomes = 0;
#pragma unroll 1
        for (uint32_t first = begin; first < end; first += WARP * GROUP) {
            event_group events;
            outcomes += decode_group(geometry, batch, segment, first + thread * GROUP, events);
            if (to.to_bins) {
                add_to_bins(to, events);
            }
            if (to.to_totals || to.maps) {
                tally_events(to, events);
            }
        }
        outcomes = warp_sum(outcomes);
        n_of_outcome +=
            thread < N_OUTCOMES ? (outcomes >> (OUTCOME_BITS * thread)) % (1 << OUTCOME_BITS) : 0;
    }
    if (to.outcomes && n_of_outcome) {
        atomicAdd(&to.outcomes[thread], n_of_outcome);
    }
}

/* empty_store - a warp clears a pixel, unless it is empty already. */
__global__ void empty_store(store store)
{
    for (uint32_t pixel = grid_thread() / WARP; pixel < store.n_pixels;
         pixel += grid_threads() / WARP) {
        if (store.is_empty(pixel)) {
            continue;
        }
        const bool is_saturated = store.is_saturated(pixel);
        for (uint32_t q = threadIdx.x % WARP; q < 2 * store.pitch / 4; q += WARP) {
            reinterpret_cast<uint4 *>(store.low + store.cell(pixel, 0, 0))[q] = {};
            if (is_saturated) {
                reinterpret_cast<uint4 *>(store.high + store.cell(pixel, 0, 0))[q] = {};
            }
        }
    }
}

} // namespace

cudaError_t shape_hist(shapes &shapes)
{
    /* Small blocks fit into the gaps that another stream's search leaves. */
    constexpr int MAX_THREADS = 128;
    return cudaOccupancyMaxPotentialBlockSize(&shapes.hist_blocks, &shapes.hist_threads,
                                              hist_global, 0, MAX_THREADS);
}

void launch_hist(const launcher &on, const device_batch &batch, const additions &to)
{
    const uint32_t warps_per_block = on.shapes.hist_threads / WARP;
    const uint32_t n_blocks = std::min<uint32_t>(
        on.shapes.hist_blocks, (batch.schedule.n_tasks + warps_per_block - 1) / warps_per_block);
    if (n_blocks) {
        hist_global<<<n_blocks, on.shapes.hist_threads, 0, on.stream>>>(on.geometry, batch, to);
    }
}

void launch_empty(const launcher &on, store store)
{
    if (store.high) {
        empty_store<<<on.blocks_for(size_t{store.n_pixels} * WARP), on.shapes.readout_threads, 0,
                      on.stream>>>(store);
    }
    cudaMemsetAsync(store.totals, 0, sizeof(count64) * (store.high ? 3 : 2) * store.n_pixels,
                    on.stream);
}
