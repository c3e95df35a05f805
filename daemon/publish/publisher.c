#include "daemon/publish/publisher.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/log.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    QUEUE_MIB = 128,       /* What one subscriber's queue may hold, on publish.bind. */
    BULK_QUEUE_MIB = 4096, /* The same on publish.bulk_bind. */
    ENVELOPE_BYTES = 1024, /* A message's keys, and what ZeroMQ adds to it. */
    NOTICE_BYTES = 64 << 10,
    NOTICES_AT_ONCE = 256,  /* So that a flood of them can't hold up a frame. */
    LARGE_MESSAGE_MIB = 32, /* From this size on, a message has a mapping to itself. */
    LINGER_MS = 300,
};

struct publisher {
    pthread_mutex_t mutex; /* Guards the sockets and the topics. */
    struct net_socket *socket, *bulk_socket;
    struct subscriptions subscriptions;
    struct assembly *assembly;
    struct log_limit refused_limit;
};

static int open_socket(struct net_socket **socket, const struct settings *settings,
                       const char *setting, const char *endpoint, size_t queue, struct error *error)
{
    const int err = net_socket_create(socket, ZMQ_XPUB, &settings->publish.security,
                                      settings->publish.cores, error);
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

/* ZeroMQ bounds a queue in messages: as many of the largest as the budget holds, but always two
 * frames of every topic. The sender learns of a reader's progress only every half queue, so only
 * half is sure to be free. */
static size_t queue_length(size_t budget_mib, size_t largest_bytes, size_t n_topics)
{
    return MAX(budget_mib * MIB / (largest_bytes + ENVELOPE_BYTES), 4 * n_topics);
}

int publisher_create(struct publisher **out, const struct settings *settings,
                     const struct backend_config *config, struct assembly *assembly,
                     struct error *error)
{
    struct publisher *publisher = calloc(1, sizeof(*publisher));
    if (!publisher) {
        return error_set(error, ENOMEM, "no memory for the publisher");
    }
    pthread_mutex_init(&publisher->mutex, NULL);
    publisher->assembly = assembly;
    publisher->subscriptions.rows = settings->detector.rows;
    publisher->subscriptions.columns = settings->detector.columns;
    publisher->subscriptions.shard = config->shard;

    const size_t presence_bytes = config->shard.count * sizeof(uint32_t);
    const size_t peaks_bytes = results_bytes(config->shard.count, config->n_peaks) + presence_bytes;
    const size_t queue = queue_length(QUEUE_MIB, MAX(peaks_bytes, backend_region_bytes(config)),
                                      BACKEND_MAX_REGIONS + N_TOPICS);
    int err = open_socket(&publisher->socket, settings, "publish.bind", settings->publish.bind,
                          queue, error);
    if (!err && settings->publish.bulk_bind) {
        const size_t bulk_bytes =
            MAX(backend_histograms_bytes(config),
                cube_layout_of(config->shard.count, config->n_bins, config->slot_bytes).bytes);
        err = open_socket(&publisher->bulk_socket, settings, "publish.bulk_bind",
                          settings->publish.bulk_bind,
                          queue_length(BULK_QUEUE_MIB, MAX(bulk_bytes, MIB), 2), error);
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
            assembly_count(publisher->assembly, &(struct counters){.value[TOPICS_REFUSED] = 1});
            log_limited(&publisher->refused_limit, COUNTERS[TOPICS_REFUSED].name, "%s", error.text);
        }
    }
    zmq_msg_close(&notice);
}

static void lock_and_listen(struct publisher *publisher)
{
    pthread_mutex_lock(&publisher->mutex);
    read_notices(publisher, publisher->socket);
    read_notices(publisher, publisher->bulk_socket);
}

void publisher_wanted(struct publisher *publisher, struct wanted_topics *wanted)
{
    const struct subscriptions *subscriptions = &publisher->subscriptions;
    lock_and_listen(publisher);
    wanted->exposure = subscriptions_wanted(subscriptions, TOPIC_EXPOSURE);
    wanted->cube = subscriptions_wanted(subscriptions, TOPIC_CUBE);
    wanted->n_regions = subscriptions->n_regions;
    memcpy(wanted->regions, subscriptions->regions,
           subscriptions->n_regions * sizeof(struct region_topic));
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
    for (uint32_t i = 0; i < subscriptions->n_regions; i++) {
        json_array_append_new(names, json_string(subscriptions->regions[i].name));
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

bool publisher_next_sequence(struct publisher *publisher, const char *name, uint64_t *sequence)
{
    pthread_mutex_lock(&publisher->mutex);
    struct region_topic *topic = subscriptions_find(&publisher->subscriptions, name);
    if (topic) {
        *sequence = topic->sequence++;
    }
    pthread_mutex_unlock(&publisher->mutex);
    return topic != NULL;
}

static void write_all(struct pixhist_writer *writer, const char *topic, message_writer *write,
                      void *context)
{
    if (topic) {
        pixhist_put_topic(writer, topic);
    }
    pixhist_open_map(writer, NULL);
    write(writer, context);
    pixhist_close(writer);
}

/* An exposure is 65,536 small pages. Mapping and unmapping those holds a lock of the whole process
 * for tens of milliseconds, and frames wait behind it. */
static void ask_for_huge_pages(uint8_t *data, size_t bytes)
{
    const size_t page_bytes = 2 * MIB;
    const size_t skipped = -(uintptr_t)data % page_bytes;
    if (bytes >= LARGE_MESSAGE_MIB * MIB) {
        madvise(data + skipped, (bytes - skipped) / page_bytes * page_bytes, MADV_HUGEPAGE);
    }
}

int publisher_compose(zmq_msg_t *message, const char *topic, message_writer *write, void *context)
{
    static struct log_limit limit;
    struct pixhist_writer measure = {0};
    write_all(&measure, topic, write, context);
    if (zmq_msg_init_size(message, measure.bytes)) {
        log_limited(&limit, topic ? topic : "snapshot", "no memory for a message of %zu bytes",
                    measure.bytes);
        return -ENOMEM;
    }
    ask_for_huge_pages(zmq_msg_data(message), measure.bytes);
    struct pixhist_writer writer = {.data = zmq_msg_data(message), .capacity = measure.bytes};
    write_all(&writer, topic, write, context);
    return 0;
}

void publisher_send(struct publisher *publisher, bool bulk, zmq_msg_t *message)
{
    pthread_mutex_lock(&publisher->mutex);
    zmq_msg_send(message, net_socket_handle(bulk ? publisher->bulk_socket : publisher->socket),
                 ZMQ_DONTWAIT);
    pthread_mutex_unlock(&publisher->mutex);
    zmq_msg_close(message);
}

void publisher_publish(struct publisher *publisher, const char *topic, message_writer *write,
                       void *context)
{
    zmq_msg_t message;
    if (publisher_compose(&message, topic, write, context) == 0) {
        publisher_send(publisher, false, &message);
    }
}
