#include "daemon/assembly/streaks.h"

#include <stdlib.h>

#include "support/clock.h"

enum {
    RESTART_AFTER_MS = 500,
};

struct streak {
    uint64_t serial; /* It is running if this is the current one. */
    uint64_t run, newest;
    uint64_t since_ns;
};

struct streaks {
    struct pixel_range shard;
    uint32_t n_slots;
    uint64_t serial;
    struct streak of_pixel[];
};

struct streaks *streaks_create(const struct assembly_config *config)
{
    struct streaks *streaks =
        calloc(1, sizeof(*streaks) + config->shard.count * sizeof(struct streak));
    if (streaks) {
        streaks->shard = config->shard;
        streaks->n_slots = config->n_slots;
        streaks->serial = 1;
    }
    return streaks;
}

void streaks_destroy(struct streaks *streaks)
{
    free(streaks);
}

void streaks_end(struct streaks *streaks)
{
    streaks->serial++;
}

bool streaks_show_restart(struct streaks *streaks, const struct pixhist_header *header,
                          uint64_t now_ns)
{
    const struct pixel_range own =
        pixel_overlap(streaks->shard, header->first_pixel, header->pixel_count);
    struct streak *streak = &streaks->of_pixel[own.first];
    const bool fell_back =
        header->frame < streak->newest && streak->newest - header->frame > streaks->n_slots;
    if (streak->serial != streaks->serial || streak->run != header->run || fell_back) {
        *streak = (struct streak){streaks->serial, header->run, header->frame, now_ns};
        return false;
    }
    if (header->frame <= streak->newest) {
        return false;
    }
    if (now_ns - streak->since_ns < RESTART_AFTER_MS * NS_PER_MS) {
        streak->newest = header->frame;
        return false;
    }
    return true; /* And again, should the message have to wait for room. */
}
