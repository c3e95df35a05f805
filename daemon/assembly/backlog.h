/* backlog.h - copies of the messages that have come before their turn, the earliest frame's first,
 * and within a frame in the order of their arrival. It has a bound in bytes. */
#pragma once
#include "daemon/assembly/front_ends.h"

/* A message that waits, in the backlog or in its lane. */
struct held {
    struct pixhist_events events;
    struct position position;
    uint64_t n_heard;               /* Its number among all messages. */
    uint64_t received_ns, heard_ns; /* By the real clock, and by that of the timeouts. */
    uint32_t n_own;                 /* Its events that are the shard's; known once it is stored. */
    bool opens;                     /* It is its front end's first for a frame beyond the ring. */
    bool is_stored;                 /* Until then its lane is still copying it in. */
    bool is_aborted;                /* Its events never came. */
};

/* Starts zeroed but for `capacity_bytes`. */
struct backlog {
    size_t capacity_bytes, used_bytes;
    struct held **heap;
    size_t count, room;
};

/* Adds a copy of `held` with room for its payload. NULL if it does not fit. */
struct held *backlog_add(struct backlog *backlog, const struct held *held);

struct held *backlog_first(const struct backlog *backlog); /* NULL if it is empty. */
void backlog_take_first(struct backlog *backlog); /* It keeps its room until it is freed. */
void backlog_free(struct backlog *backlog, struct held *held);

/* Frees the messages for which `drops` says so, if it is given, and sorts the rest anew. */
void backlog_sift(struct backlog *backlog, bool (*drops)(void *context, struct held *held),
                  void *context);

void backlog_clear(struct backlog *backlog);
