/* relay.h - one subscription to the daemon, shared by the pages that are open.
 * It keeps only the newest message of each topic, so a slow page costs nobody anything. */
#pragma once
#include "support/net/client.h"

enum {
    VIEW_MAX_PAGES = 16,
    VIEW_TOPIC_BYTES = 64,
    VIEW_MAX_NEWS = 4, /* Status, calibration, peaks and one histogram. */
};

struct relay;
struct view_page;

/* For the main thread. The relay lasts as long as the process. */
int relay_create(struct relay **out, void *zmq, const char *endpoint,
                 const struct client_keys *keys, struct error *error);

/* The main thread calls this in a loop. It subscribes to the pages' topics and waits briefly for
 * one message. */
void relay_pump(struct relay *relay);

/* The rest is for a page's own thread. NULL means that VIEW_MAX_PAGES are open. */
struct view_page *relay_join(struct relay *relay);
void relay_leave(struct relay *relay, struct view_page *page);

/* Waits briefly for a new frame, then fills `news` with the messages that the page has not had and
 * returns their number. The caller closes them. `topic` is the page's histogram topic, or "";
 * such a histogram comes with the peaks of its own frame. */
size_t relay_take(struct relay *relay, struct view_page *page, const char topic[VIEW_TOPIC_BYTES],
                  zmq_msg_t news[VIEW_MAX_NEWS]);
