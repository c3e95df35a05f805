/* vectors.h - the vector instructions that are chosen at run time. A function marked WITH_AVX2 may
 * be called only if has_avx2(), and so on. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/numbers.h"

/* Zeroed memory in which no aligned vector straddles two cache lines. */
static inline void *calloc_for_vectors(size_t bytes)
{
    void *memory = aligned_alloc(CACHE_LINE, roundup(bytes, CACHE_LINE));
    return memory ? memset(memory, 0, bytes) : NULL;
}

/* The same for a large block. Small pages would take long to find, and cost each access at a random
 * place a walk through the page tables. */
static inline void *calloc_in_huge_pages(size_t bytes)
{
    const size_t page_bytes = 2 * MIB;
    void *memory = aligned_alloc(page_bytes, roundup(bytes, page_bytes));
    if (memory) {
        madvise(memory, bytes, MADV_HUGEPAGE);
        memset(memory, 0, bytes);
    }
    return memory;
}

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
