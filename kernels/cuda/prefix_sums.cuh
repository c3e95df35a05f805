/* prefix_sums.cuh - the search's passes over every bin, for counts of 16, 32 or 64 bits.
 * A thread takes a tile of 32 bins, in packs of 16 bytes or more. */
#pragma once
#include <cstddef>

#include "kernels/peaks/sieve.h"

namespace search_detail
{

__device__ inline int index_in_warp()
{
    return threadIdx.x % WARP;
}

template <typename Count>
struct alignas(16) pack {
    using sum = Count;
    static constexpr int PER_TILE = WARP / 4;
    Count at[4];

    __device__ sum total() const
    {
        return at[0] + at[1] + at[2] + at[3];
    }

    /* Turns counts into the prefix sums that follow on from `before`, which it advances. */
    __device__ void accumulate(sum &before)
    {
        for (Count &count : at) {
            before += count;
            count = before - count;
        }
    }

    /* Looks at the boxes that start in this pack of prefix sums. Raises `most` to the fullest box
     * of each fine level, and lowers `least` to the emptiest box of the widest fine level. */
    __device__ void find_extremes(sum (&most)[FINE_LEVELS], sum &least) const
    {
        const pack near[3] = {this[0], this[1], this[2]};
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int end = i + (1 << level);
                const sum counts = near[end / 4].at[end % 4] - near[0].at[i];
                most[level] = max(most[level], counts);
                least = level == FINE_LEVELS - 1 ? min(least, counts) : least;
            }
        }
    }

    __device__ static float fullest(sum most)
    {
        return static_cast<float>(most);
    }

    __device__ static float emptiest(sum least)
    {
        return static_cast<float>(least);
    }
};

/* Works on two bins at once. Since the total fits 16 bits, nothing carries from one to the
 * other. */
template <>
struct alignas(16) pack<uint16_t> {
    using sum = uint32_t;
    static constexpr int PER_TILE = WARP / 8;
    uint32_t pairs[4];

    __device__ sum total() const
    {
        return (pairs[0] + pairs[1] + pairs[2] + pairs[3]) * 0x10001 >> 16;
    }

    __device__ void accumulate(sum &before)
    {
        for (uint32_t &pair : pairs) {
            const uint32_t both = pair * 0x10001 >> 16;
            pair = before * 0x10001 + (pair << 16);
            before += both;
        }
    }

    /* The extremes are pairs too: of the boxes that start at even bins and at odd ones. */
    __device__ void find_extremes(sum (&most)[FINE_LEVELS], sum &least) const
    {
        const pack near[2] = {this[0], this[1]};
        const auto pair = [&](int i) { return near[i / 4].pairs[i % 4]; };
#pragma unroll
        for (int level = 0; level < FINE_LEVELS; level++) {
            const auto box = [&](int i) {
                return (level == 0 ? __funnelshift_r(pair(i), pair(i + 1), 16)
                                   : pair(i + (1 << level) / 2)) -
                       pair(i);
            };
            most[level] = __vimax3_u16x2(most[level], box(0), box(1));
            most[level] = __vimax3_u16x2(most[level], box(2), box(3));
            if (level == FINE_LEVELS - 1) {
                least = __vimin3_u16x2(least, box(0), box(1));
                least = __vimin3_u16x2(least, box(2), box(3));
            }
        }
    }

    __device__ static float fullest(sum most)
    {
        return static_cast<float>(max(most & 0xffff, most >> 16));
    }

    __device__ static float emptiest(sum least)
    {
        return static_cast<float>(min(least & 0xffff, least >> 16));
    }
};

/* Threads that read their tiles in step would hit the same banks. So each starts at a different
 * pack, and wraps round. */
template <typename Count>
__device__ int pack_in_turn(int turn)
{
    constexpr int PACKS = pack<Count>::PER_TILE;
    return (turn + threadIdx.x / (8 / PACKS)) % PACKS;
}

template <int THREADS, typename Count>
__device__ void clear_outside_gate(Count *counts, const search_params &params)
{
    const uint32_t n_outside =
        search_cells(params.n_bins) - PREFIX_PADDING - (params.last_bin + 1 - params.first_bin);
    if (n_outside == 0) {
        return;
    }
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < n_outside; i += THREADS) {
        counts[i < params.first_bin ? i : i - params.first_bin + params.last_bin + 1] = 0;
    }
    __syncthreads();
}

/* Returns `carry` plus the values of the threads before this one, and adds them all to `carry`. */
template <int THREADS, typename Sum>
__device__ Sum sum_before(Sum value, Sum &carry, uint64_t *warp_totals)
{
    const int warp = threadIdx.x / WARP;
    Sum through = value;
    for (int step = 1; step < WARP; step *= 2) {
        const Sum lower = __shfl_up_sync(WHOLE_WARP, through, step);
        through += index_in_warp() >= step ? lower : 0;
    }
    if (index_in_warp() == WARP - 1) {
        warp_totals[warp] = through;
    }
    __syncthreads();
    Sum before = carry + through - value;
    for (int other = 0; other < THREADS / WARP; other++) {
        const Sum total = static_cast<Sum>(warp_totals[other]);
        before += other < warp ? total : 0;
        carry += total;
    }
    return before;
}

/* In place. The block has synchronised before, and has again on return. */
template <int THREADS, typename Count>
__device__ void make_prefix_sums(Count *counts, const search_params &params, uint64_t *warp_totals)
{
    using sum = typename pack<Count>::sum;
    constexpr int PACKS = pack<Count>::PER_TILE;
    const int n_tiles = level_tiles(0, params.n_bins);
    clear_outside_gate<THREADS>(counts, params);
    sum carry = 0;
    for (int first = 0; first < n_tiles; first += THREADS) {
        const int tile = first + threadIdx.x;
        auto *packs = reinterpret_cast<pack<Count> *>(counts) + tile * PACKS;
        pack<Count> held[PACKS];
        sum total = 0;
        sum unwrapped = 0; /* From the first pack read to the end of the tile. */
        if (tile < n_tiles) {
#pragma unroll
            for (int turn = 0; turn < PACKS; turn++) {
                held[turn] = packs[pack_in_turn<Count>(turn)];
                total += held[turn].total();
                unwrapped = pack_in_turn<Count>(turn) == PACKS - 1 ? total : unwrapped;
            }
        }
        const sum base = sum_before<THREADS>(total, carry, warp_totals);
        if (tile < n_tiles) {
            sum before = base + total - unwrapped;
#pragma unroll
            for (int turn = 0; turn < PACKS; turn++) {
                before = pack_in_turn<Count>(turn) == 0 ? base : before;
                held[turn].accumulate(before);
                packs[pack_in_turn<Count>(turn)] = held[turn];
            }
        }
        if (threadIdx.x < PREFIX_PADDING) {
            counts[n_tiles * WARP + threadIdx.x] = carry;
        }
        __syncthreads();
    }
}

/* Reverses the entries from one edge up to another. */
template <int THREADS, typename Count>
__device__ void reverse(Count *entries, int from, int to)
{
    for (int i = threadIdx.x; i < (to - from) / 2; i += THREADS) {
        const Count held = entries[from + i];
        entries[from + i] = entries[to - 1 - i];
        entries[to - 1 - i] = held;
    }
}

/* Changes the prefix sums to those of the histogram with the gate's first `turn` bins moved to its
 * end. The block has synchronised again on return. */
template <int THREADS, typename Count>
__device__ void turn_prefix_sums(Count *entries, int first, int end, int turn)
{
    const Count moved = entries[first + turn], total = entries[end];
    __syncthreads();
    reverse<THREADS>(entries, first, first + turn);
    reverse<THREADS>(entries, first + turn, end);
    __syncthreads();
    reverse<THREADS>(entries, first, end);
    __syncthreads();
    for (int i = first + threadIdx.x; i < end; i += THREADS) {
        entries[i] += (i < end - turn ? 0 : total) - moved;
    }
    __syncthreads();
}

/* Finds the counts in a tile's fullest box at each fine level. Returns the counts in its emptiest
 * box at the widest fine level. */
template <typename Count>
__device__ float extremes_fine(float (&fullest)[FINE_LEVELS], const Count *entries, int tile)
{
    using sum = typename pack<Count>::sum;
    constexpr int PACKS = pack<Count>::PER_TILE;
    const auto *packs = reinterpret_cast<const pack<Count> *>(entries) + tile * PACKS;
    sum most[FINE_LEVELS] = {}, least = ~sum{};
#pragma unroll 4
    for (int turn = 0; turn < PACKS; turn++) {
        packs[pack_in_turn<Count>(turn)].find_extremes(most, least);
    }
    for (int level = 0; level < FINE_LEVELS; level++) {
        fullest[level] = pack<Count>::fullest(most[level]);
    }
    return pack<Count>::emptiest(least);
}

/* The same for a coarse tile. A thread goes through it in runs of boxes, which share edges. */
template <typename Count>
__device__ extremes extremes_coarse(const prefix_sums &prefix, tile tile)
{
    constexpr int RUN = 8;
    using sum = typename pack<Count>::sum;
    const auto *entries = static_cast<const Count *>(prefix.entries);
    const uint32_t n_starts = max(prefix.end - prefix.first - COARSE_SPAN * tile.stride + 1, 0);
    sum most = 0, least = ~sum{};
#pragma unroll 1
    for (int turn = 0; turn < WARP / RUN; turn++) {
        const int start = tile_box(tile, (turn + threadIdx.x) % (WARP / RUN) * RUN).start;
        sum at[RUN + COARSE_SPAN];
#pragma unroll
        for (int i = 0; i < RUN + COARSE_SPAN; i++) {
            at[i] = entries[min(start + i * tile.stride, prefix.end)];
        }
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const sum counts = at[i + COARSE_SPAN] - at[i];
            const uint32_t into_gate = start - prefix.first + i * tile.stride;
            most = max(most, counts);
            least = into_gate < n_starts ? min(least, counts) : least;
        }
    }
    return {static_cast<float>(least), static_cast<float>(most)};
}

} // namespace search_detail
