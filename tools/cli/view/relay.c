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

struct view_feed {
    void *socket;
    pthread_mutex_t mutex; /* For all that follows. */
    pthread_cond_t arrival;
    zmq_msg_t newest[N_SHARED];
    struct view_page pages[VIEW_MAX_PAGES];
};

static void visit_messages(struct view_feed *feed, int (*visit)(zmq_msg_t *))
{
    for (int i = 0; i < N_SHARED; i++) {
        visit(&feed->newest[i]);
    }
    for (int i = 0; i < VIEW_MAX_PAGES; i++) {
        visit(&feed->pages[i].histogram);
        visit(&feed->pages[i].its_peaks);
    }
}

static void destroy(struct view_feed *feed)
{
    if (feed->socket) {
        zmq_close(feed->socket);
    }
    visit_messages(feed, zmq_msg_close);
    pthread_cond_destroy(&feed->arrival);
    pthread_mutex_destroy(&feed->mutex);
    free(feed);
}

int view_feed_create(struct view_feed **out, void *zmq, const char *endpoint,
                     const struct client_keys *keys, struct error *error)
{
    struct view_feed *feed = calloc(1, sizeof(*feed));
    if (!feed) {
        return error_set(error, ENOMEM, "out of memory");
    }
    pthread_mutex_init(&feed->mutex, NULL);
    pthread_cond_init(&feed->arrival, NULL);
    visit_messages(feed, zmq_msg_init);
    int result = client_open_subscriber(&feed->socket, zmq, endpoint, QUEUE_MESSAGES, keys, error);
    for (int i = 0; i < N_SHARED && !result; i++) {
        result = client_subscribe(feed->socket, SHARED_TOPICS[i], error);
    }
    if (result) {
        destroy(feed);
        return result;
    }
    *out = feed;
    return 0;
}

/* ZeroMQ counts equal subscriptions, so a topic lasts until its last page has left it. */
static void follow_topic(struct view_feed *feed, struct view_page *page)
{
    struct error ignored; /* Only a closed socket makes these fail. */
    if (strcmp(page->wanted, page->subscribed) == 0) {
        return;
    }
    if (page->subscribed[0]) {
        client_unsubscribe(feed->socket, page->subscribed, &ignored);
    }
    if (page->wanted[0]) {
        client_subscribe(feed->socket, page->wanted, &ignored);
    }
    memcpy(page->subscribed, page->wanted, VIEW_TOPIC_BYTES);
}

static bool has_topic(zmq_msg_t *message, const char *topic)
{
    const size_t bytes = strlen(topic) + 1;
    return zmq_msg_size(message) >= bytes && memcmp(zmq_msg_data(message), topic, bytes) == 0;
}

/* zmq_msg_copy() shares the bytes. The daemon sends a frame's peaks before its histograms. */
static void keep(struct view_feed *feed, zmq_msg_t *message)
{
    for (int topic = 0; topic < N_SHARED; topic++) {
        if (has_topic(message, SHARED_TOPICS[topic])) {
            zmq_msg_copy(&feed->newest[topic], message);
            for (int i = 0; i < VIEW_MAX_PAGES; i++) {
                feed->pages[i].has_news[topic] = true;
            }
            return;
        }
    }
    for (struct view_page *page = feed->pages; page < feed->pages + VIEW_MAX_PAGES; page++) {
        if (has_topic(message, page->wanted) && zmq_msg_size(&feed->newest[PEAKS]) > 0) {
            zmq_msg_copy(&page->histogram, message);
            zmq_msg_copy(&page->its_peaks, &feed->newest[PEAKS]);
            page->has_histogram = true;
            page->has_news[PEAKS] = false;
        }
    }
}

void view_feed_pump(struct view_feed *feed)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    const bool received = client_receive(feed->socket, &message, PUMP_MS) == 0;

    pthread_mutex_lock(&feed->mutex);
    for (int i = 0; i < VIEW_MAX_PAGES; i++) {
        follow_topic(feed, &feed->pages[i]);
    }
    if (received) {
        keep(feed, &message);
        pthread_cond_broadcast(&feed->arrival);
    }
    pthread_mutex_unlock(&feed->mutex);
    zmq_msg_close(&message);
}

struct view_page *view_feed_join(struct view_feed *feed)
{
    struct view_page *page = NULL;
    pthread_mutex_lock(&feed->mutex);
    for (int i = 0; i < VIEW_MAX_PAGES && !page; i++) {
        page = feed->pages[i].is_open ? NULL : &feed->pages[i];
    }
    if (page) {
        page->is_open = true;
        for (int topic = 0; topic < N_SHARED; topic++) {
            page->has_news[topic] = zmq_msg_size(&feed->newest[topic]) > 0;
        }
    }
    pthread_mutex_unlock(&feed->mutex);
    return page;
}

void view_feed_leave(struct view_feed *feed, struct view_page *page)
{
    pthread_mutex_lock(&feed->mutex);
    page->is_open = false;
    page->has_histogram = false;
    page->wanted[0] = '\0';
    pthread_mutex_unlock(&feed->mutex);
}

static size_t gather_news(struct view_feed *feed, struct view_page *page, zmq_msg_t *news)
{
    zmq_msg_t *sources[VIEW_MAX_NEWS];
    size_t n_news = 0;
    for (int topic = 0; topic < N_SHARED; topic++) {
        /* Peaks that are newer than the histogram wait for their own. */
        if (page->has_news[topic] && !(topic == PEAKS && page->has_histogram)) {
            sources[n_news++] = &feed->newest[topic];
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

size_t view_feed_take(struct view_feed *feed, struct view_page *page,
                      const char topic[VIEW_TOPIC_BYTES], zmq_msg_t news[VIEW_MAX_NEWS])
{
    const uint64_t deadline_ns = clock_now_ns() + TAKE_MS * NS_PER_MS;
    pthread_mutex_lock(&feed->mutex);
    if (strcmp(page->wanted, topic) != 0) {
        memcpy(page->wanted, topic, VIEW_TOPIC_BYTES);
        page->has_news[PEAKS] |= page->has_histogram;
        page->has_histogram = false;
    }
    const bool *has_frame = topic[0] ? &page->has_histogram : &page->has_news[PEAKS];
    while (!*has_frame && clock_now_ns() < deadline_ns) {
        thread_wait_until(&feed->arrival, &feed->mutex, deadline_ns);
    }
    const size_t n_news = gather_news(feed, page, news);
    pthread_mutex_unlock(&feed->mutex);
    return n_news;
}
