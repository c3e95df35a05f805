/* publisher.h - the sockets that results leave by, and who is listening on them.
 * Any thread may call. Nothing here waits for a subscriber: one that falls behind loses messages
 * from its own queue, which holds buffers of ZeroMQ's and none of the pipeline's. */
#pragma once
#include <jansson.h>
#include <pixhist/results.h>
#include <zmq.h>

#include "daemon/assembly/assembly.h"
#include "daemon/config/settings.h"
#include "daemon/publish/subscriptions.h"

/* What to make of the next frame, beyond its peaks. */
struct wanted_topics {
    bool exposure, cube;
    uint32_t n_regions;
    struct region_topic regions[BACKEND_MAX_REGIONS];
};

struct publisher;

/* Refused subscriptions are counted in the intake. */
int publisher_create(struct publisher **out, const struct settings *settings,
                     const struct backend_config *config, struct assembly *assembly,
                     struct error *error);
void publisher_destroy(struct publisher *publisher); /* Lingers briefly. Accepts NULL. */

/* These three first read the subscriptions that have arrived. */
void publisher_wanted(struct publisher *publisher, struct wanted_topics *wanted);
json_t *publisher_topics(struct publisher *publisher);
/* Is a `calibration` message due, for a new subscriber or, with `changed`, for any? */
bool publisher_calibration_due(struct publisher *publisher, bool changed);

/* Takes the next sequence number of a watch. False if nobody subscribes to it any longer. */
bool publisher_next_sequence(struct publisher *publisher, const char *name, uint64_t *sequence);

/* Writes a message's content. It is called twice: to measure, and then to store. */
typedef void message_writer(struct pixhist_writer *writer, void *context);

/* Initialises the message, with the topic first unless that is NULL. Returns 0 or -ENOMEM. */
int publisher_compose(zmq_msg_t *message, const char *topic, message_writer *write, void *context);

void publisher_send(struct publisher *publisher, bool bulk, zmq_msg_t *message);

/* Composes, and sends on publish.bind. */
void publisher_publish(struct publisher *publisher, const char *topic, message_writer *write,
                       void *context);
