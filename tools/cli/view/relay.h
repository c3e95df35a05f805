/* relay.h - one subscription to the daemon, shared by the pages that are open.
 * It keeps only the newest message of each topic, so a slow page costs nobody anything. */
#pragma once
#include "support/net/client.h"

enum {
    VIEW_MAX_PAGES = 16,
    VIEW_TOPIC_BYTES = 64,
    VIEW_MAX_NEWS = 4, /* Status, calibration, peaks and one histogram. */
};

struct view_feed;
struct view_page;

/* Main thread. The feed lasts as long as the process. */
int view_feed_create(struct view_feed **out, void *zmq, const char *endpoint,
                     const struct client_keys *keys, struct error *error);

/* Main thread, again and again: follows the pages' topics and waits briefly for one message. */
void view_feed_pump(struct view_feed *feed);

/* The rest is for a page's own thread. NULL means that VIEW_MAX_PAGES are open. */
struct view_page *view_feed_join(struct view_feed *feed);
void view_feed_leave(struct view_feed *feed, struct view_page *page);

/* Waits briefly for a new frame, then fills `news` with the messages that the page has not had and
 * returns their number. The caller closes them. `topic` is the page's histogram topic, or "";
 * such a histogram comes with the peaks of its own frame. */
size_t view_feed_take(struct view_feed *feed, struct view_page *page,
                      const char topic[VIEW_TOPIC_BYTES], zmq_msg_t news[VIEW_MAX_NEWS]);
