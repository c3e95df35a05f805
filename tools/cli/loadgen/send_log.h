/* send_log.h - records when the messages of each frame were sent, and which faults hit them, so
 * that loss_bound.h can say what the daemon may have lost. A tick is defined in faults.h.
 *
 * The log has a fixed size. It starts with one entry for each tick, and merges neighbouring entries
 * whenever it is full. That can widen the bound, but never narrows it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SEND_LOG_ENTRIES = 1 << 17,
};

/* One message, as it was handed to ZeroMQ. */
struct sent_message {
    uint64_t tick;
    uint32_t events;
    uint64_t begin_ns, end_ns; /* Just before and just after the call that sent it. */
    uint64_t queue_full_ns;    /* When its connection last had a full queue, or 0. */
    uint64_t overtaken_ticks;  /* How far the newest message on its connection was ahead of it. */
    uint64_t absent_ticks;     /* For how long its pixels had sent nothing. */
    bool is_copy;              /* It is the extra message of a duplicate. */
    bool is_reordered;         /* It was held back so that others could overtake it. */
    bool is_stalled;           /* Its module has stalled or rebooted, and is not yet in step. */
    bool begins_run;           /* It is its pixels' first after a restart under a new run. */
    bool repeats_numbers;      /* It is their first to use a run's id anew, without LAST. */
    bool follows_next_run;     /* A chunk whose connection had already carried a later run. */
};

/* The messages of one tick, or of several in a row. The times are 0 if none was sent. */
struct send_entry {
    uint64_t n_ticks;
    uint64_t first_ns;   /* When the first message of this or any later tick was sent. */
    uint64_t last_ns;    /* When its own last message was, but for a stalled module's. */
    uint64_t stalled_ns; /* When the last of those was. */
    uint64_t messages, events;
    uint64_t left_out; /* Messages that were lost, or silenced by an outage. */
    uint64_t copied_events, stalled_events;
    uint64_t reordered, reordered_events;

    /* The largest value that any of its messages had, but for a stalled module's. */
    uint64_t lag_ns;    /* Since the first message of the same or a later tick. */
    uint64_t wait_ns;   /* The part of that lag in which the daemon may have had nothing to read. */
    uint64_t lag_ticks; /* Behind the newest message on any connection. */
    uint64_t overtaken_ticks, absent_ticks;
    bool begins_run, repeats_numbers, follows_next_run;
};

struct send_log;

struct send_log *send_log_create(void);      /* Returns NULL if there is no memory. */
void send_log_destroy(struct send_log *log); /* Accepts NULL. */

/* Any thread may call these two. With a NULL log they do nothing. */
void send_log_sent(struct send_log *log, const struct sent_message *message);
void send_log_left_out(struct send_log *log, uint64_t tick, uint64_t n_messages);

/* Call this once the sending has ended. It points to the entries, in the order of their ticks, and
 * returns their number, which is 0 for a NULL log. */
size_t send_log_entries(struct send_log *log, const struct send_entry **entries);
