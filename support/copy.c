#include "support/copy.h"

#include <stdint.h>
#include <string.h>

#include "support/numbers.h"

#ifdef __x86_64__
#include <emmintrin.h>

enum {
    MIN_STREAMED_BYTES = 4096,
    PREFETCH_BYTES = 2048, /* The processor's own prefetching stops at every page. */
};

void copy_past_cache(void *restrict to, const void *restrict from, size_t bytes)
{
    if (bytes < MIN_STREAMED_BYTES) {
        memcpy(to, from, bytes);
        return;
    }
    char *out = to;
    const char *in = from;
    size_t done = -(uintptr_t)to % CACHE_LINE;
    memcpy(to, from, done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        __builtin_prefetch(in + MIN(done + PREFETCH_BYTES, bytes));
        for (size_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *)(out + at), _mm_loadu_si128((const __m128i *)(in + at)));
        }
    }
    memcpy(out + done, in + done, bytes - done);
    _mm_sfence(); /* Streamed stores are not ordered with later ones. */
}
#else
void copy_past_cache(void *restrict to, const void *restrict from, size_t bytes)
{
    memcpy(to, from, bytes);
}
#endif
