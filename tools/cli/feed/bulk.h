/* bulk.h - what the loops over all hits need to be fast. */
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/cpu_features.h"

/* Marks a function that is compiled into each caller, and so with the caller's vectors. */
#define BULK_LOOP static inline __attribute__((always_inline))

/* As calloc(), but asks for huge pages: touching small ones for the first time is slow. */
static inline void *bulk_calloc(size_t count, size_t size)
{
    char *memory = calloc(count, size);
    const size_t page_bytes = (size_t)getpagesize(), skipped = -(uintptr_t)memory % page_bytes;
    if (memory && count * size > skipped) {
        madvise(memory + skipped, count * size - skipped, MADV_HUGEPAGE);
    }
    return memory;
}
