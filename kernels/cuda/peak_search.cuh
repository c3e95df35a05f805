/* search_block - the peak search of one histogram by one block of SEARCH_THREADS threads.
 * Result:   equal to searcher_run(), bit for bit.
 * Method:   a thread takes a tile of 32 bins to make the running sums, and a tile of 32 windows to
 *           sieve it. A warp finds the tops of its hot tiles, and a lane judges each top. The first
 *           warp adds the clear tops, and then every warp fits one candidate at a time.
 * Needs:    --fmad=false. `counts` is 16-byte aligned, with room for search_cells() elements, and
 *           its total fits a Count. The block has synchronised since it was filled.
 * Ordering: `counts` is overwritten. On return the block has synchronised, and peaks[] is filled.
 * Cost:     bound by latency. The passes over all bins are the same for any input; each peak adds
 *           about ten hot tiles and a warp's fit. */
#pragma once
#include "kernels/cuda/prefix_sums.cuh"
#include "kernels/peaks/boxes.h"
#include "kernels/peaks/clear_tops.h"
#include "kernels/peaks/distinct.h"
#include "kernels/peaks/noise.h"
#include "kernels/peaks/ranking.h"
#include "kernels/peaks/significance.h"

struct search_scratch {
    candidates list; /* The first warp's, and then everyone's. */
    union {
        candidates of_others[SEARCH_WARPS - 1];
        peak found[MAX_CANDIDATES]; /* Once those have joined the list. */
    };
    uint64_t warp_totals[SEARCH_WARPS];
    uint32_t distinct, contenders;
    int n_claimed;
    uint32_t n_peaks;
};

namespace search_detail
{

/* The shuffle tells the compiler that a whole warp takes the same branches on it. */
__device__ inline int warp_index()
{
    return __shfl_sync(ALL_LANES, threadIdx.x / LANES, 0);
}

/* By a whole warp: offers each lane's candidate to a list, unless its sigmas are 0. */
__device__ inline void add_to_list(candidates &list, const candidate &own)
{
    const uint32_t offered = __ballot_sync(ALL_LANES, own.sigmas > 0);
    const int count = list.count;
    const int place = count + __popc(offered & ((1u << lane_index()) - 1));
    __syncwarp();
    if (own.sigmas > 0 && place < MAX_CANDIDATES) {
        list.at[place] = own;
    }
    if (lane_index() == 0) {
        list.count = min(count + __popc(offered), static_cast<int>(MAX_CANDIDATES));
    }
    __syncwarp();
    for (uint32_t rest = __ballot_sync(ALL_LANES, place >= MAX_CANDIDATES) & offered;
         RARELY(rest != 0); rest &= rest - 1) {
        const auto of_lane = [&](auto value) {
            return __shfl_sync(ALL_LANES, value, lanes_first(rest));
        };
        const candidate added = {{of_lane(own.window.start), of_lane(own.window.width)},
                                 of_lane(own.excess),
                                 of_lane(own.sigmas),
                                 of_lane(own.from),
                                 of_lane(own.to),
                                 false,
                                 0};
        candidates_add(&list, &added);
    }
}

/* One warp's search for candidates. Tops wait in its lanes, so that all are judged at once. */
struct hunt {
    const struct sums &sums;
    const search_params &params;
    candidates &list;
    int n_waiting = 0;
    window waiting = {};

    /* Every lane brings a tile, and says whether it is hot. */
    __device__ void visit(bool hot, tile own, float bar)
    {
        for (uint32_t rest = __ballot_sync(ALL_LANES, hot); rest != 0;) {
            const int lane = lanes_last(rest);
            rest ^= 1u << lane;
            visit_tile({__shfl_sync(ALL_LANES, own.start, lane),
                        __shfl_sync(ALL_LANES, own.stride, lane),
                        __shfl_sync(ALL_LANES, own.span, lane)},
                       __shfl_sync(ALL_LANES, bar, lane));
        }
    }

    __device__ void visit_tile(tile tile, float bar)
    {
        bumps bumps;
        bumps_of_tile(&bumps, &sums, tile);
        for (uint32_t tops = bumps_tops(&bumps, tile.span, bar, sieve_sigmas(&params));
             tops != 0;) {
            const int top = lanes_last(tops);
            tops ^= 1u << top;
            waiting = lane_index() == n_waiting ? tile_window(tile, top) : waiting;
            if (RARELY(++n_waiting == LANES)) {
                judge();
            }
        }
    }

    __device__ void judge()
    {
        add_to_list(list, lane_index() < n_waiting ? window_as_candidate(&sums, waiting, &params)
                                                   : candidate{});
        n_waiting = 0;
    }
};

/* Both sieves return a count that none of the bins in this thread's tiles passes. */
template <typename Count>
__device__ float sieve_fine(hunt &hunt, levels levels)
{
    float most = 0;
    const int n_tiles = level_tiles(0, hunt.params.n_bins);
    const float z = sieve_sigmas(&hunt.params);
    for (int first = 0; first < n_tiles; first += SEARCH_THREADS) {
        const int index = first + threadIdx.x;
        float fullest[FINE_LEVELS] = {}, emptiest = 0;
        if (index < n_tiles) {
            emptiest = extremes_fine(fullest, static_cast<const Count *>(hunt.sums.entries), index);
        }
        most = fmaxf(most, fullest[0]);
        float floor = 0;
        uint32_t hot = 0;
        if (hunt.sums.scale * fullest[FINE_LEVELS - 1] >
            sieve_bar(0, 1, z)) { /* Few, in a frame. */
            floor = sieve_capped_floor(sieve_tile_floor(&hunt.sums, level_tile(0, index)),
                                       hunt.sums.scale * emptiest, level_width(FINE_LEVELS - 1));
#pragma unroll
            for (int level = 0; level < FINE_LEVELS; level++) {
                hot |= (hunt.sums.scale * fullest[level] > sieve_bar(floor, level_width(level), z))
                       << level;
            }
        }
        for (hot &= (1u << levels.end) - (1u << levels.first); __any_sync(ALL_LANES, hot);
             hot &= hot - 1) {
            const int width = static_cast<int>(hot & -hot);
            hunt.visit(hot, {index * LANES, 1, width}, sieve_bar(floor, width, z));
        }
    }
    return most;
}

/* The coarse tiles are numbered as in a heap, with a power of two for each level, and dealt to the
 * warps in turn. A stride is over a quarter of 2^level, so that every level has numbers enough. */
template <typename Count>
__device__ float sieve_coarse(hunt &hunt, levels levels)
{
    float most = 0;
    const int log_bins = lanes_last(hunt.params.n_bins - 1) + 1;
    const int end =
        max((1 << log_bins) >> (max(levels.first, static_cast<int>(FINE_LEVELS)) + 2), 1);
    for (int first = 0; first < end; first += SEARCH_THREADS) {
        const int number = first + lane_index() * SEARCH_WARPS + warp_index();
        const int row = lanes_last(number); /* -1 for 0. */
        const int level = max(log_bins - 3 - row, 0);
        const tile tile = level_tile(level, number - (1 << (row + 1) >> 1));
        extremes windows = {};
        if (number < end && level >= FINE_LEVELS && level < levels.end) {
            windows = extremes_coarse<Count>(hunt.sums, tile);
        }
        most = fmaxf(most, windows.high);
        const int width = tile.span * tile.stride;
        const float floor = sieve_capped_floor(sieve_tile_floor(&hunt.sums, tile),
                                               hunt.sums.scale * windows.low, width);
        const float bar = sieve_bar(floor, width, sieve_sigmas(&hunt.params));
        hunt.visit(hunt.sums.scale * windows.high > bar, tile, bar);
    }
    return most;
}

/* By the first warp: completes the list, and picks the distinct candidates. */
__device__ inline void choose(search_scratch &scratch, const sums &sums,
                              const search_params &params, bool seeks_clear_tops)
{
#pragma unroll 1
    for (const candidates &other : scratch.of_others) {
        if (other.count > 0) {
            add_to_list(scratch.list,
                        lane_index() < other.count ? other.at[lane_index()] : candidate{});
        }
    }
    if (seeks_clear_tops) {
        clear_tops_add(&scratch.list, &sums);
    }
    const uint32_t distinct = distinct_candidates(&scratch.list, &params);
    const uint32_t contenders = contenders_among(&scratch.list, distinct, &params);
    if (lane_index() == 0) {
        scratch.distinct = distinct;
        scratch.contenders = contenders;
        scratch.n_claimed = SEARCH_WARPS;
    }
}

/* A candidate that is noise takes less time than a peak, so a warp claims its next when it is free.
 */
__device__ inline void fit_candidates(search_scratch &scratch, const sums &sums,
                                      const search_params &params)
{
    const uint32_t distinct = scratch.distinct, contenders = scratch.contenders;
    const int own_turn =
        contenders >> lane_index() & 1 ? __popc(contenders & ((1u << lane_index()) - 1)) : -1;
    for (int i = warp_index(); i < __popc(contenders); i = __shfl_sync(ALL_LANES, i, 0)) {
        const int place = lanes_first(__ballot_sync(ALL_LANES, own_turn == i));
        const peak found = peak_of_candidate(&sums, &scratch.list, distinct, place, &params);
        if (lane_index() == 0) {
            scratch.found[place] = found;
            i = atomicAdd(&scratch.n_claimed, 1);
        }
    }
}

} // namespace search_detail

/* Every thread calls it, and gets the number of peaks. `scratch` and `peaks` are shared memory. */
template <typename Count>
__device__ uint32_t search_block(Count *counts, const search_params &params,
                                 search_scratch &scratch, peak *peaks)
{
    using namespace search_detail;
    candidates &own_list = warp_index() == 0 ? scratch.list : scratch.of_others[warp_index() - 1];
    if (lane_index() == 0) {
        own_list.count = 0;
    }
    make_running_sums(counts, params, scratch.warp_totals);
    const struct sums plain = sums_of_gate(counts, sizeof(Count), &params);
    int turn = 0;
    if (RARELY(params.periodic)) {
        turn = seam_turn(&plain);
        turn_running_sums(counts, plain.first, plain.end, turn);
    }
    const struct sums sums = sizeof(Count) == sizeof(uint16_t) ? plain : noise_scaled(plain);

    const levels levels = sieve_levels(&params);
    hunt hunt = {sums, params, own_list};
    float most = 0;
    if (levels.first < FINE_LEVELS) {
        most = sieve_fine<Count>(hunt, levels);
    }
    if (levels.end > FINE_LEVELS) {
        const float in_window = sieve_coarse<Count>(hunt, levels);
        most = levels.first < FINE_LEVELS ? most : in_window;
    }
    hunt.judge();
    const bool seeks_clear_tops = __syncthreads_or(clear_tops_may_exist(sums.scale * most));
    if (warp_index() == 0) {
        choose(scratch, sums, params, seeks_clear_tops);
    }
    __syncthreads();
    fit_candidates(scratch, sums, params);
    __syncthreads();
    if (warp_index() == 0) {
        const uint32_t n_peaks =
            rank_peaks(scratch.found, &scratch.list, scratch.contenders, turn, &params, peaks);
        if (lane_index() == 0) {
            scratch.n_peaks = n_peaks;
        }
    }
    __syncthreads();
    return scratch.n_peaks;
}
