/* event_steps.h - pixhist_events_decode() in its two steps, for a message that another process may
 * change meanwhile. Each returns NULL or the fault. */
#pragma once
#include <pixhist/events.h>

/* Reads only `header`, which stands for the first PIXHIST_HEADER_BYTES of the message. */
const char *events_decode_header(struct pixhist_events *events, const void *header,
                                 const void *message, size_t bytes);

/* Reads only a table of counts, if there is one. */
const char *events_check_counts(const struct pixhist_events *events);
