/* warp.h - lets the same source run as a warp on the GPU and as a loop on the CPU, with the same
 * results bit for bit.
 *
 * Code outside FOR_THREADS runs alike in every thread of the warp. Inside, `i` is the thread's
 * number. On the GPU all 32 threads enter whatever the count, so a body must be harmless for any i
 * below WARP, and must not branch around warp_vote(). A value that each thread has for itself is
 * declared `float x[PER_THREAD]` and used as `x[AT(i)]`. FOR_THREADS_UNTIL lets the CPU's loop stop
 * at the first thread that settles the matter. A set is a uint32_t with a bit for each thread. */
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
    WARP = 32,
};

#ifdef __CUDACC__

#define PER_THREAD 1
#define AT(i) (0 * (i))
/* Threads that each read WARP entries start at different ones, or they would all hit the same bank
 * of shared memory. */
#define IN_TURN(k) (((k) + threadIdx.x) % WARP)
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here. */
#define FOR_THREADS(i, count) for (int i = threadIdx.x % WARP, once = 1; once; once = 0)
#define FOR_THREADS_UNTIL(i, count, done) FOR_THREADS (i, count)
/* NOLINTEND(bugprone-macro-parentheses) */
#define WHOLE_WARP 0xffffffffu

/* ORed over FOR_THREADS(i, count), gives the set of threads that say yes. */
SEARCH_FN uint32_t warp_vote(int i, int count, bool yes)
{
    return __ballot_sync(WHOLE_WARP, yes && i < count);
}

SEARCH_FN float warp_get(const float *values, int thread)
{
    return __shfl_sync(WHOLE_WARP, values[0], thread);
}

/* Adds the values of all threads in a fixed order. Overwrites `values`. */
SEARCH_FN float warp_total(float *values)
{
    for (int half = WARP / 2; half > 0; half /= 2) {
        values[0] += __shfl_xor_sync(WHOLE_WARP, values[0], half);
    }
    return values[0];
}

/* Gives each thread the greatest value up to and including its own. */
SEARCH_FN void warp_running_max(float *values)
{
    for (int step = 1; step < WARP; step *= 2) {
        values[0] = fmaxf(values[0], __shfl_up_sync(WHOLE_WARP, values[0], step));
    }
}

/* Orders the threads' reads and writes of memory that they share. */
SEARCH_FN void warp_sync(void)
{
    __syncwarp();
}

/* The first member of `set`, which is not empty, that has the greatest value. None is negative. */
SEARCH_FN int warp_greatest(const float *values, uint32_t set)
{
    const uint32_t own = set >> threadIdx.x % WARP & 1 ? __float_as_uint(values[0]) : 0;
#if __CUDA_ARCH__ >= 800
    const uint32_t most = __reduce_max_sync(WHOLE_WARP, own);
#else
    uint32_t most = own;
    for (int half = WARP / 2; half > 0; half /= 2) {
        most = max(most, __shfl_xor_sync(WHOLE_WARP, most, half));
    }
#endif
    return __ffs(__ballot_sync(WHOLE_WARP, own == most) & set) - 1;
}

/* The lowest and the highest member of a set that is not empty. */
SEARCH_FN int set_first(uint32_t set)
{
    return __ffs(set) - 1;
}

SEARCH_FN int set_last(uint32_t set)
{
    return WARP - 1 - __clz(set);
}

SEARCH_FN int set_count(uint32_t set)
{
    return __popc(set);
}

#else

#define PER_THREAD WARP
#define AT(i) (i)
#define IN_TURN(k) (k)
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here. */
#define FOR_THREADS(i, count) for (int i = 0; (i) < (count); (i)++)
#define FOR_THREADS_UNTIL(i, count, done) for (int i = 0; (i) < (count) && !(done); (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

SEARCH_FN uint32_t warp_vote(int i, int count, bool yes)
{
    (void)count;
    return (uint32_t)yes << i;
}

SEARCH_FN float warp_get(const float *values, int thread)
{
    return values[thread];
}

SEARCH_FN float warp_total(float *values)
{
    float eight[8];
    for (int i = 0; i < 8; i++) {
        eight[i] = (values[i] + values[i + 16]) + (values[i + 8] + values[i + 24]);
    }
    return ((eight[0] + eight[4]) + (eight[2] + eight[6])) +
           ((eight[1] + eight[5]) + (eight[3] + eight[7]));
}

SEARCH_FN void warp_running_max(float *values)
{
    for (int i = 1; i < WARP; i++) {
        values[i] = values[i] > values[i - 1] ? values[i] : values[i - 1];
    }
}

SEARCH_FN void warp_sync(void)
{
}

SEARCH_FN int warp_greatest(const float *values, uint32_t set)
{
    int best = __builtin_ctz(set);
    float most = values[best];
    for (set &= set - 1; set != 0; set &= set - 1) {
        const int thread = __builtin_ctz(set);
        best = values[thread] > most ? thread : best;
        most = values[thread] > most ? values[thread] : most;
    }
    return best;
}

SEARCH_FN int set_first(uint32_t set)
{
    return __builtin_ctz(set);
}

SEARCH_FN int set_last(uint32_t set)
{
    return WARP - 1 - __builtin_clz(set);
}

SEARCH_FN int set_count(uint32_t set)
{
    return __builtin_popcount(set);
}

#endif
