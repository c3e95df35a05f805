#include "kernels/cpu/prefix_sums.h"

#include <string.h>

#include "kernels/cpu/vectors.h"
#include "kernels/peaks/prefix_sums.h"

struct progress {
    uint32_t sum;
    uint32_t bits; /* The OR of the counts, which bounds their total. */
};

/* Sets each entry to the sum of the counts before its own. `entries` may be `counts`. */
static struct progress accumulate_plain(uint32_t *entries, const uint32_t *counts, size_t n,
                                        struct progress so_far)
{
    for (size_t i = 0; i < n; i++) {
        const uint32_t count = counts[i];
        entries[i] = so_far.sum;
        so_far.sum += count;
        so_far.bits |= count;
    }
    return so_far;
}

#ifdef __x86_64__
#include <immintrin.h>

/* Sums within pairs, then within halves, then across the vector. */
WITH_AVX2 static struct progress accumulate_avx2(uint32_t *entries, const uint32_t *counts,
                                                 size_t n)
{
    const int second = 0x07060504; /* The bytes of a half's second count. */
    const __m256i to_upper_pair = _mm256_setr_epi32(-1, -1, second, second, -1, -1, second, second);
    __m256i bits = _mm256_setzero_si256();
    __m256i carry = _mm256_setzero_si256();
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= n; i += 8) {
        const __m256i own = _mm256_loadu_si256((const __m256i *)(counts + i));
        bits = _mm256_or_si256(bits, own);
        __m256i prefix = _mm256_add_epi32(own, _mm256_slli_epi64(own, 32));
        prefix = _mm256_add_epi32(prefix, _mm256_shuffle_epi8(prefix, to_upper_pair));
        const __m256i halves = _mm256_shuffle_epi32(prefix, 0xff);
        const __m256i swapped = _mm256_permute2x128_si256(halves, halves, 1);
        prefix =
            _mm256_add_epi32(prefix, _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xf0));
        _mm256_storeu_si256((__m256i *)(entries + i),
                            _mm256_add_epi32(_mm256_sub_epi32(prefix, own), carry));
        carry = _mm256_add_epi32(carry, _mm256_add_epi32(halves, swapped));
    }
    uint32_t threads[8];
    _mm256_storeu_si256((__m256i *)threads, bits);
    struct progress so_far = {.sum = (uint32_t)_mm256_cvtsi256_si32(carry)};
    for (int thread = 0; thread < 8; thread++) {
        so_far.bits |= threads[thread];
    }
    return accumulate_plain(entries + i, counts + i, n - i, so_far);
}
#endif

static struct progress accumulate(uint32_t *entries, const uint32_t *counts, size_t n)
{
#ifdef __x86_64__
    if (has_avx2()) {
        return accumulate_avx2(entries, counts, n);
    }
#endif
    return accumulate_plain(entries, counts, n, (struct progress){0});
}

static uint64_t count_at(const uint32_t *counts, const uint32_t *added, size_t bin)
{
    return (uint64_t)counts[bin] + (added ? added[bin] : 0);
}

bool prefix_sums_narrow(uint32_t *entries, const struct search_params *params,
                        const uint32_t *counts, const uint32_t *added, uint32_t *most)
{
    const size_t first = params->first_bin, end = params->last_bin + 1;
    uint32_t bits = 0;
    memset(entries, 0, first * sizeof(*entries));
    for (size_t i = first; added && i < end; i++) {
        bits |= counts[i] | added[i];
        entries[i] = counts[i] + added[i];
    }
    const struct progress all =
        accumulate(entries + first, (added ? entries : counts) + first, end - first);
    for (size_t i = end; i < search_cells(params->n_bins); i++) {
        entries[i] = all.sum;
    }
    *most = bits | all.bits;
    if ((uint64_t)*most * (end - first) <= UINT32_MAX) {
        return true;
    }
    uint64_t total = 0;
    for (size_t i = first; i < end; i++) {
        total += count_at(counts, added, i);
    }
    return total == all.sum;
}

void prefix_sums_wide(uint64_t *entries, const struct search_params *params, const uint32_t *counts,
                      const uint32_t *added)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < search_cells(params->n_bins); i++) {
        entries[i] = sum;
        sum += i >= params->first_bin && i <= params->last_bin ? count_at(counts, added, i) : 0;
    }
}
