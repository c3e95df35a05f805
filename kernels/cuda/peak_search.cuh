/* search_block - the peak search of one histogram by one block of THREADS threads.
 * Result:   the same peaks as the CPU's peak_search_run(), bit for bit.
 * Method:   a thread takes a tile of 32 bins to make the prefix sums, and a tile of 32 boxes to
 *           sieve it. A warp finds the tops of its hot tiles, and a thread judges each top. The
 *           first warp adds the clear tops, and then every warp fits one candidate at a time.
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

template <int THREADS>
struct search_scratch {
    static constexpr int WARPS = THREADS / WARP;
    candidates list; /* The first warp's candidates; later those of all warps. */
    union {
        candidates of_others[WARPS > 1 ? WARPS - 1 : 1];
        peak found[MAX_CANDIDATES]; /* Used once of_others has joined the list. */
    };
    uint64_t warp_totals[WARPS];
    uint32_t distinct, contenders;
    int next_part, n_claimed;
    uint32_t n_peaks;
};

namespace search_detail
{

/* The shuffle tells the compiler that a whole warp takes the same branches on it. */
__device__ inline int warp_index()
{
    return __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0);
}

/* By a whole warp: offers each thread's candidate to a list, unless its sigmas are 0. */
__device__ inline void add_to_list(candidates &list, const candidate &own)
{
    const uint32_t offered = __ballot_sync(WHOLE_WARP, own.sigmas > 0);
    const int count = list.count;
    const int place = count + __popc(offered & ((1u << index_in_warp()) - 1));
    __syncwarp();
    if (own.sigmas > 0 && place < MAX_CANDIDATES) {
        list.at[place] = own;
    }
    if (index_in_warp() == 0) {
        list.count = min(count + __popc(offered), static_cast<int>(MAX_CANDIDATES));
    }
    __syncwarp();
    for (uint32_t rest = __ballot_sync(WHOLE_WARP, place >= MAX_CANDIDATES) & offered;
         RARELY(rest != 0); rest &= rest - 1) {
        const auto of_thread = [&](auto value) {
            return __shfl_sync(WHOLE_WARP, value, set_first(rest));
        };
        const candidate added = {{of_thread(own.box.start), of_thread(own.box.width)},
                                 of_thread(own.excess),
                                 of_thread(own.sigmas),
                                 of_thread(own.from),
                                 of_thread(own.to),
                                 false,
                                 0};
        candidates_add(&list, &added);
    }
}

/* One warp's search for candidates. Each top that it finds is parked in one of its threads, so that
 * they can all be judged at once. */
struct box_finder {
    const struct prefix_sums &prefix;
    const search_params &params;
    candidates &list;
    int n_waiting = 0;
    box waiting = {};

    /* Every thread brings a tile, and says whether it is hot. */
    __device__ void visit(bool hot, tile own, float bar)
    {
        for (uint32_t rest = __ballot_sync(WHOLE_WARP, hot); rest != 0;) {
            const int thread = set_last(rest);
            rest ^= 1u << thread;
            visit_tile({__shfl_sync(WHOLE_WARP, own.start, thread),
                        __shfl_sync(WHOLE_WARP, own.stride, thread),
                        __shfl_sync(WHOLE_WARP, own.span, thread)},
                       __shfl_sync(WHOLE_WARP, bar, thread));
        }
    }

    __device__ void visit_tile(tile tile, float bar)
    {
        bumps bumps;
        bumps_of_tile(&bumps, &prefix, tile);
        for (uint32_t tops = bumps_tops(&bumps, tile.span, bar, sieve_sigmas(&params));
             tops != 0;) {
            const int top = set_last(tops);
            tops ^= 1u << top;
            waiting = index_in_warp() == n_waiting ? tile_box(tile, top) : waiting;
            if (RARELY(++n_waiting == WARP)) {
                judge();
            }
        }
    }

    __device__ void judge()
    {
        add_to_list(list, index_in_warp() < n_waiting ? box_as_candidate(&prefix, waiting, &params)
                                                      : candidate{});
        n_waiting = 0;
    }
};

/* Both sieves take one part of their tiles, a tile for each thread of a warp. They return a count
 * that none of the bins in this thread's tile passes. */
template <typename Count>
__device__ float sieve_fine(box_finder &finder, levels levels, int part)
{
    const int index = part * WARP + index_in_warp();
    const float z = sieve_sigmas(&finder.params);
    float fullest[FINE_LEVELS] = {}, emptiest = 0;
    if (index < level_tiles(0, finder.params.n_bins)) {
        emptiest = extremes_fine(fullest, static_cast<const Count *>(finder.prefix.entries), index);
    }
    float floor = 0;
    uint32_t hot = 0;
    /* In a single frame, few tiles pass this. */
    if (finder.prefix.scale * fullest[FINE_LEVELS - 1] > sieve_bar(0, 1, z)) {
        floor = sieve_capped_floor(sieve_tile_floor(&finder.prefix, level_tile(0, index)),
                                   finder.prefix.scale * emptiest, level_width(FINE_LEVELS - 1));
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
            hot |= (finder.prefix.scale * fullest[level] > sieve_bar(floor, level_width(level), z))
                   << level;
        }
    }
    for (hot &= (1u << levels.end) - (1u << levels.first); __any_sync(WHOLE_WARP, hot);
         hot &= hot - 1) {
        const int width = static_cast<int>(hot & -hot);
        finder.visit(hot, {index * WARP, 1, width}, sieve_bar(floor, width, z));
    }
    return fullest[0];
}

/* The coarse tiles are numbered as in a heap, each level with a range that is a power of two long,
 * and dealt to the parts in turn. A level's stride is more than a quarter of 2^level, so its range
 * is long enough for its tiles. */
__device__ inline int coarse_tiles(const search_params &params, levels levels)
{
    const int log_bins = set_last(params.n_bins - 1) + 1;
    return max((1 << log_bins) >> (max(levels.first, static_cast<int>(FINE_LEVELS)) + 2), 1);
}

template <typename Count>
__device__ float sieve_coarse(box_finder &finder, levels levels, int part, int n_parts)
{
    const int number = index_in_warp() * n_parts + part;
    const int row = set_last(number); /* -1 for 0. */
    const int level = max(set_last(finder.params.n_bins - 1) - 2 - row, 0);
    const tile tile = level_tile(level, number - (1 << (row + 1) >> 1));
    extremes boxes = {};
    if (number < coarse_tiles(finder.params, levels) && level >= FINE_LEVELS &&
        level < levels.end) {
        boxes = extremes_coarse<Count>(finder.prefix, tile);
    }
    const int width = tile.span * tile.stride;
    const float floor = sieve_capped_floor(sieve_tile_floor(&finder.prefix, tile),
                                           finder.prefix.scale * boxes.low, width);
    const float bar = sieve_bar(floor, width, sieve_sigmas(&finder.params));
    finder.visit(finder.prefix.scale * boxes.high > bar, tile, bar);
    return boxes.high;
}

/* Goes through this warp's parts of both sieves: every WARPS-th, or with `next_part` as many as it
 * has time for. Returns a count that no bin of this thread's passes. */
template <int WARPS, typename Count>
__device__ float sieve(box_finder &finder, int *next_part)
{
    const levels levels = sieve_levels(&finder.params);
    const int n_coarse =
        levels.end > FINE_LEVELS ? (coarse_tiles(finder.params, levels) + WARP - 1) / WARP : 0;
    const int n_fine =
        levels.first < FINE_LEVELS ? (level_tiles(0, finder.params.n_bins) + WARP - 1) / WARP : 0;
    float most = 0;
    for (int part = warp_index();; part += WARPS) {
        if (next_part) {
            part = __shfl_sync(WHOLE_WARP, index_in_warp() == 0 ? atomicAdd(next_part, 1) : 0, 0);
        }
        if (part < n_coarse) {
            const float in_box = sieve_coarse<Count>(finder, levels, part, n_coarse);
            most = n_fine ? most : fmaxf(most, in_box);
        } else if (part < n_coarse + n_fine) {
            most = fmaxf(most, sieve_fine<Count>(finder, levels, part - n_coarse));
        } else {
            finder.judge();
            return most;
        }
    }
}

/* By the first warp: completes the list, and picks the distinct candidates. */
template <int THREADS>
__device__ void choose(search_scratch<THREADS> &scratch, const prefix_sums &prefix,
                       const search_params &params, bool seeks_clear_tops)
{
#pragma unroll 1
    for (int warp = 1; warp < scratch.WARPS; warp++) {
        const candidates &other = scratch.of_others[warp - 1];
        if (other.count > 0) {
            add_to_list(scratch.list,
                        index_in_warp() < other.count ? other.at[index_in_warp()] : candidate{});
        }
    }
    if (seeks_clear_tops) {
        clear_tops_add(&scratch.list, &prefix);
    }
    const uint32_t distinct = distinct_candidates(&scratch.list, &params);
    const uint32_t contenders = contenders_among(&scratch.list, distinct, &params);
    if (index_in_warp() == 0) {
        scratch.distinct = distinct;
        scratch.contenders = contenders;
        scratch.n_claimed = scratch.WARPS;
    }
}

/* A candidate that is noise takes less time than a peak, so a warp claims its next when it is
 * free. */
template <int THREADS>
__device__ void fit_candidates(search_scratch<THREADS> &scratch, const prefix_sums &prefix,
                               const search_params &params)
{
    const uint32_t distinct = scratch.distinct, contenders = scratch.contenders;
    const int own_turn =
        contenders >> index_in_warp() & 1 ? __popc(contenders & ((1u << index_in_warp()) - 1)) : -1;
    for (int i = warp_index(); i < __popc(contenders); i = __shfl_sync(WHOLE_WARP, i, 0)) {
        const int place = set_first(__ballot_sync(WHOLE_WARP, own_turn == i));
        const peak found = peak_of_candidate(&prefix, &scratch.list, distinct, place, &params);
        if (index_in_warp() == 0) {
            scratch.found[place] = found;
            i = atomicAdd(&scratch.n_claimed, 1);
        }
    }
}

} // namespace search_detail

/* Every thread calls it, and gets the number of peaks. `scratch` and `peaks` are shared memory. */
template <int THREADS, typename Count>
__device__ uint32_t search_block(Count *counts, const search_params &params,
                                 search_scratch<THREADS> &scratch, peak *peaks)
{
    using namespace search_detail;
    candidates &own_list = warp_index() == 0 ? scratch.list : scratch.of_others[warp_index() - 1];
    if (index_in_warp() == 0) {
        own_list.count = 0;
    }
    if (threadIdx.x == 0) {
        scratch.next_part = 0;
    }
    make_prefix_sums<THREADS>(counts, params, scratch.warp_totals);
    const struct prefix_sums plain = prefix_of_gate(counts, sizeof(Count), &params);
    int turn = 0;
    if (RARELY(params.periodic)) {
        turn = seam_turn(&plain);
        turn_prefix_sums<THREADS>(counts, plain.first, plain.end, turn);
    }
    const struct prefix_sums prefix =
        sizeof(Count) == sizeof(uint16_t) ? plain : noise_scaled(plain);

    /* A sum nearly always has clear tops, so there the first warp seeks them while the others
     * sieve. A single frame seldom has, and the sieve tells. */
    constexpr bool WALKS_FIRST = sizeof(Count) > sizeof(uint16_t) && THREADS > WARP;
    if (WALKS_FIRST && warp_index() == 0) {
        clear_tops_add(&own_list, &prefix);
    }
    box_finder finder = {prefix, params, own_list};
    const float most =
        sieve<THREADS / WARP, Count>(finder, WALKS_FIRST ? &scratch.next_part : nullptr);
    const bool may_have_tops = __syncthreads_or(clear_tops_may_exist(prefix.scale * most));
    if (warp_index() == 0) {
        choose(scratch, prefix, params, !WALKS_FIRST && may_have_tops);
    }
    __syncthreads();
    fit_candidates(scratch, prefix, params);
    __syncthreads();
    if (warp_index() == 0) {
        const uint32_t n_peaks =
            rank_peaks(scratch.found, &scratch.list, scratch.contenders, turn, &params, peaks);
        if (index_in_warp() == 0) {
            scratch.n_peaks = n_peaks;
        }
    }
    __syncthreads();
    return scratch.n_peaks;
}
