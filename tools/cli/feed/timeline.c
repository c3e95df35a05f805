#include "tools/cli/feed/timeline.h"

#include <string.h>

#include "support/numbers.h"
#include "tools/cli/feed/group.h"

#define TICKS_PER_S (INT64_C(1000000000) / TPX3_TICK_NS)
#define WRAP_TICKS (INT64_C(1) << TPX3_CLOCK_BITS)
#define RESTART_BEHIND_TICKS (TICKS_PER_S / 2)
#define RESTART_AHEAD_TICKS (TICKS_PER_S * 3600)

/* The nearest number to 0 that equals the difference on a hit's clock. */
static int32_t wrapped(uint32_t difference)
{
    return (int32_t)(difference << (32 - TPX3_CLOCK_BITS)) >> (32 - TPX3_CLOCK_BITS);
}

static uint64_t full_ticks(const struct tpx3_stamp *stamp)
{
    return stamp->kind == TPX3_GLOBAL_TIME ? (uint64_t)stamp->high_ticks << 32 | stamp->ticks
                                           : stamp->ticks % WRAP_TICKS;
}

/* The window's start by the detector's clock. */
static uint64_t window_start(const struct timeline *timeline)
{
    return timeline->slices->start_ticks + timeline->skew_ticks;
}

static int64_t hold_ticks(const struct slices *slices)
{
    return (int64_t)(slices->n_slices - 1) * slices->slice_ticks;
}

/* The first global time tells how often the clock had wrapped before the stream began. */
static void learn_global_time(struct timeline *timeline, const struct tpx3_stamp *stamp)
{
    int64_t ahead = wrapped(stamp->ticks - (uint32_t)window_start(timeline));
    ahead += ahead < -RESTART_BEHIND_TICKS ? WRAP_TICKS : 0;
    timeline->skew_ticks = full_ticks(stamp) - ahead - timeline->slices->start_ticks;
    timeline->knows_global_time = true;
}

static int64_t ticks_into_window(const struct timeline *timeline, const struct tpx3_stamp *stamp)
{
    const uint64_t difference = full_ticks(stamp) - window_start(timeline);
    return stamp->kind == TPX3_GLOBAL_TIME ? (int64_t)difference : wrapped((uint32_t)difference);
}

/* How many more of the next stamps lie from `least` to `most` ticks after this one than do not.
 * Each is unwrapped by the one before. That fails at a global time, which may end a long silence.
 */
static int count_votes(const struct tpx3_stamp *stamp, const struct tpx3_stamp *end, int64_t least,
                       int64_t most)
{
    int votes = 0;
    int64_t ticks = 0;
    for (const struct tpx3_stamp *next = stamp + 1;
         next < end && next - stamp <= TIMELINE_LOOKAHEAD && next->kind != TPX3_GLOBAL_TIME;
         next++) {
        ticks += wrapped(next->ticks - next[-1].ticks);
        votes += ticks >= least && ticks <= most ? 1 : -1;
    }
    return votes;
}

/* Puts the stamp in the newest slice of an empty window. */
static void restart(struct timeline *timeline, const struct tpx3_stamp *stamp)
{
    struct slices *slices = timeline->slices;
    slices_restart(slices);
    timeline->skew_ticks = full_ticks(stamp) - hold_ticks(slices) - slices->start_ticks;
    timeline->knows_global_time = stamp->kind == TPX3_GLOBAL_TIME;
    timeline->tally.n_restarts++;
}

/* Moves the window to a stamp that is outside it, if the stream has really gone there. */
static void follow(struct timeline *timeline, const struct tpx3_stamp *stamp,
                   const struct tpx3_stamp *end)
{
    struct slices *slices = timeline->slices;
    const int64_t ticks = ticks_into_window(timeline, stamp), hold = hold_ticks(slices);
    if (ticks < -RESTART_BEHIND_TICKS) {
        if (count_votes(stamp, end, -hold, -ticks - 1) >= 0) {
            restart(timeline, stamp);
        }
        return;
    }
    const int64_t fine = ticks * TPX3_FINE_PER_TICK + stamp->fine;
    const int64_t slice = fine / ((int64_t)slices->slice_ticks * TPX3_FINE_PER_TICK);
    /* It is wrong if most that follow go on where the stream was, and would be left behind. */
    if (slice < slices->n_slices ||
        count_votes(stamp, end, -ticks - RESTART_BEHIND_TICKS, -hold - 1) > 0) {
        return;
    }
    if (ticks > RESTART_AHEAD_TICKS) {
        restart(timeline, stamp);
    } else {
        slices_advance(slices, slice - slices->n_slices + 1);
    }
}

/* Returns false if the stamp is outside the window. */
static bool hold(struct timeline *timeline, const struct tpx3_stamp *stamp, bool wants_tot)
{
    struct slices *slices = timeline->slices;
    const int64_t slice_fine = (int64_t)slices->slice_ticks * TPX3_FINE_PER_TICK;
    for (;; slices_advance(slices, 1)) { /* Without room, the oldest slice leaves early. */
        const int64_t fine = ticks_into_window(timeline, stamp) * TPX3_FINE_PER_TICK + stamp->fine;
        if (fine < 0 || fine >= slices->n_slices * slice_fine) {
            return false;
        }
        struct hit_list *list =
            &(stamp->kind == TPX3_HIT ? slices->hits : slices->edges)[fine / slice_fine];
        if (list->next != list->end || slices_extend(slices, list)) {
            *list->next++ = (struct slice_hit){
                stamp->pixel, wants_tot ? stamp->tot : (uint32_t)(fine % slice_fine)};
            return true;
        }
    }
}

/* Any stamp. */
static void place(struct timeline *timeline, const struct tpx3_stamp *stamp,
                  const struct tpx3_stamp *end)
{
    const bool wants_tot = timeline->slices->measure == MEASURE_TOT;
    if (stamp->kind == TPX3_GLOBAL_TIME && !timeline->knows_global_time) {
        learn_global_time(timeline, stamp);
    }
    follow(timeline, stamp, end);
    if (stamp->kind == TPX3_HIT && !hold(timeline, stamp, wants_tot)) {
        slices_add_stray(timeline->slices, (struct slice_hit){stamp->pixel, stamp->tot});
        timeline->tally.n_stray_hits++;
    } else if (stamp->kind == TPX3_EDGE && !wants_tot && !hold(timeline, stamp, false)) {
        timeline->tally.n_stray_edges++;
    }
}

/* Returns how many it has placed, which is fewer than `count` if the window has moved. */
static size_t place_group(struct timeline *timeline, const struct tpx3_stamp *stamps, size_t count,
                          const struct tpx3_stamp *end)
{
    struct slices *slices = timeline->slices;
    const uint64_t start = window_start(timeline), start_ticks = slices->start_ticks;
    struct group group;
    group_locate(&group, stamps, count, slices, (uint32_t)start);
    for (size_t i = 0; (i = group_place(&group, i, slices)) < count;) {
        place(timeline, &stamps[i++], end);
        if (window_start(timeline) != start || slices->start_ticks != start_ticks) {
            return i;
        }
    }
    return count;
}

/* Places the first `count` of the stamps. */
static void place_all(struct timeline *timeline, const struct tpx3_stamp *stamps, size_t count,
                      size_t n_stamps)
{
    if (count && !timeline->has_started) {
        slices_start(timeline->slices, full_ticks(stamps));
        timeline->has_started = true;
    }
    for (size_t done = 0; done < count;) {
        done += place_group(timeline, stamps + done, MIN(count - done, GROUP_STAMPS),
                            stamps + n_stamps);
    }
}

/* Places all that have their followers, and lets the others wait. */
static void place_most(struct timeline *timeline, const struct tpx3_stamp *stamps, size_t n_stamps)
{
    timeline->n_waiting = MIN(n_stamps, TIMELINE_LOOKAHEAD);
    const size_t count = n_stamps - timeline->n_waiting;
    place_all(timeline, stamps, count, n_stamps);
    memmove(timeline->waiting, stamps + count, timeline->n_waiting * sizeof(*stamps));
}

void timeline_add(struct timeline *timeline, const struct tpx3_stamp *stamps, size_t n_stamps)
{
    const size_t n_first = MIN(n_stamps, TIMELINE_LOOKAHEAD);
    memcpy(timeline->waiting + timeline->n_waiting, stamps, n_first * sizeof(*stamps));
    place_most(timeline, timeline->waiting, timeline->n_waiting + n_first);
    if (n_stamps > n_first) { /* Those that wait now are the first of `stamps`. */
        place_most(timeline, stamps, n_stamps);
    }
    slices_post(timeline->slices);
}

static void place_waiting(struct timeline *timeline)
{
    place_all(timeline, timeline->waiting, timeline->n_waiting, timeline->n_waiting);
    timeline->n_waiting = 0;
}

void timeline_pause(struct timeline *timeline)
{
    place_waiting(timeline);
    slices_pause(timeline->slices);
}

void timeline_finish(struct timeline *timeline)
{
    place_waiting(timeline);
    slices_finish(timeline->slices);
}
