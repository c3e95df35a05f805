/* sender.h - a simulated detector: sends a load once, with a thread and an I/O thread for each
 * endpoint. The modules are dealt out over the endpoints; those of one share its connection.
 * One thread calls these, in the order given. They return 0 or a negative errno. */
#pragma once
#include "tools/cli/loadgen/load.h"
#include "tools/cli/options.h"
#include "tools/cli/push_socket.h"

struct sender;

struct sender_totals {
    uint64_t frames;                  /* Frame periods, for a free-running load. */
    uint64_t messages, events, bytes; /* As sent: with duplicates, without what was left out. */
    uint64_t lost, duplicated, reordered, silenced; /* Messages that each fault hit. */
    uint64_t restarts;
    double seconds; /* From the start until the last byte had left. */
};

/* Draws the load's cycle and waits for a peer at each endpoint. Borrows the settled load.
 * The settings need a timeout. */
int sender_create(struct sender **out, const struct load *load, const struct text_list *endpoints,
                  const struct push_socket_settings *settings, struct error *error);

/* The run goes on until the load's end, or until stop_requested(): then all modules finish on the
 * same frame, with LAST. */
int sender_start(struct sender *sender, struct error *error);

/* Waits for the end of the run, but not past the deadline; says whether it has come. */
bool sender_wait_until(struct sender *sender, uint64_t deadline_ns);
uint64_t sender_frames_so_far(struct sender *sender);

/* Waits for the end of the run. Fills in the totals also on failure. */
int sender_finish(struct sender *sender, struct sender_totals *totals, struct error *error);
void sender_destroy(struct sender *sender); /* Ends the run if need be. Accepts NULL. */
