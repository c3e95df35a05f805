/* fetch - brings a batch's payloads from the host, wherever each lies: in its slot, or in a
 * sender's shared memory. A copy for each message would lose a fifth of the bus at 16 messages a
 * frame, and nearly all of it at thousands.
 * Result:   the batch as if it had been stored and then uploaded. Every address and length comes
 *           from the daemon's own memory, and the sender's is read once.
 * Method:   a warp takes a few tasks, and the same share of their segments' tables and skip bits.
 * Cost:     that of the bus. A few blocks fill it, and leave the rest of the GPU to other frames.
 */
#include "kernels/cuda/device.cuh"

namespace
{

constexpr uint32_t BLOCKS = 48, THREADS = 128;
constexpr uint32_t TASKS_AT_ONCE = 16;
constexpr uint32_t BYTES_IN_FLIGHT = 128; /* For each thread. */

/* Tasks `begin` up to `end` of a segment's `whole`. */
struct share {
    uint32_t begin, end, whole;
};

template <typename Unit>
__device__ void copy_units(uint8_t *to, const uint8_t *from, uint32_t bytes, share share)
{
    constexpr uint32_t DEPTH = BYTES_IN_FLIGHT / sizeof(Unit), LINE = 128 / sizeof(Unit);
    const uint32_t n_units = (bytes + sizeof(Unit) - 1) / sizeof(Unit);
    const uint64_t n_lines = (n_units + LINE - 1) / LINE;
    const uint32_t begin = n_lines * share.begin / share.whole * LINE;
    const uint32_t end =
        min(static_cast<uint32_t>(n_lines * share.end / share.whole * LINE), n_units);
    for (uint32_t first = begin + threadIdx.x % WARP; first < end; first += DEPTH * WARP) {
        Unit loaded[DEPTH];
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            const uint32_t i = first + k * WARP;
            loaded[k] = i < end ? reinterpret_cast<const Unit *>(from)[i] : Unit{};
        }
#pragma unroll
        for (uint32_t k = 0; k < DEPTH; k++) {
            if (first + k * WARP < end) {
                reinterpret_cast<Unit *>(to)[first + k * WARP] = loaded[k];
            }
        }
    }
}

/* It may go past the end to the next multiple of `from`'s alignment, which is in the same page. */
__device__ __attribute__((noinline)) void copy(uint8_t *to, const uint8_t *from, uint32_t bytes,
                                               share share)
{
    if (reinterpret_cast<uintptr_t>(from) % sizeof(uint4) == 0) {
        copy_units<uint4>(to, from, bytes, share);
    } else {
        copy_units<uint32_t>(to, from, bytes, share);
    }
}

__device__ void fetch_share(const segment &segment, share share, const uint8_t *slot,
                            uint8_t *d_data)
{
    const uint8_t *words =
        segment.is_lent ? segment_lent_words(slot, &segment) : slot + segment.words_offset;
    const uint32_t lent_list_bytes = segment.is_lent && segment.layout == PIXHIST_LIST
                                         ? segment.event_count * sizeof(uint32_t)
                                         : 0;
    const uint32_t begin = min(segment.skip_offset, segment.table_offset);
    const uint32_t end = lent_list_bytes ? segment.table_offset : segment.words_offset;
    if (begin < end) {
        copy(d_data + begin, slot + begin, end - begin, share);
    }
    if (lent_list_bytes) {
        copy(d_data + segment.table_offset, words - lent_list_bytes, lent_list_bytes, share);
    }
    copy(d_data + segment.words_offset, words, segment.event_count * segment.word_bytes, share);
}

__global__ void __launch_bounds__(THREADS)
    fetch(device_batch batch, const uint8_t *slot, uint8_t *d_data)
{
    for (uint32_t first = grid_thread() / WARP * TASKS_AT_ONCE; first < batch.schedule.n_tasks;
         first += grid_threads() / WARP * TASKS_AT_ONCE) {
        const uint32_t end = min(first + TASKS_AT_ONCE, batch.schedule.n_tasks);
        const segment *next = &batch.segment_of_task(first);
        for (uint32_t task = first; task < end; next++) {
            const segment segment = *next;
            const uint32_t whole = (segment.event_count + TASK_EVENTS - 1) / TASK_EVENTS;
            const share share = {task - segment.first_task, min(end - segment.first_task, whole),
                                 whole};
            fetch_share(segment, share, slot, d_data);
            task = segment.first_task + share.end;
        }
    }
}

} // namespace

void launch_fetch(cudaStream_t stream, const device_batch &batch, const uint8_t *slot,
                  uint8_t *d_data)
{
    fetch<<<BLOCKS, THREADS, 0, stream>>>(batch, slot, d_data);
}
