/* subscriptions.h - what the subscribers have asked for, from the notices that an XPUB socket
 * gives. Pure logic, and not thread-safe. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "kernels/pixels.h"
#include "proto/fields.h"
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

enum {
    TOPIC_NAME_BYTES = 48,
    MAX_NAMED_TOPICS = MAX_REGION_TOPICS + MAX_SPECTRA + 4, /* With `points` and the three maps. */
};

/* A topic that is made only for those who give its exact name. */
struct named_topic {
    char name[TOPIC_NAME_BYTES];
    enum result_kind kind;
    struct region region; /* Of a `hist`, `sum` or `spectrum`. */
    uint64_t sequence;
};

/* Starts zeroed but for the first three members. */
struct subscriptions {
    uint32_t rows, columns;
    struct pixel_range shard;

    uint32_t prefixes[N_TOPICS]; /* Bit n: somebody subscribes to the topic's first n bytes. */
    /* Set when `calibration` gets a new subscriber; the publisher clears it. */
    bool calibration_due;
    struct named_topic named[MAX_NAMED_TOPICS];
    uint32_t n_named;
};

/* A notice is one byte, 1 to subscribe or 0 to cancel, and then the prefix. The socket must report
 * every subscription, but only the last cancellation of each prefix. Returns 0, or -EINVAL if the
 * subscription is refused. */
int subscriptions_update(struct subscriptions *subscriptions, bool on_bulk, const uint8_t *notice,
                         size_t bytes, struct error *error);

/* Reads the name of any topic of publish.bind, and uses only the first three members. Returns NULL,
 * or what is wrong with the name. */
const char *subscriptions_parse(const struct subscriptions *subscriptions, const char *name,
                                struct named_topic *topic);

bool subscriptions_wanted(const struct subscriptions *subscriptions, enum topic topic);
struct named_topic *subscriptions_find(struct subscriptions *subscriptions,
                                       const char *name); /* Or NULL. */
