/* tally.cuh - adds a warp's events to their pixels' totals and tallies.
 *
 * An atomic for each event is best if all go to different pixels. But most layouts bring a pixel's
 * events together, and those atomics would queue at one address. So the warp adds up in registers
 * for as long as it finds many events of one pixel, and takes the rest one by one. */
#pragma once
#include "kernels/cuda/device.cuh"

constexpr uint32_t GROUP = 8; /* Events that a thread takes at once. */

/* A thread's events. The sets have a bit for each. */
struct event_group {
    uint32_t pixel[GROUP], bin[GROUP];
    uint32_t binned, valid;
};

namespace tally_detail
{

constexpr uint32_t MANY_EVENTS = 16;
static_assert(uint64_t{WARP} * GROUP * PHASOR_UNIT <= INT32_MAX, "a warp adds up in 32 bits");

__device__ inline void add(const additions &to, void *tally, int64_t amount)
{
    atomicAdd(static_cast<count64 *>(tally), static_cast<count64>(to.sign) * amount);
}

/* Thread w collects the sums of window w. An event's count and bin share a word until the warp adds
 * them up. */
template <bool WITH_MOMENTS>
__device__ void add_windows(const additions &to, const event_group &events,
                            const float (&centres)[GROUP], uint32_t pixel, uint32_t valid)
{
    constexpr uint32_t ONE = 1 << 24;
    static_assert(GROUP * MAX_BINS <= ONE && MAX_WINDOWS <= WARP);
    const uint32_t thread = threadIdx.x % WARP;
    float centre[GROUP];
    uint32_t counted[GROUP], low[GROUP], high[GROUP], own[N_MOMENTS] = {};
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        centre[i] = valid >> i & 1 ? centres[i] : NAN;
        counted[i] = ONE + events.bin[i];
        low[i] = moment_weight(MOMENT_SQUARES_LOW, events.bin[i]);
        high[i] = moment_weight(MOMENT_SQUARES_HIGH, events.bin[i]);
    }
#pragma unroll 1
    for (uint32_t window = 0; window < to.tallies.params.n_windows; window++) {
        const map_window range = to.tallies.params.windows[window];
        uint32_t both = 0, lows = 0, highs = 0;
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            if (map_window_holds(range, centre[i])) {
                both += counted[i];
                lows += low[i];
                highs += high[i];
            }
        }
        const uint32_t sums[N_MOMENTS] = {both / ONE, both % ONE, lows, highs};
#pragma unroll
        for (uint32_t moment = 0; moment < (WITH_MOMENTS ? N_MOMENTS : 1); moment++) {
            const uint32_t sum = warp_sum(sums[moment]);
            own[moment] = thread == window ? sum : own[moment];
        }
    }
#pragma unroll
    for (uint32_t moment = 0; moment < (WITH_MOMENTS ? N_MOMENTS : 1); moment++) {
        if (own[moment]) {
            add(to, tally_of_window(&to.tallies, moment, thread, pixel), own[moment]);
        }
    }
}

/* `set` is this thread's part of the warp's n_events of one pixel. */
__device__ inline void add_together(const additions &to, const event_group &events,
                                    const float (&centres)[GROUP], uint32_t pixel, uint32_t set,
                                    uint32_t n_events)
{
    const uint32_t thread = threadIdx.x % WARP, valid = set & events.valid;
    const uint32_t n_valid = warp_sum(static_cast<uint32_t>(__popc(valid)));
    if (to.to_totals && thread < 2) {
        add(to, &to.store.total(pixel, thread), thread ? n_events - n_valid : n_valid);
    }
    if (to.stale && thread == 0) {
        to.stale[pixel] = true;
    }
    if (to.maps & PRODUCT_PHASOR) {
        phasor_weight sum = {};
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            const phasor_weight weight =
                valid >> i & 1 ? to.tallies.weights[events.bin[i]] : phasor_weight{};
            sum = {sum.cosine + weight.cosine, sum.sine + weight.sine};
        }
        const uint32_t cosines = warp_sum(static_cast<uint32_t>(sum.cosine));
        const uint32_t sines = warp_sum(static_cast<uint32_t>(sum.sine));
        if (thread < 2) {
            add(to, tally_of_phasor(&to.tallies, thread, pixel),
                static_cast<int32_t>(thread ? sines : cosines));
        }
    }
    if (to.maps & PRODUCT_MEAN) {
        add_windows<true>(to, events, centres, pixel, valid);
    } else if (to.maps & PRODUCT_COUNTS) {
        add_windows<false>(to, events, centres, pixel, valid);
    }
}

__device__ inline void add_alone(const additions &to, uint32_t pixel, uint32_t bin, bool is_valid,
                                 float centre)
{
    if (to.to_totals) {
        add(to, &to.store.total(pixel, !is_valid), 1);
    }
    if (to.stale) {
        to.stale[pixel] = true;
    }
    if (is_valid && (to.maps & PRODUCT_PHASOR)) {
        const phasor_weight weight = to.tallies.weights[bin];
        add(to, tally_of_phasor(&to.tallies, false, pixel), weight.cosine);
        add(to, tally_of_phasor(&to.tallies, true, pixel), weight.sine);
    }
    const uint32_t n_moments = is_valid ? moments_for(to.maps) : 0;
#pragma unroll 1
    for (uint32_t window = 0; n_moments && window < to.tallies.params.n_windows; window++) {
        if (map_window_holds(to.tallies.params.windows[window], centre)) {
#pragma unroll
            for (uint32_t moment = 0; moment < N_MOMENTS; moment++) {
                if (moment < n_moments) {
                    add(to, tally_of_window(&to.tallies, moment, window, pixel),
                        moment_weight(moment, bin));
                }
            }
        }
    }
}

} // namespace tally_detail

/* The whole warp calls it. */
__device__ inline void tally_events(const additions &to, const event_group &events)
{
    using namespace tally_detail;
    float centres[GROUP] = {};
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        if ((to.maps & PRODUCTS_WINDOWED) && (events.valid >> i & 1)) {
            centres[i] = map_centre(&to.tallies, events.pixel[i], events.bin[i]);
        }
    }
    uint32_t left = events.binned;
    for (uint32_t holders; (holders = __ballot_sync(WHOLE_WARP, left != 0));) {
        uint32_t pixel = 0, set = 0;
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            pixel = left >> i & 1 ? events.pixel[i] : pixel;
        }
        /* A group's first and last pixels may have few events in it, so start from the middle. */
        pixel =
            __shfl_sync(WHOLE_WARP, pixel, holders >> WARP / 2 & 1 ? WARP / 2 : set_first(holders));
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            set |= (events.pixel[i] == pixel) << i;
        }
        set &= left;
        const uint32_t n_events = warp_sum(static_cast<uint32_t>(__popc(set)));
        if (n_events < MANY_EVENTS) {
            break;
        }
        add_together(to, events, centres, pixel, set, n_events);
        left &= ~set;
    }
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        if (left >> i & 1) {
            add_alone(to, events.pixel[i], events.bin[i], events.valid >> i & 1, centres[i]);
        }
    }
}
