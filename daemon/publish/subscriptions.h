/* subscriptions.h - what the subscribers have asked for, from the notices that an XPUB socket
 * gives. Pure logic, and not thread-safe. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "kernels/pixels.h"
#include "proto/limits.h"
#include "support/error.h"

enum topic {
    TOPIC_PEAKS,
    TOPIC_STATUS,
    TOPIC_CALIBRATION,
    TOPIC_EXPOSURE,
    TOPIC_CUBE,
    N_TOPICS,
};

extern const char *const TOPIC_NAMES[N_TOPICS];

/* A `hist` or `sum` topic. */
struct region_topic {
    char name[48];
    struct region region;
    bool one_pixel; /* A `hist`. */
    uint64_t sequence;
};

/* Starts zeroed but for the first three members. */
struct subscriptions {
    uint32_t rows, columns;
    struct pixel_range shard;

    uint32_t prefixes[N_TOPICS]; /* Bit n: somebody subscribes to the topic's first n bytes. */
    /* Set when `calibration` gets a new subscriber; the publisher clears it. */
    bool calibration_due;
    struct region_topic regions[MAX_REGION_TOPICS];
    uint32_t n_regions;
};

/* A notice is one byte, 1 to subscribe or 0 to cancel, and then the prefix. The socket must report
 * every subscription, but only the last cancellation of each prefix. Returns 0, or -EINVAL if the
 * subscription is refused. */
int subscriptions_update(struct subscriptions *subscriptions, bool on_bulk, const uint8_t *notice,
                         size_t bytes, struct error *error);

bool subscriptions_wanted(const struct subscriptions *subscriptions, enum topic topic);
struct region_topic *subscriptions_find(struct subscriptions *subscriptions,
                                        const char *name); /* Or NULL. */
