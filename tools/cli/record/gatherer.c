#include "tools/cli/record/gatherer.h"

#include <errno.h>
#include <string.h>

void gatherer_init(struct gatherer *gatherer, enum track track, const char *const *topics,
                   size_t n_topics)
{
    *gatherer = (struct gatherer){.track = track, .topics = topics, .n_topics = n_topics};
    for (size_t i = 0; i < n_topics; i++) {
        zmq_msg_init(&gatherer->messages[i]);
    }
}

void gatherer_clear(struct gatherer *gatherer)
{
    for (size_t i = 0; i < gatherer->n_topics; i++) {
        zmq_msg_close(&gatherer->messages[i]);
    }
}

/* Run ids and frame numbers may come again, but not at the same time. */
static bool is_same_frame(const struct result_fields *a, const struct result_fields *b)
{
    return a->instance == b->instance && a->run == b->run && a->frame == b->frame &&
           a->received_ns == b->received_ns;
}

int gatherer_take(struct gatherer *gatherer, zmq_msg_t *message,
                  const struct pixhist_result *result, struct row_set *set, struct error *error)
{
    size_t index = 0;
    while (index < gatherer->n_topics && strcmp(gatherer->topics[index], result->topic) != 0) {
        index++;
    }
    if (index == gatherer->n_topics) {
        return error_set(error, EBADMSG, "its topic was not asked for");
    }
    struct row row;
    const int fault = row_read(&row, gatherer->topics[index], result->map, error);
    if (fault) {
        return fault;
    }
    if (gatherer->held &&
        !is_same_frame(&gatherer->rows[__builtin_ctz(gatherer->held)].fields, &row.fields)) {
        gatherer->held = 0;
    }
    /* ZeroMQ moves the bytes only of messages that are far too short to be a result. */
    zmq_msg_move(&gatherer->messages[index], message);
    gatherer->rows[index] = row;
    gatherer->held |= 1U << index;
    if (gatherer->held != (1U << gatherer->n_topics) - 1) {
        return 0;
    }
    gatherer->held = 0;
    *set = (struct row_set){
        .track = gatherer->track, .rows = gatherer->rows, .n_rows = gatherer->n_topics};
    return 1;
}
