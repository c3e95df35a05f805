/* messages.h - from topics to a job, and from the job's results to the topics' messages. */
#pragma once
#include "daemon/compute/live_settings.h"
#include "daemon/publish/publisher.h"

/* What a job needs room for. */
struct job_regions {
    struct region regions[MAX_REGION_TOPICS], spectra[MAX_SPECTRA];
};

/* The set of products that the topics need. */
unsigned messages_products(const struct wanted_topics *wanted);

/* Asks the job for all that the topics need. The job then points into `room`. */
void messages_order(struct job *job, struct job_regions *room, const struct wanted_topics *wanted);

/* Takes the `hist`, `sum` and `spectrum` topics out of both. */
void messages_leave_out_regions(struct job *job, struct wanted_topics *wanted);

/* All that a job's messages are made of. */
struct message_source {
    const struct result_fields *frame; /* The keys of every message. */
    uint64_t last_message_ns;
    const struct live_settings *live;
    const struct wanted_topics *wanted;
    const struct results *results;
};

/* Sends each wanted topic of publish.bind. `sequence` is for `peaks`. Returns the latency that the
 * first message to have one went out with, or 0. */
uint64_t messages_publish(struct publisher *publisher, const struct message_source *source,
                          uint64_t sequence);

/* The first of the named topics, as the reply to `get`. Its data is NULL if memory is short. */
struct encoded messages_reply(const struct message_source *source);
