/* builder.h - decides what becomes of each message: it joins a frame, waits, or counts as a loss.
 *
 * Pure logic: it is handed messages and the time, reads no clock or socket, never waits, and is not
 * thread-safe. It hands out tickets; the caller stores the events, with no lock, and commits.
 * Every event that it is offered ends up in a finished frame or in one of its counters. */
#pragma once
#include "daemon/assembly/open_frames.h"

struct builder {
    struct open_frames frames;
    uint32_t n_tickets; /* That have yet to be committed. */
};

/* It must not move. False without memory; builder_clear() is due either way. */
bool builder_init(struct builder *builder, const struct assembly_config *config,
                  loss_report *report, void *context);
void builder_clear(struct builder *builder);

/* Acts at the time of the last open_frames_advance(). Returns false if the lane must wait: it then
 * commits its tickets, and offers the same message again once `frames.progress` has moved. */
bool builder_offer(struct builder *builder, const struct pixhist_events *events,
                   struct lane_id lane, uint64_t received_ns, struct ticket *ticket);

/* In place of a further offer, for a message that will not be taken. */
void builder_refuse(struct builder *builder, const struct pixhist_events *events,
                    struct lane_id lane, struct ticket *ticket);

/* A ticket for the backlog's next message, and that message's events; NULL until it is its turn. */
bool builder_can_move(const struct builder *builder);
const struct pixhist_events *builder_move(struct builder *builder, struct ticket *ticket);

/* The work that grows with the events. */
void builder_store(struct ticket *ticket, const struct pixhist_events *events,
                   struct pixel_range shard);
void builder_commit(struct builder *builder, const struct ticket *ticket);

/* The lane has had all that its connections sent, and with `is_empty` none is left. Returns whether
 * one of its front ends has come to the end of its run. */
bool builder_lane_left(struct builder *builder, struct lane_id lane, bool is_empty);

bool builder_is_idle(const struct builder *builder);
