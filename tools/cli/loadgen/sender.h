/* sender.h - a simulated detector that sends a load once. Each endpoint has a sending thread and a
 * ZeroMQ I/O thread. The modules are spread over the endpoints, and those at one endpoint use the
 * same connection. One thread calls these functions, in the order given. They return 0 or a
 * negative errno. */
#pragma once
#include "tools/cli/loadgen/load.h"
#include "tools/cli/loadgen/send_log.h"
#include "tools/cli/options.h"
#include "tools/cli/push_socket.h"

struct sender;

struct sender_totals {
    uint64_t frames;                  /* Frame periods, for a free-running load. */
    uint64_t messages, events, bytes; /* As sent: with duplicates, without what was left out. */
    uint64_t lost, duplicated, reordered, silenced; /* Messages that each fault hit. */
    uint64_t runs, restarts, stalls, reboots;
    double seconds; /* From the start until the last byte had left. */
};

/* Generates the frames that will be repeated, and waits for a peer at each endpoint. The load must
 * be settled and must outlive the sender. The settings must have a timeout. */
int sender_create(struct sender **out, const struct load *load, const struct text_list *endpoints,
                  const struct push_socket_settings *settings, struct error *error);

/* Call this before the start to have a load with faults logged. The caller destroys *log after the
 * sender. Without faults nothing may be lost, so there is no log, and *log is NULL. */
int sender_keep_log(struct sender *sender, struct send_log **log, struct error *error);

/* Starts the run. It goes on until the load's end, or until stop_requested(): then all modules
 * finish on the same frame, with LAST. */
int sender_start(struct sender *sender, struct error *error);

/* Holds the run back after this many frames, until a later call allows more. */
void sender_allow(struct sender *sender, uint64_t n_frames);

/* Waits for the end of the run, but not past the deadline; says whether the run has ended. */
bool sender_wait_until(struct sender *sender, uint64_t deadline_ns);
uint64_t sender_frames_so_far(struct sender *sender);

/* When the last message of a recent frame, counted from 0, was handed to ZeroMQ. Any thread may
 * ask. */
uint64_t sender_last_send_ns(const struct sender *sender, uint64_t frame);

/* Waits for the end of the run. Fills in the totals also on failure. */
int sender_finish(struct sender *sender, struct sender_totals *totals, struct error *error);
void sender_destroy(struct sender *sender); /* Ends the run if need be. Accepts NULL. */
