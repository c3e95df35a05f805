/* builder.h - decides which frame each message joins, and when each frame goes out.
 *
 * Pure logic: it is handed messages and the time, reads no clock or socket, never waits, and is not
 * thread-safe. It reserves room for a message; the caller copies it in, then commits. Every event
 * that it is offered ends up in a finished frame or in one of its counters. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/assembly/ring.h"

/* Told of each loss and restart. `header` is the message concerned; for skipped frames, only its
 * run and frame mean anything. */
typedef void builder_report(void *context, enum counter counter, const char *cause,
                            const struct pixhist_header *header);

enum offer_answer {
    OFFER_DONE, /* It was counted, or has no events to copy. */
    OFFER_COPY, /* Call batch_store() on the ticket's place, then builder_commit(). */
    OFFER_WAIT, /* Commit all tickets, and offer it again once builder_progress() has moved. */
};

struct builder;

/* NULL without memory. */
struct builder *builder_create(const struct assembly_config *config, builder_report *report,
                               void *context);
void builder_destroy(struct builder *builder); /* Accepts NULL. */

/* Moves time on, and finishes the frames that are due. The other calls act at that time. */
void builder_advance(struct builder *builder, uint64_t now_ns);

/* When builder_advance() will next have something to do; UINT64_MAX for never. */
uint64_t builder_deadline_ns(const struct builder *builder);

/* The message must be well formed, and no larger than a slot. `lane` tells apart those that can
 * wait independently. */
enum offer_answer builder_offer(struct builder *builder, const struct pixhist_events *events,
                                const void *lane, uint64_t received_ns, struct ticket *ticket);
void builder_commit(struct builder *builder, const struct ticket *ticket);

/* Counts a message that will not be offered again as dropped. */
void builder_refuse(struct builder *builder, const struct pixhist_events *events,
                    const char *cause);

/* Rises whenever a message that had to wait may have room. */
uint64_t builder_progress(const struct builder *builder);

/* Finishes every open frame, as if all timeouts had passed. */
void builder_flush(struct builder *builder);

/* See coverage_set_mask(). */
void builder_set_mask(struct builder *builder, const uint8_t *mask);

/* Take finished frames from the ring, but release them here. */
struct ring *builder_ring(const struct builder *builder);
void builder_release(struct builder *builder);

/* The open frame to take a piece of, or NULL. That is the next to go out, while compute has nothing
 * to do: what is on the GPU by the time that a frame is complete adds nothing to its latency. */
const struct frame *builder_to_preload(const struct builder *builder);

/* The caller adds what only it knows: messages, bytes, and what became of finished frames. */
struct counters *builder_counters(struct builder *builder);
