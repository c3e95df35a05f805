/* vectors.h - memory for the vector instructions of support/cpu_features.h. */
#pragma once
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/cpu_features.h"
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
