/* shm_message.h - finds and checks a message in memory that its sender can change at any time. */
#pragma once
#include "proto/event_steps.h"
#include "proto/shm.h"

struct shm_view {
    const uint8_t *memory;
    struct shm_extent areas[SHM_N_AREAS]; /* No message is larger than the copy area. */
};

/* Returns NULL, or why the notice does not describe a part of the memory. */
const char *shm_notice_fault(const struct shm_view *view, struct shm_notice notice);

/* For a notice without a fault. Returns NULL, or why its message is malformed. The header and a
 * table of counts are copied before they are checked: the latter to `counts`, which has room for
 * the largest message. The words and a list's pixels, which may hold anything, stay in place. */
const char *shm_message_decode(struct pixhist_events *events, const struct shm_view *view,
                               struct shm_notice notice, void *counts);
