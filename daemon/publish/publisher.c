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
    struct port *port, *bulk_port;
    struct topics topics;
    struct intake *intake;
    struct log_limit refused_limit;
};

static int open_port(struct port **port, const struct settings *settings, const char *setting,
                     const char *endpoint, size_t queue, struct error *error)
{
    const int err =
        port_create(port, ZMQ_XPUB, &settings->publish.security, settings->publish.cores, error);
    if (err) {
        return err;
    }
    void *socket = port_socket(*port);
    const int n_messages = (int)queue;
    const int64_t notice_bytes = NOTICE_BYTES;
    const int on = 1;
    if (zmq_setsockopt(socket, ZMQ_SNDHWM, &n_messages, sizeof(n_messages)) ||
        zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &notice_bytes, sizeof(notice_bytes)) ||
        zmq_setsockopt(socket, ZMQ_XPUB_VERBOSE, &on, sizeof(on))) {
        return error_set(error, errno, "%s: %s", setting, zmq_strerror(errno));
    }
    return port_bind(*port, setting, endpoint, error);
}

/* ZeroMQ bounds a queue in messages: as many of the largest as the budget holds, but always two
 * frames of every topic. The sender learns of a reader's progress only every half queue, so only
 * half is sure to be free. */
static size_t queue_length(size_t budget_mib, size_t largest_bytes, size_t n_topics)
{
    return MAX(budget_mib * MIB / (largest_bytes + ENVELOPE_BYTES), 4 * n_topics);
}

int publisher_create(struct publisher **out, const struct settings *settings,
                     const struct backend_config *config, struct intake *intake,
                     struct error *error)
{
    struct publisher *publisher = calloc(1, sizeof(*publisher));
    if (!publisher) {
        return error_set(error, ENOMEM, "no memory for the publisher");
    }
    pthread_mutex_init(&publisher->mutex, NULL);
    publisher->intake = intake;
    publisher->topics.rows = settings->detector.rows;
    publisher->topics.columns = settings->detector.columns;
    publisher->topics.share = config->share;

    const size_t presence_bytes = config->share.count * sizeof(uint32_t);
    const size_t peaks_bytes = results_bytes(config->share.count, config->n_peaks) + presence_bytes;
    const size_t queue = queue_length(QUEUE_MIB, MAX(peaks_bytes, backend_region_bytes(config)),
                                      BACKEND_MAX_REGIONS + N_TOPICS);
    int err =
        open_port(&publisher->port, settings, "publish.bind", settings->publish.bind, queue, error);
    if (!err && settings->publish.bulk_bind) {
        const size_t bulk_bytes =
            MAX(backend_histograms_bytes(config),
                cube_layout_of(config->share.count, config->n_bins, config->slot_bytes).bytes);
        err = open_port(&publisher->bulk_port, settings, "publish.bulk_bind",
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
        port_destroy(publisher->port, LINGER_MS);
        port_destroy(publisher->bulk_port, LINGER_MS);
        free(publisher);
    }
}

static void read_notices(struct publisher *publisher, struct port *port)
{
    zmq_msg_t notice;
    zmq_msg_init(&notice);
    for (int i = 0;
         port && i < NOTICES_AT_ONCE && zmq_msg_recv(&notice, port_socket(port), ZMQ_DONTWAIT) >= 0;
         i++) {
        struct error error;
        if (topics_update(&publisher->topics, port == publisher->bulk_port, zmq_msg_data(&notice),
                          zmq_msg_size(&notice), &error)) {
            intake_count(publisher->intake, &(struct counters){.value[TOPICS_REFUSED] = 1});
            log_limited(&publisher->refused_limit, COUNTERS[TOPICS_REFUSED].name, "%s", error.text);
        }
    }
    zmq_msg_close(&notice);
}

static void lock_and_listen(struct publisher *publisher)
{
    pthread_mutex_lock(&publisher->mutex);
    read_notices(publisher, publisher->port);
    read_notices(publisher, publisher->bulk_port);
}

void publisher_demand(struct publisher *publisher, struct demand *demand)
{
    const struct topics *topics = &publisher->topics;
    lock_and_listen(publisher);
    demand->exposure = topics_wanted(topics, TOPIC_EXPOSURE);
    demand->cube = topics_wanted(topics, TOPIC_CUBE);
    demand->n_watches = topics->n_watches;
    memcpy(demand->watches, topics->watches, topics->n_watches * sizeof(struct watch));
    pthread_mutex_unlock(&publisher->mutex);
}

json_t *publisher_topics(struct publisher *publisher)
{
    const struct topics *topics = &publisher->topics;
    json_t *names = json_array();
    lock_and_listen(publisher);
    for (enum topic topic = 0; topic < N_TOPICS; topic++) {
        if (topics_wanted(topics, topic)) {
            json_array_append_new(names, json_string(TOPIC_NAMES[topic]));
        }
    }
    for (uint32_t i = 0; i < topics->n_watches; i++) {
        json_array_append_new(names, json_string(topics->watches[i].name));
    }
    pthread_mutex_unlock(&publisher->mutex);
    return names;
}

bool publisher_calibration_due(struct publisher *publisher, bool changed)
{
    struct topics *topics = &publisher->topics;
    lock_and_listen(publisher);
    const bool due =
        topics_wanted(topics, TOPIC_CALIBRATION) && (changed || topics->calibration_due);
    topics->calibration_due = false;
    pthread_mutex_unlock(&publisher->mutex);
    return due;
}

bool publisher_next_of_watch(struct publisher *publisher, const char *name, uint64_t *sequence)
{
    pthread_mutex_lock(&publisher->mutex);
    struct watch *watch = topics_find(&publisher->topics, name);
    if (watch) {
        *sequence = watch->sequence++;
    }
    pthread_mutex_unlock(&publisher->mutex);
    return watch != NULL;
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
    zmq_msg_send(message, port_socket(bulk ? publisher->bulk_port : publisher->port), ZMQ_DONTWAIT);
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
