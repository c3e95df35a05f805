#include "tools/cli/view/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/thread.h"

enum {
    QUEUE_MESSAGES = 2 * VIEW_MAX_PAGES,
    PUMP_MS = 20,
    TAKE_MS = 100,
};

enum shared_topic {
    STATUS,
    CALIBRATION,
    PEAKS,
    N_SHARED,
};

static const char *const SHARED_TOPICS[N_SHARED] = {"status", "calibration", "peaks"};

struct view_page {
    bool is_open;
    bool has_news[N_SHARED];
    char wanted[VIEW_TOPIC_BYTES], subscribed[VIEW_TOPIC_BYTES];
    bool has_histogram;
    zmq_msg_t histogram, its_peaks;
};

struct relay {
    void *socket;
    pthread_mutex_t mutex; /* For all that follows. */
    pthread_cond_t arrival;
    zmq_msg_t newest[N_SHARED];
    struct view_page pages[VIEW_MAX_PAGES];
};

static void visit_messages(struct relay *relay, int (*visit)(zmq_msg_t *))
{
    for (int i = 0; i < N_SHARED; i++) {
        visit(&relay->newest[i]);
    }
    for (int i = 0; i < VIEW_MAX_PAGES; i++) {
        visit(&relay->pages[i].histogram);
        visit(&relay->pages[i].its_peaks);
    }
}

static void destroy(struct relay *relay)
{
    if (relay->socket) {
        zmq_close(relay->socket);
    }
    visit_messages(relay, zmq_msg_close);
    pthread_cond_destroy(&relay->arrival);
    pthread_mutex_destroy(&relay->mutex);
    free(relay);
}

int relay_create(struct relay **out, void *zmq, const char *endpoint,
                 const struct client_keys *keys, struct error *error)
{
    struct relay *relay = calloc(1, sizeof(*relay));
    if (!relay) {
        return error_set(error, ENOMEM, "out of memory");
    }
    pthread_mutex_init(&relay->mutex, NULL);
    pthread_cond_init(&relay->arrival, NULL);
    visit_messages(relay, zmq_msg_init);
    int result = client_open_subscriber(&relay->socket, zmq, endpoint, QUEUE_MESSAGES, keys, error);
    for (int i = 0; i < N_SHARED && !result; i++) {
        result = client_subscribe(relay->socket, SHARED_TOPICS[i], error);
    }
    if (result) {
        destroy(relay);
        return result;
    }
    *out = relay;
    return 0;
}

/* ZeroMQ counts equal subscriptions, so a topic lasts until its last page has left it. */
static void follow_topic(struct relay *relay, struct view_page *page)
{
    struct error ignored; /* Only a closed socket makes these fail. */
    if (strcmp(page->wanted, page->subscribed) == 0) {
        return;
    }
    if (page->subscribed[0]) {
        client_unsubscribe(relay->socket, page->subscribed, &ignored);
    }
    if (page->wanted[0]) {
        client_subscribe(relay->socket, page->wanted, &ignored);
    }
    memcpy(page->subscribed, page->wanted, VIEW_TOPIC_BYTES);
}

static bool has_topic(zmq_msg_t *message, const char *topic)
{
    const size_t bytes = strlen(topic) + 1;
    return zmq_msg_size(message) >= bytes && memcmp(zmq_msg_data(message), topic, bytes) == 0;
}

/* zmq_msg_copy() shares the bytes. The daemon sends a frame's peaks before its histograms. */
static void keep(struct relay *relay, zmq_msg_t *message)
{
    for (int topic = 0; topic < N_SHARED; topic++) {
        if (has_topic(message, SHARED_TOPICS[topic])) {
            zmq_msg_copy(&relay->newest[topic], message);
            for (int i = 0; i < VIEW_MAX_PAGES; i++) {
                relay->pages[i].has_news[topic] = true;
            }
            return;
        }
    }
    for (struct view_page *page = relay->pages; page < relay->pages + VIEW_MAX_PAGES; page++) {
        if (has_topic(message, page->wanted) && zmq_msg_size(&relay->newest[PEAKS]) > 0) {
            zmq_msg_copy(&page->histogram, message);
            zmq_msg_copy(&page->its_peaks, &relay->newest[PEAKS]);
            page->has_histogram = true;
            page->has_news[PEAKS] = false;
        }
    }
}

void relay_pump(struct relay *relay)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    const bool received = client_receive(relay->socket, &message, PUMP_MS) == 0;

    pthread_mutex_lock(&relay->mutex);
    for (int i = 0; i < VIEW_MAX_PAGES; i++) {
        follow_topic(relay, &relay->pages[i]);
    }
    if (received) {
        keep(relay, &message);
        pthread_cond_broadcast(&relay->arrival);
    }
    pthread_mutex_unlock(&relay->mutex);
    zmq_msg_close(&message);
}

struct view_page *relay_join(struct relay *relay)
{
    struct view_page *page = NULL;
    pthread_mutex_lock(&relay->mutex);
    for (int i = 0; i < VIEW_MAX_PAGES && !page; i++) {
        page = relay->pages[i].is_open ? NULL : &relay->pages[i];
    }
    if (page) {
        page->is_open = true;
        for (int topic = 0; topic < N_SHARED; topic++) {
            page->has_news[topic] = zmq_msg_size(&relay->newest[topic]) > 0;
        }
    }
    pthread_mutex_unlock(&relay->mutex);
    return page;
}

void relay_leave(struct relay *relay, struct view_page *page)
{
    pthread_mutex_lock(&relay->mutex);
    page->is_open = false;
    page->has_histogram = false;
    page->wanted[0] = '\0';
    pthread_mutex_unlock(&relay->mutex);
}

static size_t gather_news(struct relay *relay, struct view_page *page, zmq_msg_t *news)
{
    zmq_msg_t *sources[VIEW_MAX_NEWS];
    size_t n_news = 0;
    for (int topic = 0; topic < N_SHARED; topic++) {
        /* If the peaks are newer than the page's histogram, they wait for the histogram of their
         * frame. */
        if (page->has_news[topic] && !(topic == PEAKS && page->has_histogram)) {
            sources[n_news++] = &relay->newest[topic];
            page->has_news[topic] = false;
        }
    }
    if (page->has_histogram) {
        sources[n_news++] = &page->its_peaks;
        sources[n_news++] = &page->histogram;
        page->has_histogram = false;
    }
    for (size_t i = 0; i < n_news; i++) {
        zmq_msg_init(&news[i]);
        zmq_msg_copy(&news[i], sources[i]);
    }
    return n_news;
}

size_t relay_take(struct relay *relay, struct view_page *page, const char topic[VIEW_TOPIC_BYTES],
                  zmq_msg_t news[VIEW_MAX_NEWS])
{
    const uint64_t deadline_ns = clock_now_ns() + TAKE_MS * NS_PER_MS;
    pthread_mutex_lock(&relay->mutex);
    if (strcmp(page->wanted, topic) != 0) {
        memcpy(page->wanted, topic, VIEW_TOPIC_BYTES);
        page->has_news[PEAKS] |= page->has_histogram;
        page->has_histogram = false;
    }
    const bool *has_frame = topic[0] ? &page->has_histogram : &page->has_news[PEAKS];
    while (!*has_frame && clock_now_ns() < deadline_ns) {
        thread_wait_until(&relay->arrival, &relay->mutex, deadline_ns);
    }
    const size_t n_news = gather_news(relay, page, news);
    pthread_mutex_unlock(&relay->mutex);
    return n_news;
}
