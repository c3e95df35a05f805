/* relay.h - one subscription to the daemon, shared by the pages that are open.
 * It takes the topics that they show and keeps only the newest message of each, so a slow page
 * costs nobody anything. */
#pragma once
#include <stdbool.h>

#include "support/net/client.h"

enum {
    VIEW_MAX_PAGES = 64,
    VIEW_TOPIC_BYTES = 64,
};

/* A page has at most one topic of each of these. */
enum view_slot {
    VIEW_STATUS,
    VIEW_CALIBRATION,
    VIEW_PEAKS,
    VIEW_COUNTS,
    VIEW_MEAN,
    VIEW_PHASOR,
    VIEW_SELECTION, /* A hist, sum or spectrum topic. */
    VIEW_N_SLOTS,
};

/* Starts zeroed. Status and calibration need no asking. */
struct view_topics {
    char name[VIEW_N_SLOTS][VIEW_TOPIC_BYTES];
};

/* False if the topic is none that a page can show, or its slot is taken. */
bool view_topics_add(struct view_topics *topics, const char *name);

struct relay;
struct view_page;

/* For the main thread. The relay lasts as long as the process. With `stands_by`, it goes on taking
 * the last page's image (at first, the peaks) while no page is open, to have one for the next. */
int relay_create(struct relay **out, void *zmq, const char *endpoint,
                 const struct client_keys *keys, bool stands_by, struct error *error);

/* The main thread calls this in a loop. It subscribes to the pages' topics and waits briefly for
 * one message. */
void relay_pump(struct relay *relay);

/* The rest is for a page's own thread. NULL means that VIEW_MAX_PAGES are open. */
struct view_page *relay_join(struct relay *relay);
void relay_leave(struct relay *relay, struct view_page *page);

/* Waits briefly for a new frame of all the topics, then fills `news` with the messages that the
 * page has not had and returns their number. The caller closes them. The topics are taken until the
 * page asks for others or leaves. */
size_t relay_take(struct relay *relay, struct view_page *page, const struct view_topics *topics,
                  zmq_msg_t news[VIEW_N_SLOTS]);
