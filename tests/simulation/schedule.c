#include "tests/simulation/schedule.h"

#include "support/numbers.h"
#include "support/random.h"

const char *const FAULT_NAMES[N_FAULTS] = {
    "skew",         "slow lanes",
    "slow compute", "loss",
    "duplicates",   "reordering",
    "strays",       "runs",
    "jumps",        "small slots",
    "breakaway",    "lead",
    "fallback",     "death",
    "restarts",     "pauses",
    "mask",         "stop",
    "reused ids",   "wraps",
    "gaps",         "unequal modules",
    "stall",        "daemon pause",
    "outage",       "reconnect",
    "random ids",   "times",
};

void schedule_add(struct schedule *schedule, const struct post *post)
{
    uint32_t place = schedule->n_posts++;
    while (place > 0 && schedule->posts[place - 1].send_ns > post->send_ns) {
        schedule->posts[place] = schedule->posts[place - 1];
        place--;
    }
    schedule->posts[place] = *post;
}

uint32_t schedule_n_parts(const struct schedule *schedule, const struct pixhist_header *header)
{
    const uint64_t draw =
        schedule->has[FAULT_UNEQUAL]
            ? random_mix(schedule->seed, header->first_pixel / schedule->module_pixels)
            : random_mix(header->run, header->frame & schedule->config.counter_mask);
    return 1 + (uint32_t)(draw >> 32) % schedule->max_parts;
}

uint32_t schedule_per_pixel(const struct schedule *schedule, uint64_t frame, uint32_t part)
{
    const uint32_t count =
        (uint32_t)(((frame & schedule->config.counter_mask) / 2 + part) % (MAX_PER_PIXEL + 1));
    return schedule->config.period_ns || schedule->is_scan ? MAX(count, 1) : count;
}

void schedule_fill(const struct schedule *schedule, struct pixhist_header *header)
{
    const bool more = header->part + 1U < schedule_n_parts(schedule, header);
    header->flags = (header->flags & PIXHIST_LAST) | (more ? PIXHIST_MORE : 0);
    header->event_count =
        header->pixel_count * schedule_per_pixel(schedule, header->frame, header->part);
}
