/* search_block - the peak search of one histogram by one block of SEARCH_THREADS threads.
 * Result:   equal to searcher_run(), bit for bit.
 * Method:   a thread takes a tile of 32 bins to make the running sums, and a tile of 32 windows to
 *           sieve it. A warp finds the tops of its hot tiles, and a lane judges each top. Then
 *           every warp fits one seed at a time.
 * Needs:    --fmad=false. `counts` is 16-byte aligned, with room for search_cells() elements, and
 *           its total fits a Count. The block has synchronised since it was filled.
 * Ordering: `counts` is overwritten. On return the block has synchronised, and peaks[] is filled.
 * Cost:     bound by latency. The passes over all bins are the same for any input; each peak adds
 *           about ten hot tiles and a warp's fit. */
#pragma once
#include "kernels/cuda/running_sums.cuh"
#include "kernels/search/noise.h"
#include "kernels/search/roster.h"

struct search_scratch {
    struct seeds seeds; /* Its count runs on past MAX_SEEDS while warps add to it. */
    struct seeds overflow[SEARCH_WARPS]; /* Each warp's best of those that came too late for it. */
    struct roster roster;
    uint64_t warp_totals[SEARCH_WARPS];
    uint8_t chosen[MAX_SEEDS]; /* The seed that each of the roster's findings comes from. */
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

/* By a whole warp: offers one lane's seed to a list. */
__device__ inline void add_to_list(seeds &list, seed own, int lane)
{
    const seed added = {{__shfl_sync(ALL_LANES, own.window.start, lane),
                         __shfl_sync(ALL_LANES, own.window.width, lane)},
                        __shfl_sync(ALL_LANES, own.response, lane),
                        __shfl_sync(ALL_LANES, own.score, lane)};
    __syncwarp();
    const int place = seeds_place(&list, &added);
    __syncwarp();
    if (lane_index() == 0) {
        seeds_put(&list, place, added);
    }
    __syncwarp();
}

/* One warp's search for seeds. Tops wait in its lanes, so that all are judged at once. */
struct seed_hunt {
    const struct sums &sums;
    const search_params &params;
    search_scratch &scratch;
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
        for (uint32_t tops = seeds_tops(&bumps, tile.span, bar, sieve_sigmas(&params));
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
        const seed own = lane_index() < n_waiting ? seeds_judge(&sums, waiting, &params) : seed{};
        const int place = own.score > 0 ? atomicAdd(&scratch.seeds.count, 1) : -1;
        if (place >= 0 && place < MAX_SEEDS) {
            scratch.seeds.at[place] = own;
        }
        for (uint32_t rest = __ballot_sync(ALL_LANES, place >= MAX_SEEDS); rest != 0;
             rest &= rest - 1) {
            add_to_list(scratch.overflow[warp_index()], own, lanes_first(rest));
        }
        n_waiting = 0;
    }
};

template <typename Count>
__device__ void sieve_fine(seed_hunt &hunt, levels levels)
{
    const int n_tiles = level_tiles(0, hunt.params.n_bins);
    const float z = sieve_sigmas(&hunt.params);
    for (int first = 0; first < n_tiles; first += SEARCH_THREADS) {
        const int index = first + threadIdx.x;
        float fullest[FINE_LEVELS] = {};
        if (index < n_tiles) {
            fullest_fine(fullest, static_cast<const Count *>(hunt.sums.entries), index);
        }
        const float floor = sieve_tile_floor(&hunt.sums, level_tile(0, index));
        uint32_t hot = 0;
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
            hot |= (hunt.sums.scale * fullest[level] > sieve_bar(floor, level_width(level), z))
                   << level;
        }
        for (hot &= (1u << levels.end) - (1u << levels.first); __any_sync(ALL_LANES, hot);
             hot &= hot - 1) {
            const int width = static_cast<int>(hot & -hot);
            hunt.visit(hot, {index * LANES, 1, width}, sieve_bar(floor, width, z));
        }
    }
}

/* The coarse tiles are numbered as in a heap, with a power of two for each level, and dealt to the
 * warps in turn. A stride is over a quarter of 2^level, so that every level has numbers enough. */
template <typename Count>
__device__ void sieve_coarse(seed_hunt &hunt, levels levels)
{
    const int log_bins = lanes_last(hunt.params.n_bins - 1) + 1;
    const int end =
        max((1 << log_bins) >> (max(levels.first, static_cast<int>(FINE_LEVELS)) + 2), 1);
    for (int first = 0; first < end; first += SEARCH_THREADS) {
        const int number = first + lane_index() * SEARCH_WARPS + warp_index();
        const int row = lanes_last(number); /* -1 for 0. */
        const int level = max(log_bins - 3 - row, 0);
        const tile tile = level_tile(level, number - (1 << (row + 1) >> 1));
        float fullest = 0;
        if (number < end && level >= FINE_LEVELS && level < levels.end) {
            fullest =
                fullest_coarse(static_cast<const Count *>(hunt.sums.entries), tile, hunt.sums.end);
        }
        const float bar = sieve_bar(sieve_tile_floor(&hunt.sums, tile), tile.span * tile.stride,
                                    sieve_sigmas(&hunt.params));
        hunt.visit(hunt.sums.scale * fullest > bar, tile, bar);
    }
}

/* By the first warp: settles the list of seeds, and gives each distinct one a place in the roster.
 */
__device__ inline void choose_seeds(search_scratch &scratch, const search_params &params)
{
    if (RARELY(scratch.seeds.count > MAX_SEEDS)) {
        __syncwarp();
        if (lane_index() == 0) {
            scratch.seeds.count = MAX_SEEDS;
        }
#pragma unroll 1
        for (const seeds &late : scratch.overflow) {
            for (int i = 0; i < late.count; i++) {
                add_to_list(scratch.seeds, late.at[i], 0);
            }
        }
    }
    const uint32_t distinct = seeds_distinct(&scratch.seeds, &params);
    if (distinct >> lane_index() & 1) {
        scratch.chosen[__popc(distinct & ((1u << lane_index()) - 1))] = lane_index();
    }
    if (lane_index() == 0) {
        scratch.roster.count = __popc(distinct);
        scratch.n_claimed = SEARCH_WARPS;
    }
}

/* A seed that is noise takes less time than a peak, so a warp claims its next when it is free. */
__device__ inline void fit_seeds(search_scratch &scratch, const sums &sums,
                                 const search_params &params)
{
    for (int i = warp_index(); i < scratch.roster.count; i = __shfl_sync(ALL_LANES, i, 0)) {
        const finding found = verdict_on_seed(&sums, scratch.seeds.at[scratch.chosen[i]], &params);
        if (lane_index() == 0) {
            scratch.roster.at[i] = found;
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
    if (threadIdx.x < SEARCH_WARPS) {
        scratch.overflow[threadIdx.x].count = 0;
    }
    if (threadIdx.x == 0) {
        scratch.seeds.count = 0;
    }
    make_running_sums(counts, params, scratch.warp_totals);
    const struct sums plain = {counts, sizeof(Count), static_cast<int>(params.first_bin),
                               static_cast<int>(params.last_bin) + 1, 1};
    const struct sums sums = sizeof(Count) == sizeof(uint16_t) ? plain : noise_scaled(plain);

    const levels levels = sieve_levels(&params);
    seed_hunt hunt = {sums, params, scratch};
    if (levels.first < FINE_LEVELS) {
        sieve_fine<Count>(hunt, levels);
    }
    if (levels.end > FINE_LEVELS) {
        sieve_coarse<Count>(hunt, levels);
    }
    hunt.judge();
    __syncthreads();
    if (warp_index() == 0) {
        choose_seeds(scratch, params);
    }
    __syncthreads();
    fit_seeds(scratch, sums, params);
    __syncthreads();
    if (warp_index() == 0) {
        const uint32_t n_peaks = roster_select(&scratch.roster, &params, peaks);
        if (lane_index() == 0) {
            scratch.n_peaks = n_peaks;
        }
    }
    __syncthreads();
    return scratch.n_peaks;
}
