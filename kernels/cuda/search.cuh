/* search_block - the peak search of one histogram by one block of SEARCH_THREADS threads.
 * Result:   equal to searcher_run(), bit for bit.
 * Method:   a thread takes a tile of 32 bins to make the running sums, and a tile of 32 windows to
 *           mark it hot. The first warp then collects seeds, and every warp fits one at a time.
 * Needs:    --fmad=false. `counts` is 16-byte aligned, with room for search_cells() elements, and
 *           its total fits a Count. The block has synchronised since it was filled.
 * Ordering: `counts` is overwritten. On return the block has synchronised, and peaks[] is filled.
 * Cost:     the passes over all bins are the same for any input; each seed adds a warp's fit. */
#pragma once
#include <cstddef>

#include "kernels/search/roster.h"

constexpr int SEARCH_THREADS = 128;
constexpr int SEARCH_WARPS = SEARCH_THREADS / LANES;

__host__ __device__ inline size_t search_cells(uint32_t n_bins)
{
    return (n_bins + LANES - 1) / LANES * LANES + SUMS_PADDING;
}

struct search_scratch {
    struct roster roster;
    uint64_t warp_totals[SEARCH_WARPS];
    int n_seeds, n_peaks;
};

namespace search_detail
{

constexpr int QUADS = LANES / 4; /* In a tile. */

template <typename Count>
struct alignas(16) quad {
    Count at[4];
};

/* Tiles lie 32 words apart, so threads that read theirs in step would all hit the same banks.
 * Each starts at a different quad instead, and wraps round. */
__device__ inline int quad_in_turn(int turn)
{
    return (turn + threadIdx.x) % QUADS;
}

template <typename Count>
__device__ void clear_outside_gate(Count *counts, const search_params &params)
{
    for (uint32_t i = threadIdx.x; i < params.first_bin; i += SEARCH_THREADS) {
        counts[i] = 0;
    }
    const uint32_t end = search_cells(params.n_bins) - SUMS_PADDING;
    for (uint32_t i = params.last_bin + 1 + threadIdx.x; i < end; i += SEARCH_THREADS) {
        counts[i] = 0;
    }
    __syncthreads();
}

/* Returns `carry` plus the values of the threads before this one, and adds them all to `carry`. */
template <typename Count>
__device__ Count sum_before(Count value, Count &carry, search_scratch &scratch)
{
    const int lane = threadIdx.x % LANES;
    const int warp = threadIdx.x / LANES;
    Count through = value;
    for (int step = 1; step < LANES; step *= 2) {
        const Count lower = __shfl_up_sync(ALL_LANES, through, step);
        through += lane >= step ? lower : 0;
    }
    if (lane == LANES - 1) {
        scratch.warp_totals[warp] = through;
    }
    __syncthreads();
    Count before = carry + through - value;
    for (int other = 0; other < SEARCH_WARPS; other++) {
        const Count total = static_cast<Count>(scratch.warp_totals[other]);
        before += other < warp ? total : 0;
        carry += total;
    }
    __syncthreads();
    return before;
}

template <typename Count>
__device__ void make_running_sums(Count *counts, int n_tiles, search_scratch &scratch)
{
    Count carry = 0;
    for (int first = 0; first < n_tiles; first += SEARCH_THREADS) {
        const int tile = first + threadIdx.x;
        auto *quads = reinterpret_cast<quad<Count> *>(counts) + tile * QUADS;
        quad<Count> held[QUADS];
        Count total = 0;
        Count unwrapped = 0; /* From the first quad read to the end of the tile. */
        if (tile < n_tiles) {
#pragma unroll
            for (int turn = 0; turn < QUADS; turn++) {
                held[turn] = quads[quad_in_turn(turn)];
                total += held[turn].at[0] + held[turn].at[1] + held[turn].at[2] + held[turn].at[3];
                unwrapped = quad_in_turn(turn) == QUADS - 1 ? total : unwrapped;
            }
        }
        const Count base = sum_before(total, carry, scratch);
        if (tile < n_tiles) {
            Count sum = base + total - unwrapped;
#pragma unroll
            for (int turn = 0; turn < QUADS; turn++) {
                sum = quad_in_turn(turn) == 0 ? base : sum;
                quad<Count> sums;
                for (int i = 0; i < 4; i++) {
                    sums.at[i] = sum;
                    sum += held[turn].at[i];
                }
                quads[quad_in_turn(turn)] = sums;
            }
        }
    }
    if (threadIdx.x < SUMS_PADDING) {
        counts[n_tiles * LANES + threadIdx.x] = carry;
    }
    __syncthreads();
}

/* The counts in a tile's fullest window at each fine level. */
template <typename Count>
__device__ void fullest_fine(Count (&most)[FINE_LEVELS], const Count *entries, int tile)
{
    const auto *quads = reinterpret_cast<const quad<Count> *>(entries) + tile * QUADS;
#pragma unroll
    for (int turn = 0; turn < QUADS; turn++) {
        const quad<Count> *from = quads + quad_in_turn(turn);
        const quad<Count> near[3] = {from[0], from[1], from[2]};
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int end = i + (1 << level);
                most[level] = max(most[level], near[end / 4].at[end % 4] - near[0].at[i]);
            }
        }
    }
}

template <typename Count>
__device__ void mark_fine_tiles(roster &roster, const sums &sums, const search_params &params)
{
    const int n_tiles = level_tiles(0, params.n_bins);
    for (int word = threadIdx.x / LANES; word * LANES < n_tiles; word += SEARCH_WARPS) {
        const int tile = word * LANES + threadIdx.x % LANES;
        Count most[FINE_LEVELS] = {};
        if (tile < n_tiles) {
            fullest_fine(most, static_cast<const Count *>(sums.entries), tile);
        }
        const float floor = scan_floor(&sums, 0, tile);
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
            const float bar = scan_bar(floor, level_width(level), params.threshold);
            const uint32_t hot = __ballot_sync(ALL_LANES, static_cast<float>(most[level]) > bar);
            if (lanes_leader()) {
                roster.hot[roster_first_word(level) + word] = hot;
            }
        }
    }
}

template <typename Count>
__device__ void mark_coarse_tile(roster &roster, const sums &sums, int level, int tile,
                                 float threshold)
{
    const Count *entries = static_cast<const Count *>(sums.entries);
    Count most = 0;
#pragma unroll 8
    for (int turn = 0; turn < LANES; turn++) {
        const window window = scan_window(level, tile, (turn + threadIdx.x) % LANES);
        most = max(most, entries[min(window.start + window.width, sums.end)] -
                             entries[min(window.start, sums.end)]);
    }
    const float bar = scan_bar(scan_floor(&sums, level, tile), level_width(level), threshold);
    if (static_cast<float>(most) > bar) {
        atomicOr(&roster.hot[roster_first_word(level) + tile / 32], 1u << tile % 32);
    }
}

/* The tiles of all the coarse levels are dealt to the threads as one list. */
template <typename Count>
__device__ void mark_coarse_tiles(roster &roster, const sums &sums, const search_params &params)
{
    const levels levels = scan_levels(&params);
    int level = max(levels.first, static_cast<int>(FINE_LEVELS));
    for (int tile = threadIdx.x;; tile += SEARCH_THREADS) {
        for (; level < levels.end && tile >= level_tiles(level, params.n_bins); level++) {
            tile -= level_tiles(level, params.n_bins);
        }
        if (level >= levels.end) {
            return;
        }
        mark_coarse_tile<Count>(roster, sums, level, tile, params.threshold);
    }
}

} // namespace search_detail

/* Every thread calls it, and gets the number of peaks. `scratch` and `peaks` are shared memory. */
template <typename Count>
__device__ uint32_t search_block(Count *counts, const search_params &params,
                                 search_scratch &scratch, peak *peaks)
{
    using namespace search_detail;
    roster &roster = scratch.roster;
    const sums sums = {counts, sizeof(Count) == sizeof(uint64_t),
                       static_cast<int>(params.first_bin), static_cast<int>(params.last_bin) + 1};
    for (int i = roster_first_word(FINE_LEVELS) + threadIdx.x; i < HOT_WORDS; i += SEARCH_THREADS) {
        roster.hot[i] = 0;
    }
    clear_outside_gate(counts, params);
    make_running_sums(counts, level_tiles(0, params.n_bins), scratch);
    mark_fine_tiles<Count>(roster, sums, params);
    mark_coarse_tiles<Count>(roster, sums, params);

    const int warp = threadIdx.x / LANES;
    cursor cursor = roster_start(&params);
    for (;;) {
        __syncthreads();
        if (warp == 0) {
            roster_admit(&roster, &cursor, &params);
            roster_collect(&roster, &cursor, &sums, &params);
            if (lanes_leader()) {
                scratch.n_seeds = cursor.n_seeds;
                scratch.n_peaks = cursor.n_peaks;
            }
        }
        __syncthreads();
        const int n_seeds = scratch.n_seeds;
        if (n_seeds == 0) {
            break;
        }
        for (int i = warp; i < n_seeds; i += SEARCH_WARPS) {
            const peak fitted = verdict_on_seed(&sums, roster.seeds[i], &params);
            if (lanes_leader()) {
                roster.fitted[i] = fitted;
            }
        }
    }
    const uint32_t n_peaks = min(static_cast<uint32_t>(scratch.n_peaks), params.max_peaks);
    if (threadIdx.x < n_peaks) {
        peaks[threadIdx.x] = roster.peaks[threadIdx.x];
    }
    __syncthreads();
    return n_peaks;
}
