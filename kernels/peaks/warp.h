/* warp.h - lets one text run as a warp on the GPU and as a loop on the CPU, to the same bits.
 *
 * Code outside FOR_LANES runs alike in every lane. Inside, `i` is the lane. On the GPU all 32 lanes
 * enter whatever the count, so a body must be harmless for any i below LANES, and must not branch
 * around lanes_vote(). A value per lane is declared `float x[PER_LANE]` and used as `x[AT(i)]`.
 * FOR_LANES_UNTIL lets the loop stop at the first lane that settles the matter. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SEARCH_FN static __device__ __forceinline__
#else
/* Inlined whole into each caller, so that it takes on that caller's vector instructions. */
#define SEARCH_FN static inline __attribute__((always_inline))
#endif

/* Keeps code that few pulses need out of the way of the instruction cache. */
#define RARELY(condition) __builtin_expect(condition, 0)

enum {
    LANES = 32,
};

#ifdef __CUDACC__

#define PER_LANE 1
#define AT(i) (0 * (i))
/* Lanes that each read LANES entries start at different ones, or they would meet in one bank. */
#define IN_TURN(k) (((k) + threadIdx.x) % LANES)
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here. */
#define FOR_LANES(i, count) for (int i = threadIdx.x % LANES, once = 1; once; once = 0)
#define FOR_LANES_UNTIL(i, count, done) FOR_LANES (i, count)
/* NOLINTEND(bugprone-macro-parentheses) */
#define ALL_LANES 0xffffffffu

/* ORed over FOR_LANES(i, count), gives the set of lanes that say yes. */
SEARCH_FN uint32_t lanes_vote(int i, int count, bool yes)
{
    return __ballot_sync(ALL_LANES, yes && i < count);
}

SEARCH_FN float lanes_get(const float *values, int lane)
{
    return __shfl_sync(ALL_LANES, values[0], lane);
}

/* Adds all the lanes in a fixed order. Spoils `values`. */
SEARCH_FN float lanes_sum(float *values)
{
    for (int half = LANES / 2; half > 0; half /= 2) {
        values[0] += __shfl_xor_sync(ALL_LANES, values[0], half);
    }
    return values[0];
}

/* Gives each lane the greatest value up to and including its own. */
SEARCH_FN void lanes_running_max(float *values)
{
    for (int step = 1; step < LANES; step *= 2) {
        values[0] = fmaxf(values[0], __shfl_up_sync(ALL_LANES, values[0], step));
    }
}

/* Orders the lanes' reads and writes of memory that they share. */
SEARCH_FN void lanes_sync(void)
{
    __syncwarp();
}

/* The first member of `set`, which is not empty, that has the greatest value. None is negative. */
SEARCH_FN int lanes_greatest(const float *values, uint32_t set)
{
    const uint32_t own = set >> threadIdx.x % LANES & 1 ? __float_as_uint(values[0]) : 0;
#if __CUDA_ARCH__ >= 800
    const uint32_t most = __reduce_max_sync(ALL_LANES, own);
#else
    uint32_t most = own;
    for (int half = LANES / 2; half > 0; half /= 2) {
        most = max(most, __shfl_xor_sync(ALL_LANES, most, half));
    }
#endif
    return __ffs(__ballot_sync(ALL_LANES, own == most) & set) - 1;
}

/* The lowest and the highest member of a set that is not empty. */
SEARCH_FN int lanes_first(uint32_t set)
{
    return __ffs(set) - 1;
}

SEARCH_FN int lanes_last(uint32_t set)
{
    return LANES - 1 - __clz(set);
}

SEARCH_FN int lanes_count(uint32_t set)
{
    return __popc(set);
}

#else

#define PER_LANE LANES
#define AT(i) (i)
#define IN_TURN(k) (k)
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here. */
#define FOR_LANES(i, count) for (int i = 0; (i) < (count); (i)++)
#define FOR_LANES_UNTIL(i, count, done) for (int i = 0; (i) < (count) && !(done); (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

SEARCH_FN uint32_t lanes_vote(int i, int count, bool yes)
{
    (void)count;
    return (uint32_t)yes << i;
}

SEARCH_FN float lanes_get(const float *values, int lane)
{
    return values[lane];
}

SEARCH_FN float lanes_sum(float *values)
{
    float eight[8];
    for (int i = 0; i < 8; i++) {
        eight[i] = (values[i] + values[i + 16]) + (values[i + 8] + values[i + 24]);
    }
    return ((eight[0] + eight[4]) + (eight[2] + eight[6])) +
           ((eight[1] + eight[5]) + (eight[3] + eight[7]));
}

SEARCH_FN void lanes_running_max(float *values)
{
    for (int i = 1; i < LANES; i++) {
        values[i] = values[i] > values[i - 1] ? values[i] : values[i - 1];
    }
}

SEARCH_FN void lanes_sync(void)
{
}

SEARCH_FN int lanes_greatest(const float *values, uint32_t set)
{
    int best = __builtin_ctz(set);
    float most = values[best];
    for (set &= set - 1; set != 0; set &= set - 1) {
        const int lane = __builtin_ctz(set);
        best = values[lane] > most ? lane : best;
        most = values[lane] > most ? values[lane] : most;
    }
    return best;
}

SEARCH_FN int lanes_first(uint32_t set)
{
    return __builtin_ctz(set);
}

SEARCH_FN int lanes_last(uint32_t set)
{
    return LANES - 1 - __builtin_clz(set);
}

SEARCH_FN int lanes_count(uint32_t set)
{
    return __builtin_popcount(set);
}

#endif
