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
    atomicAdd(static_cast<count64 *>(tally), static_cast<count64>(to.sign * amount));
}

/* Of the whole warp's events in a set. */
template <typename Weight>
__device__ uint32_t sum_over(uint32_t set, Weight weight)
{
    uint32_t sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < GROUP; i++) {
        sum += set >> i & 1 ? weight(i) : 0;
    }
    return warp_sum(sum);
}

__device__ inline void add_windows(const additions &to, const event_group &events,
                                   const float (&centres)[GROUP], uint32_t pixel, uint32_t valid)
{
    const uint32_t thread = threadIdx.x % WARP;
#pragma unroll 1
    for (uint32_t window = 0; window < to.tallies.params.n_windows; window++) {
        uint32_t inside = 0;
#pragma unroll
        for (uint32_t i = 0; i < GROUP; i++) {
            inside |= map_window_holds(to.tallies.params.windows[window], centres[i]) << i;
        }
        inside &= valid;
        uint32_t own = warp_sum(static_cast<uint32_t>(__popc(inside)));
        if (own && (to.maps & PRODUCT_MEAN)) {
#pragma unroll
            for (uint32_t moment = MOMENT_BINS; moment < N_MOMENTS; moment++) {
                const uint32_t sum = sum_over(
                    inside, [&](uint32_t i) { return moment_weight(moment, events.bin[i]); });
                own = thread == moment ? sum : own;
            }
        }
        if (own && thread < moments_for(to.maps)) {
            add(to, tally_of_window(&to.tallies, thread, window, pixel), own);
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
    if (to.maps & PRODUCTS_WINDOWED) {
        add_windows(to, events, centres, pixel, valid);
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
