/* cpu_features.h - the vector instructions that are chosen at run time. A function marked WITH_AVX2
 * may be called only if has_avx2(), and so on. */
#pragma once
#include <stdbool.h>

#ifdef __x86_64__
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2")))
#define WITH_AVX512 __attribute__((target("avx512vl,avx512dq,avx512bw,bmi,bmi2")))
#define CPU_SUPPORTS(feature) __builtin_cpu_supports(feature)
#else
#define WITH_AVX2
#define WITH_AVX512
#define CPU_SUPPORTS(feature) false
#endif

static inline bool has_avx2(void)
{
    return CPU_SUPPORTS("avx2") && CPU_SUPPORTS("bmi2");
}

static inline bool has_avx512(void)
{
    return CPU_SUPPORTS("avx512vl") && CPU_SUPPORTS("avx512dq") && CPU_SUPPORTS("avx512bw");
}
