#include "daemon/publish/publisher.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "proto/counters.h"
#include "support/log.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    USUAL_QUEUE_MIB = 128, /* What one subscriber's queue holds on publish.bind, as a rule. */
    MAX_QUEUE_MIB = 4096,  /* What it may hold on either socket, however large the results. */
    ENVELOPE_BYTES = 1024, /* A message's keys, and what ZeroMQ adds to it. */
    NOTICE_BYTES = 64 << 10,
    NOTICES_AT_ONCE = 256, /* So that a flood of subscriptions can't hold up a frame. */
    LINGER_MS = 300,
};

struct publisher {
    pthread_mutex_t mutex; /* Guards the sockets and the topics. */
    struct net_socket *socket, *bulk_socket;
    struct subscriptions subscriptions;
    size_t queue; /* In messages, on publish.bind. */
    _Atomic uint64_t n_refused;
    struct log_limit refused_limit, crowded_limit;
};

static int open_socket(struct net_socket **socket, const struct publisher_config *config,
                       const char *setting, const char *endpoint, size_t queue, struct error *error)
{
    const int err = net_socket_create(socket, ZMQ_XPUB, config->security, config->cores, error);
    if (err) {
        return err;
    }
    void *handle = net_socket_handle(*socket);
    const int n_messages = (int)queue;
    const int64_t notice_bytes = NOTICE_BYTES;
    const int on = 1;
    if (zmq_setsockopt(handle, ZMQ_SNDHWM, &n_messages, sizeof(n_messages)) ||
        zmq_setsockopt(handle, ZMQ_MAXMSGSIZE, &notice_bytes, sizeof(notice_bytes)) ||
        zmq_setsockopt(handle, ZMQ_XPUB_VERBOSE, &on, sizeof(on))) {
        return error_set(error, errno, "%s: %s", setting, zmq_strerror(errno));
    }
    return net_socket_bind(*socket, setting, endpoint, error);
}

/* ZeroMQ limits a queue by messages, not bytes. Allow as many of the largest message as the budget
 * holds, but at least two frames of every topic. The sender learns of a reader's progress only
 * every half queue, so only half of the queue is sure to be free. */
static size_t queue_length(size_t budget_mib, size_t largest_bytes, size_t n_topics)
{
    return MAX(budget_mib * MIB / (largest_bytes + ENVELOPE_BYTES), 4 * n_topics);
}

/* The limit in bytes comes before the room for every topic, which only small detectors have. */
static size_t results_queue_length(const struct publisher_config *config)
{
    const size_t usual =
        queue_length(USUAL_QUEUE_MIB, config->usual_bytes, MAX_NAMED_TOPICS + N_TOPICS);
    const size_t most = queue_length(MAX_QUEUE_MIB, config->largest_bytes, 2);
    return config->queue ? config->queue : MIN(usual, most);
}

int publisher_create(struct publisher **out, const struct publisher_config *config,
                     struct error *error)
{
    struct publisher *publisher = calloc(1, sizeof(*publisher));
    if (!publisher) {
        return error_set(error, ENOMEM, "no memory for the publisher");
    }
    pthread_mutex_init(&publisher->mutex, NULL);
    publisher->subscriptions.rows = config->rows;
    publisher->subscriptions.columns = config->columns;
    publisher->subscriptions.shard = config->shard;
    publisher->queue = results_queue_length(config);

    int err = open_socket(&publisher->socket, config, "publish.bind", config->bind,
                          publisher->queue, error);
    if (!err && config->bulk_bind) {
        err = open_socket(&publisher->bulk_socket, config, "publish.bulk_bind", config->bulk_bind,
                          queue_length(MAX_QUEUE_MIB, MAX(config->largest_bulk_bytes, MIB), 2),
                          error);
    }
    if (err) {
        publisher_destroy(publisher);
        return err;
    }
    *out = publisher;
    return 0;
}

void publisher_destroy(struct publisher *publisher)
{
    if (publisher) {
        net_socket_destroy(publisher->socket, LINGER_MS);
        net_socket_destroy(publisher->bulk_socket, LINGER_MS);
        free(publisher);
    }
}

static void read_notices(struct publisher *publisher, struct net_socket *socket)
{
    zmq_msg_t notice;
    zmq_msg_init(&notice);
    for (int i = 0; socket && i < NOTICES_AT_ONCE &&
                    zmq_msg_recv(&notice, net_socket_handle(socket), ZMQ_DONTWAIT) >= 0;
         i++) {
        struct error error;
        if (subscriptions_update(&publisher->subscriptions, socket == publisher->bulk_socket,
                                 zmq_msg_data(&notice), zmq_msg_size(&notice), &error)) {
            publisher->n_refused++;
            log_limited(&publisher->refused_limit, COUNTERS[TOPICS_REFUSED].name, "%s", error.text);
        }
    }
    zmq_msg_close(&notice);
}

/* A frame's messages come faster than they can leave, and the socket does not tell who takes
 * which. */
static void warn_if_crowded(struct publisher *publisher)
{
    const struct subscriptions *subscriptions = &publisher->subscriptions;
    const size_t n_topics = subscriptions->n_named +
                            subscriptions_wanted(subscriptions, TOPIC_PEAKS) +
                            subscriptions_wanted(subscriptions, TOPIC_STATUS);
    if (n_topics > publisher->queue / 2) {
        log_limited(&publisher->crowded_limit, "publish.queue",
                    "a queue holds %zu messages, so a subscriber to more than %zu topics may lose "
                    "some of each frame's; raise it to 4 for each topic",
                    publisher->queue, publisher->queue / 2);
    }
}

static void lock_and_listen(struct publisher *publisher)
{
    pthread_mutex_lock(&publisher->mutex);
    const uint32_t n_named = publisher->subscriptions.n_named;
    read_notices(publisher, publisher->socket);
    if (publisher->subscriptions.n_named > n_named) {
        warn_if_crowded(publisher);
    }
    read_notices(publisher, publisher->bulk_socket);
}

void publisher_wanted(struct publisher *publisher, struct wanted_topics *wanted)
{
    const struct subscriptions *subscriptions = &publisher->subscriptions;
    lock_and_listen(publisher);
    wanted->exposure = subscriptions_wanted(subscriptions, TOPIC_EXPOSURE);
    wanted->cube = subscriptions_wanted(subscriptions, TOPIC_CUBE);
    wanted->peaks = subscriptions_wanted(subscriptions, TOPIC_PEAKS);
    wanted->n_named = subscriptions->n_named;
    memcpy(wanted->named, subscriptions->named,
           subscriptions->n_named * sizeof(struct named_topic));
    pthread_mutex_unlock(&publisher->mutex);
}

json_t *publisher_topics(struct publisher *publisher)
{
    const struct subscriptions *subscriptions = &publisher->subscriptions;
    json_t *names = json_array();
    lock_and_listen(publisher);
    for (enum topic topic = 0; topic < N_TOPICS; topic++) {
        if (subscriptions_wanted(subscriptions, topic)) {
            json_array_append_new(names, json_string(TOPIC_NAMES[topic]));
        }
    }
    for (uint32_t i = 0; i < subscriptions->n_named; i++) {
        json_array_append_new(names, json_string(subscriptions->named[i].name));
    }
    pthread_mutex_unlock(&publisher->mutex);
    return names;
}

bool publisher_calibration_due(struct publisher *publisher, bool changed)
{
    struct subscriptions *subscriptions = &publisher->subscriptions;
    lock_and_listen(publisher);
    const bool due = subscriptions_wanted(subscriptions, TOPIC_CALIBRATION) &&
                     (changed || subscriptions->calibration_due);
    subscriptions->calibration_due = false;
    pthread_mutex_unlock(&publisher->mutex);
    return due;
}

uint64_t publisher_n_refused(const struct publisher *publisher)
{
    return publisher->n_refused;
}

void publisher_free(void *data, void *hint)
{
    (void)hint;
    free(data);
}

static void send_on(struct publisher *publisher, struct net_socket *socket, struct encoded encoded)
{
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, encoded.data, encoded.bytes, publisher_free, NULL)) {
        free(encoded.data);
        return;
    }
    pthread_mutex_lock(&publisher->mutex);
    zmq_msg_send(&message, net_socket_handle(socket), ZMQ_DONTWAIT);
    pthread_mutex_unlock(&publisher->mutex);
    zmq_msg_close(&message);
}

void publisher_send(struct publisher *publisher, enum topic topic, struct result *result)
{
    struct encoded message;
    if (encode_result(&message, TOPIC_NAMES[topic], result) == 0) {
        send_on(publisher, publisher->socket, message);
    }
}

bool publisher_take_sequence(struct publisher *publisher, const char *name, uint64_t *sequence)
{
    pthread_mutex_lock(&publisher->mutex);
    struct named_topic *topic = subscriptions_find(&publisher->subscriptions, name);
    if (topic) {
        *sequence = topic->sequence++;
    }
    pthread_mutex_unlock(&publisher->mutex);
    return topic != NULL;
}

void publisher_send_encoded(struct publisher *publisher, struct encoded message)
{
    send_on(publisher, publisher->socket, message);
}

int publisher_parse_topic(const struct publisher *publisher, const char *name,
                          struct named_topic *topic, struct error *error)
{
    const char *fault = subscriptions_parse(&publisher->subscriptions, name, topic);
    return fault ? error_set(error, EINVAL, "the topic \"%.64s\": %s", name, fault) : 0;
}

void publisher_send_bulk(struct publisher *publisher, struct encoded message)
{
    send_on(publisher, publisher->bulk_socket, message);
}
