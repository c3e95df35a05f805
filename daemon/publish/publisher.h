/* publisher.h - the sockets that results leave by, and who subscribes to what on them.
 * Any thread may call. Nothing here waits for a subscriber. One that falls behind loses messages
 * from its own queue, which holds only encoded copies and so keeps no frame in the ring. */
#pragma once
#include "daemon/publish/encode.h"
#include "daemon/publish/subscriptions.h"
#include "support/net/curve_keys.h"
#include "support/thread.h"

struct publisher_config {
    uint32_t rows, columns;
    struct pixel_range shard;
    const char *bind, *bulk_bind; /* The second may be NULL. */
    /* The size of the arrays in `peaks` or a `sum`, and in the largest message of each socket. */
    size_t usual_bytes, largest_bytes, largest_bulk_bytes;
    uint32_t queue; /* Messages for each subscriber on the first; 0 goes by those sizes. */
    struct core_list cores;
    const struct security *security;
};

/* What subscribers want of the next frame. */
struct wanted_topics {
    bool peaks, exposure, cube;
    uint32_t n_named;
    struct named_topic named[MAX_NAMED_TOPICS];
};

struct publisher;

int publisher_create(struct publisher **out, const struct publisher_config *config,
                     struct error *error);
void publisher_destroy(struct publisher *publisher); /* Lingers briefly. Accepts NULL. */

/* These three first read the subscriptions that have arrived. publisher_topics() returns a new JSON
 * list. publisher_calibration_due() says whether to send a `calibration` message: the topic has a
 * new subscriber, or it has any subscriber and `changed` is set. */
void publisher_wanted(struct publisher *publisher, struct wanted_topics *wanted);
struct json_t *publisher_topics(struct publisher *publisher);
bool publisher_calibration_due(struct publisher *publisher, bool changed);

/* Returns how many subscriptions have been refused so far. */
uint64_t publisher_n_refused(const struct publisher *publisher);

/* Encodes a result and sends it on publish.bind. */
void publisher_send(struct publisher *publisher, enum topic topic, struct result *result);

/* Counts one more message of a named topic, unless its last subscriber has left. */
bool publisher_take_sequence(struct publisher *publisher, const char *name, uint64_t *sequence);

/* Sends on publish.bind, and takes over the bytes. */
void publisher_send_encoded(struct publisher *publisher, struct encoded message);

/* Reads a topic's name. Returns 0, or -EINVAL with an error that gives the name. */
int publisher_parse_topic(const struct publisher *publisher, const char *name,
                          struct named_topic *topic, struct error *error);

/* Sends on publish.bulk_bind, and takes over the bytes. */
void publisher_send_bulk(struct publisher *publisher, struct encoded message);

/* Frees an encoded message's data. For ZeroMQ to call. */
void publisher_free(void *data, void *hint);
