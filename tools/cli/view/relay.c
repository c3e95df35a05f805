#include "tools/cli/view/relay.h"

#include <errno.h>
#include <pixhist.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/fields.h"
#include "support/clock.h"
#include "support/thread.h"

enum {
    QUEUE_MESSAGES = 32,
    PUMP_MS = 20,
    TAKE_MS = 100,
    FIRST_RESULT = VIEW_PEAKS, /* The slots from this one on describe a frame. */
};

/* Messages are copied with zmq_msg_copy(), which shares the bytes. */
struct slot {
    char wanted[VIEW_TOPIC_BYTES], subscribed[VIEW_TOPIC_BYTES];
    zmq_msg_t newest;
    uint64_t received_ns; /* The newest's, which is the same in all messages of a frame. */
    bool is_new;          /* The newest has been neither sent nor made ready. */
    zmq_msg_t ready;      /* Unless empty, it is part of a whole frame that waits for the page. */
};

struct view_page {
    bool is_open, has_frame;
    struct slot slots[VIEW_N_SLOTS];
};

struct relay {
    void *socket;
    bool stands_by;
    pthread_mutex_t mutex; /* For all that follows. */
    pthread_cond_t arrival;
    size_t n_open;
    struct view_page pages[VIEW_MAX_PAGES + 1]; /* The last holds what is kept for pages to come. */
};

static struct view_page *standby(struct relay *relay)
{
    return &relay->pages[VIEW_MAX_PAGES];
}

static enum view_slot slot_of(const char *topic)
{
    switch (result_kind_of(topic)) {
    case RESULT_NOTICE:
        return strcmp(topic, "status") == 0 ? VIEW_STATUS : VIEW_CALIBRATION;
    case RESULT_PEAKS:
        return VIEW_PEAKS;
    case RESULT_COUNTS:
        return VIEW_COUNTS;
    case RESULT_MEAN:
        return VIEW_MEAN;
    case RESULT_PHASOR:
        return VIEW_PHASOR;
    case RESULT_PIXEL:
    case RESULT_REGION:
    case RESULT_SPECTRUM:
        return VIEW_SELECTION;
    default:
        return VIEW_N_SLOTS;
    }
}

/* The daemon checks the numbers. */
static bool is_selection(const char *text)
{
    return strcmp(text, "all") == 0 || (*text && text[strspn(text, "0123456789-,")] == '\0');
}

bool view_topics_add(struct view_topics *topics, const char *name)
{
    const enum view_slot slot = slot_of(name);
    if (slot == VIEW_N_SLOTS || topics->name[slot][0] || strlen(name) >= VIEW_TOPIC_BYTES ||
        (slot == VIEW_SELECTION && !is_selection(strchr(name, '/') + 1))) {
        return false;
    }
    snprintf(topics->name[slot], VIEW_TOPIC_BYTES, "%s", name);
    return true;
}

static void visit_messages(struct relay *relay, int (*visit)(zmq_msg_t *))
{
    for (struct view_page *page = relay->pages; page <= standby(relay); page++) {
        for (int i = 0; i < VIEW_N_SLOTS; i++) {
            visit(&page->slots[i].newest);
            visit(&page->slots[i].ready);
        }
    }
}

static void empty(zmq_msg_t *message)
{
    zmq_msg_close(message);
    zmq_msg_init(message);
}

/* A frame is ready once each of the page's topics has its message. It stays so while the next one
 * comes in, so that an image and its histograms are shown together. */
static void ready_whole_frame(struct view_page *page, uint64_t received_ns)
{
    for (int i = FIRST_RESULT; i < VIEW_N_SLOTS; i++) {
        if (page->slots[i].wanted[0] && page->slots[i].received_ns != received_ns) {
            return;
        }
    }
    for (int i = FIRST_RESULT; i < VIEW_N_SLOTS; i++) {
        struct slot *slot = &page->slots[i];
        if (slot->is_new) {
            zmq_msg_copy(&slot->ready, &slot->newest);
            slot->is_new = false;
        }
    }
    page->has_frame = true;
}

static void put(struct slot *slot, zmq_msg_t *message, uint64_t received_ns)
{
    zmq_msg_copy(&slot->newest, message);
    slot->received_ns = received_ns;
    slot->is_new = zmq_msg_size(message) > 0;
}

/* Gives a slot its topic, or "", with the message that any other page holds of it. */
static void want(struct relay *relay, struct view_page *page, int index, const char *topic)
{
    struct slot *slot = &page->slots[index];
    if (strcmp(slot->wanted, topic) == 0) {
        return;
    }
    empty(&slot->newest);
    empty(&slot->ready);
    slot->received_ns = 0;
    slot->is_new = false;
    for (struct view_page *other = relay->pages; other <= standby(relay) && *topic; other++) {
        struct slot *held = &other->slots[index];
        if (strcmp(held->wanted, topic) == 0 && !slot->is_new) {
            put(slot, &held->newest, held->received_ns);
        }
    }
    snprintf(slot->wanted, sizeof(slot->wanted), "%s", topic);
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

static void want_notices(struct relay *relay, struct view_page *page)
{
    want(relay, page, VIEW_STATUS, "status");
    want(relay, page, VIEW_CALIBRATION, "calibration");
}

int relay_create(struct relay **out, void *zmq, const char *endpoint,
                 const struct client_keys *keys, bool stands_by, struct error *error)
{
    struct relay *relay = calloc(1, sizeof(*relay));
    if (!relay) {
        return error_set(error, ENOMEM, "out of memory");
    }
    relay->stands_by = stands_by;
    pthread_mutex_init(&relay->mutex, NULL);
    pthread_cond_init(&relay->arrival, NULL);
    visit_messages(relay, zmq_msg_init);
    const int result =
        client_open_subscriber(&relay->socket, zmq, endpoint, QUEUE_MESSAGES, keys, error);
    if (result) {
        destroy(relay);
        return result;
    }
    want_notices(relay, standby(relay));
    want(relay, standby(relay), VIEW_PEAKS, stands_by ? "peaks" : "");
    *out = relay;
    return 0;
}

/* ZeroMQ counts equal subscriptions, so a topic lasts until its last page has left it. New ones go
 * first, so that a topic that passes from one page to another has no gap. */
static void follow_topics(struct relay *relay)
{
    struct error ignored; /* Only a closed socket makes these fail. */
    for (int i = 0; i < VIEW_N_SLOTS; i++) {
        /* The daemon would send the calibration again for each subscription. */
        struct view_page *first = i < FIRST_RESULT ? standby(relay) : relay->pages;
        for (struct view_page *page = first; page <= standby(relay); page++) {
            const struct slot *slot = &page->slots[i];
            if (slot->wanted[0] && strcmp(slot->wanted, slot->subscribed) != 0) {
                client_subscribe(relay->socket, slot->wanted, &ignored);
            }
        }
        for (struct view_page *page = first; page <= standby(relay); page++) {
            struct slot *slot = &page->slots[i];
            if (slot->subscribed[0] && strcmp(slot->wanted, slot->subscribed) != 0) {
                client_unsubscribe(relay->socket, slot->subscribed, &ignored);
            }
            memcpy(slot->subscribed, slot->wanted, VIEW_TOPIC_BYTES);
        }
    }
}

static void keep(struct relay *relay, zmq_msg_t *message, const struct pixhist_result *result)
{
    const int index = slot_of(result->topic);
    const uint64_t received_ns = pixhist_get(result->map, "received_ns").uint;
    for (struct view_page *page = relay->pages; page <= standby(relay); page++) {
        if (index < VIEW_N_SLOTS && strcmp(page->slots[index].wanted, result->topic) == 0) {
            put(&page->slots[index], message, received_ns);
            if (index >= FIRST_RESULT) {
                ready_whole_frame(page, received_ns);
            }
        }
    }
}

void relay_pump(struct relay *relay)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    struct pixhist_result result;
    const bool received =
        client_receive(relay->socket, &message, PUMP_MS) == 0 &&
        !pixhist_result_decode(&result, zmq_msg_data(&message), zmq_msg_size(&message));

    pthread_mutex_lock(&relay->mutex);
    follow_topics(relay);
    if (received) {
        keep(relay, &message, &result);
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
        relay->n_open++;
        want_notices(relay, page);
    }
    pthread_mutex_unlock(&relay->mutex);
    return page;
}

void relay_leave(struct relay *relay, struct view_page *page)
{
    pthread_mutex_lock(&relay->mutex);
    relay->n_open--;
    for (int i = 0; i < VIEW_N_SLOTS; i++) {
        if (relay->stands_by && !relay->n_open && i != VIEW_SELECTION && page->slots[i].wanted[0]) {
            want(relay, standby(relay), i, page->slots[i].wanted);
        }
        want(relay, page, i, "");
    }
    page->is_open = page->has_frame = false;
    pthread_mutex_unlock(&relay->mutex);
}

/* Without a whole frame, the page gets what there is: one of its topics may never come. */
static size_t gather_news(struct view_page *page, zmq_msg_t *news)
{
    size_t n_news = 0;
    for (int i = 0; i < VIEW_N_SLOTS; i++) {
        struct slot *slot = &page->slots[i];
        if (slot->is_new && (i < FIRST_RESULT || !page->has_frame)) {
            zmq_msg_copy(&slot->ready, &slot->newest);
            slot->is_new = false;
        }
        if (zmq_msg_size(&slot->ready) > 0) {
            zmq_msg_init(&news[n_news]);
            zmq_msg_move(&news[n_news++], &slot->ready);
        }
    }
    page->has_frame = false;
    return n_news;
}

size_t relay_take(struct relay *relay, struct view_page *page, const struct view_topics *topics,
                  zmq_msg_t news[VIEW_N_SLOTS])
{
    const uint64_t deadline_ns = clock_now_ns() + TAKE_MS * NS_PER_MS;
    pthread_mutex_lock(&relay->mutex);
    for (int i = FIRST_RESULT; i < VIEW_N_SLOTS; i++) {
        want(relay, page, i, topics->name[i]);
        want(relay, standby(relay), i, "");
    }
    while (!page->has_frame && clock_now_ns() < deadline_ns) {
        thread_wait_until(&relay->arrival, &relay->mutex, deadline_ns);
    }
    const size_t n_news = gather_news(page, news);
    pthread_mutex_unlock(&relay->mutex);
    return n_news;
}
