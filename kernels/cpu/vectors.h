/* vectors.h - the vector instructions that are chosen at run time. A function marked WIDE_VECTORS
 * may be called only if has_wide_vectors(). */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum {
    CACHE_LINE = 64, /* Vectors are fastest where none straddles two. */
};

static inline void *calloc_for_vectors(size_t bytes)
{
    void *memory = aligned_alloc(CACHE_LINE, roundup(bytes, CACHE_LINE));
    return memory ? memset(memory, 0, bytes) : NULL;
}

#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target("avx2,bmi,bmi2")))

static inline bool has_wide_vectors(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}
#else
#define WIDE_VECTORS

static inline bool has_wide_vectors(void)
{
    return false;
}
#endif
