/* gatherer.h - holds a frame's messages until every topic that is being recorded has come. The
 * daemon sends them together, so a frame that lacks one when the next begins is lost as a whole. */
#pragma once
#include <zmq.h>

#include "tools/cli/nexus/recording.h"

struct gatherer {
    enum track track;
    const char *const *topics;
    size_t n_topics;
    uint32_t held; /* A bit for each topic. */
    zmq_msg_t messages[RECORDING_MAX_TOPICS];
    struct row rows[RECORDING_MAX_TOPICS];
};

/* The topics are borrowed. */
void gatherer_init(struct gatherer *gatherer, enum track track, const char *const *topics,
                   size_t n_topics);
void gatherer_clear(struct gatherer *gatherer);

/* Takes over the message that `result` was decoded from. Returns 1 and fills in `set`, which holds
 * until the next call; 0 if more must come; or -EBADMSG. */
int gatherer_take(struct gatherer *gatherer, zmq_msg_t *message,
                  const struct pixhist_result *result, struct row_set *set, struct error *error);
