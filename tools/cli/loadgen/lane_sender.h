/* lane_sender.h - sends the messages of the modules that use one endpoint, and makes their faults.
 * It works in steps of one frame period: at step s, a module that lags by n sends tick s - n. Only
 * one thread at a time may use a lane_sender. The functions return 0 or a negative errno, and leave
 * the cause in its `error`. */
#pragma once
#include "tools/cli/loadgen/frame_times.h"
#include "tools/cli/loadgen/message_cache.h"
#include "tools/cli/loadgen/send_log.h"
#include "tools/cli/push_socket.h"

/* What a block has sent so far, as far as the send log needs it. */
struct block_history {
    uint64_t tick;       /* Of its latest message. */
    uint64_t n_left_out; /* The messages that were lost or silenced since then. */
};

/* Zero it before use. */
struct lane_sender {
    const struct load *load;
    struct block *blocks;
    struct block_history *histories; /* One for each block. */
    size_t n_blocks;
    struct message_cache *cache;
    const char *endpoint;
    struct push_socket_settings settings;
    struct push_socket *push;     /* NULL while its module reboots. */
    struct frame_times *times;    /* The caller sets it before the first step. */
    uint64_t timed_tick, tick_ns; /* Its latest answer, to spare its lock. */
    struct send_log *log;         /* The caller may set it before the first step. */
    uint64_t newest_tick;         /* The highest that was sent; kept only with a log. */
    uint64_t queue_full_ns;       /* When the queue was last seen full; likewise. */
    bool is_stalled; /* The caller sets it from a stall until the module has caught up. */
    struct error error;
    uint64_t messages, events, bytes;               /* As the daemon will count them. */
    uint64_t lost, duplicated, reordered, silenced; /* The messages that each fault hit. */
    uint64_t reboots;

    struct lent_message held; /* A message that is being held back, so that others overtake it. */
    struct sent_message held_note;
    uint64_t held_for; /* How many more will overtake it; 0 if none is held. */
};

struct lane_sender_step {
    uint64_t step;
    uint64_t n_ticks;           /* In the whole run; UINT64_MAX while that is not known. */
    uint64_t begin_ns, span_ns; /* Free-running blocks are spread over this time. */
};

/* Opens the connection for the modules [begin, end). The load and the endpoint must outlive it. */
int lane_sender_open(struct lane_sender *lane, const struct load *load, uint32_t begin,
                     uint32_t end, const char *endpoint,
                     const struct push_socket_settings *settings);

/* Generates the frames that will be repeated, which takes a while, and waits for the daemon. */
int lane_sender_prepare(struct lane_sender *lane);
int lane_sender_send_step(struct lane_sender *lane, const struct lane_sender_step *step);

/* Ends a free-running run with an empty chunk that carries LAST. */
int lane_sender_send_last(struct lane_sender *lane, uint64_t n_ticks);

/* Sends what is held or queued, and disconnects. */
int lane_sender_flush(struct lane_sender *lane);
void lane_sender_close(struct lane_sender *lane); /* Accepts one that is half open. */
