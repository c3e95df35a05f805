#include "tools/cli/feed/group.h"

#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "support/numbers.h"
#include "tools/cli/feed/bulk.h"

enum {
    FEW_SLICES = 8, /* Up to here a pass for each is faster than placing hit by hit. */
};

BULK_LOOP void locate(struct group *restrict group, const struct tpx3_stamp *stamps,
                      const struct slices *slices, uint32_t start_ticks)
{
    const uint32_t tot_mask = slices->measure == MEASURE_TOT ? UINT32_MAX : 0;
    const uint32_t n_slices = slices->n_slices, window_ticks = n_slices * slices->slice_ticks;
    const uint32_t slice_fine = slices->slice_ticks * TPX3_FINE_PER_TICK;
    const float inverse = 1.0F / (float)slice_fine;
    uint32_t lowest = UINT32_MAX, highest = 0;
    for (size_t i = 0; i < group->n_stamps; i++) {
        const uint32_t ticks = (stamps[i].ticks - start_ticks) % (1U << TPX3_CLOCK_BITS);
        const uint32_t rest = stamps[i].rest;
        const uint32_t fine = ticks * TPX3_FINE_PER_TICK + ((int32_t)(rest << 8) >> 24);
        const uint32_t guess = (int32_t)((float)(int32_t)fine * inverse);
        const uint32_t time = fine - guess * slice_fine; /* Too large if the guess is wrong. */
        const uint32_t is_usual = (rest >> 24 == TPX3_HIT) & (ticks < window_ticks) &
                                  (guess < n_slices) & (time < slice_fine);
        const uint32_t slice = guess | (is_usual - 1);
        lowest = MIN(lowest, slice);
        highest = MAX(highest, slice);
        group->slices[i] = slice;
        group->hits[i].pixel = stamps[i].pixel;
        group->hits[i].value = (rest & UINT16_MAX & tot_mask) | (time & ~tot_mask);
    }
    group->lowest = lowest;
    group->highest = highest;
}

WITH_AVX2 static void locate_with_avx2(struct group *restrict group,
                                       const struct tpx3_stamp *stamps, const struct slices *slices,
                                       uint32_t start_ticks)
{
    locate(group, stamps, slices, start_ticks);
}

void group_locate(struct group *group, const struct tpx3_stamp *stamps, size_t n_stamps,
                  const struct slices *slices, uint32_t start_ticks)
{
    group->n_stamps = n_stamps;
    if (has_avx2()) {
        locate_with_avx2(group, stamps, slices, start_ticks);
    } else {
        locate(group, stamps, slices, start_ticks);
    }
}

#ifdef __x86_64__
/* Copies a full group's hits of one slice, four at a time, and returns their number. */
WITH_AVX2 static size_t pick(const struct group *group, uint32_t slice,
                             struct slice_hit picked[GROUP_STAMPS])
{
    /* For each choice among four hits, a byte for each of their halves: where it comes from. */
    static const uint64_t MOVES[16] = {
        0x0,       0x100,         0x302,         0x3020100,         0x504,     0x5040100,
        0x5040302, 0x50403020100, 0x706,         0x7060100,         0x7060302, 0x70603020100,
        0x7060504, 0x70605040100, 0x70605040302, 0x706050403020100,
    };
    const __m256i wanted = _mm256_set1_epi32((int)slice);
    size_t count = 0;
    for (size_t i = 0; i < GROUP_STAMPS; i += 8) {
        const __m256i own = _mm256_loadu_si256((const void *)&group->slices[i]);
        const unsigned choice = _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(own, wanted));
        __m256i fours[2];
        for (size_t k = 0; k < 2; k++) {
            fours[k] = _mm256_permutevar8x32_epi32(
                _mm256_loadu_si256((const void *)&group->hits[i + 4 * k]),
                _mm256_cvtepu8_epi32(_mm_loadu_si64(&MOVES[choice >> 4 * k & 15])));
        }
        _mm256_storeu_si256((void *)&picked[count], fours[0]);
        _mm256_storeu_si256((void *)&picked[count + __builtin_popcount(choice & 15)], fours[1]);
        count += __builtin_popcount(choice);
    }
    return count;
}

/* Places all or nothing. */
static bool place_by_slice(const struct group *group, struct slices *slices)
{
    if (!has_avx2() || group->n_stamps < GROUP_STAMPS || group->highest == UINT32_MAX ||
        group->highest - group->lowest >= FEW_SLICES ||
        slices->n_blocks - slices->n_blocks_held < FEW_SLICES) {
        return false;
    }
    for (uint32_t slice = group->lowest; slice <= group->highest; slice++) {
        struct hit_list *list = &slices->hits[slice];
        if (list->end - list->next >= GROUP_STAMPS) {
            list->next += pick(group, slice, list->next);
            continue;
        }
        struct slice_hit picked[GROUP_STAMPS];
        for (size_t done = 0, count = pick(group, slice, picked); done < count;) {
            if (list->next == list->end) {
                slices_extend(slices, list);
            }
            const size_t n = MIN(count - done, (size_t)(list->end - list->next));
            list->next = mempcpy(list->next, picked + done, n * sizeof(*picked));
            done += n;
        }
    }
    return true;
}
#endif

size_t group_place(const struct group *group, size_t first, struct slices *slices)
{
#ifdef __x86_64__
    if (!first && place_by_slice(group, slices)) {
        return group->n_stamps;
    }
#endif
    size_t i = first;
    for (; i < group->n_stamps && group->slices[i] != UINT32_MAX; i++) {
        struct hit_list *list = &slices->hits[group->slices[i]];
        if (list->next == list->end) {
            break;
        }
        *list->next++ = group->hits[i];
    }
    return i;
}
