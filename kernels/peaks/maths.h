/* maths.h - the search's arithmetic. It uses only operations that IEEE 754 defines exactly, and is
 * compiled without fused multiply-adds, so that the two back ends give the same peaks, bit for
 * bit. */
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/peaks/warp.h"

#define LN_TWO 0.69314718f
#define ROOT_TWO 1.4142136f
#define ROOT_TWO_PI 2.5066283f

SEARCH_FN int min_int(int a, int b)
{
    return a < b ? a : b;
}

SEARCH_FN int max_int(int a, int b)
{
    return a > b ? a : b;
}

SEARCH_FN int clamp_int(int value, int low, int high)
{
    return min_int(max_int(value, low), high);
}

/* The search makes no NaN, so each processor may use its single instruction. */
SEARCH_FN float min_float(float a, float b)
{
#ifdef __CUDACC__
    return fminf(a, b);
#else
    return a < b ? a : b;
#endif
}

SEARCH_FN float max_float(float a, float b)
{
#ifdef __CUDACC__
    return fmaxf(a, b);
#else
    return a > b ? a : b;
#endif
}

SEARCH_FN float clamp_float(float value, float low, float high)
{
    return min_float(max_float(value, low), high);
}

SEARCH_FN float square(float value)
{
    return value * value;
}

/* Division and the square root, for numbers of ordinary size. On the GPU these are the compiler's
 * own correctly rounded sequences without its branches for extremes, which cost more than they
 * do. */
#ifdef __CUDACC__
SEARCH_FN float over(float a, float b)
{
    float guess;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(b));
    const float inverse = fmaf(guess, fmaf(-b, guess, 1), guess);
    const float quotient = a * inverse;
    return fmaf(inverse, fmaf(-b, quotient, a), quotient);
}

SEARCH_FN float root(float value)
{
    float inverse;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fmaxf(value, 1e-30f)));
    const float guess = value * inverse;
    return fmaf(fmaf(-guess, guess, value), 0.5f * inverse, guess);
}
#else
SEARCH_FN float over(float a, float b)
{
    return a / b;
}

SEARCH_FN float root(float value)
{
    return sqrtf(value);
}
#endif

SEARCH_FN int nearest_int(float value)
{
    return (int)floorf(value + 0.5f);
}

SEARCH_FN int32_t float_bits(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

SEARCH_FN float float_from_bits(int32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

/* ln(a / b) for positive a and b, with full relative precision however close they are. */
SEARCH_FN float log_ratio(float a, float b)
{
    const int32_t octaves = (float_bits(a) - float_bits(b) + (1 << 22)) >> 23;
    const float near = float_from_bits(float_bits(b) + octaves * (1 << 23));
    const float t = over(a - near, a + near);
    const float t2 = t * t;
    return (float)octaves * LN_TWO + t * (2 + t2 * (2.f / 3 + t2 * (2.f / 5 + t2 * (2.f / 7))));
}

/* The logarithm to base 2 of a positive number, within 0.09: a float's bits are nearly that. */
SEARCH_FN float doublings(float value)
{
    return (float)(float_bits(value) - float_bits(1)) * (1.f / (1 << 23));
}

/* exp(-z2 / 2), as the 16th power of a series: within 0.0001 of it, and exactly 1 at 0. */
SEARCH_FN float bell(float z2)
{
    const float x = min_float(z2, 40) * (1.f / 32);
    return square(square(square(square(1 - x * (1 - x * (0.5f - x * 0.16f))))));
}

/* The log likelihood ratio, in nats, of a Poisson count's own value against a positive mean.
 * Evidence of z * z / 2 nats is a significance of z sigmas. */
SEARCH_FN float poisson_evidence(float count, float mean)
{
    return count * log_ratio(max_float(count, 1e-9f), mean) - (count - mean);
}
