/* builder.h - decides which frame each message joins, and when each frame goes out.
 *
 * Pure logic: it is handed messages and the time, reads no clock or socket, never waits, and is not
 * thread-safe. It reserves room for a message; the caller copies it in, then commits. Every event
 * that it is offered ends up in a finished frame or in one of its counters. */
#pragma once
#include "daemon/assembly/ring.h"
#include "proto/counters.h"

/* Told of each loss and restart. `header` is the message concerned; for skipped frames, only its
 * run and frame mean anything. */
typedef void assembly_report(void *context, enum counter counter, const char *cause,
                             const struct pixhist_header *header);

enum {
    ASSEMBLY_SPARE_SLOTS = 1, /* For a message set aside, so that a stray holds up no frame. */
};

struct assembly_config {
    struct pixel_range share;
    uint8_t *memory;  /* The back end's ring: n_slots, and the spare ones. */
    uint32_t n_slots; /* frames.ring */
    size_t slot_bytes;
    uint64_t timeout_ns;
    uint64_t period_ns; /* Of the clock cut; 0 cuts by number. */
    bool drop;          /* Make room rather than wait for it. */
    size_t piece_bytes; /* The least that is worth preloading; 0 for no preloading. */
    assembly_report *report;
    void *context;
};

enum verdict {
    VERDICT_DONE, /* It was counted, or has no events to copy. */
    VERDICT_COPY, /* Call batch_store() on the ticket's place, then assembly_commit(). */
    VERDICT_WAIT, /* Commit all tickets, and offer it again once assembly_progress() has moved. */
};

struct ticket {
    struct frame *frame;
    struct batch_place place;
};

struct assembly;

struct assembly *assembly_create(const struct assembly_config *config); /* NULL without memory. */
void assembly_destroy(struct assembly *assembly);                       /* Accepts NULL. */

/* Moves time on, and finishes the frames that are due. The other calls act at that time. */
void assembly_advance(struct assembly *assembly, uint64_t now_ns);

/* When assembly_advance() will next have something to do; UINT64_MAX for never. */
uint64_t assembly_deadline_ns(const struct assembly *assembly);

/* The message must be well formed, and no larger than a slot. `lane` tells apart those that can
 * wait independently. */
enum verdict assembly_offer(struct assembly *assembly, const struct pixhist_events *events,
                            const void *lane, uint64_t received_ns, struct ticket *ticket);
void assembly_commit(struct assembly *assembly, const struct ticket *ticket);

/* Counts a message that will not be offered again as dropped. */
void assembly_refuse(struct assembly *assembly, const struct pixhist_events *events,
                     const char *cause);

/* Rises whenever a message that had to wait may have room. */
uint64_t assembly_progress(const struct assembly *assembly);

/* Finishes every open frame, as if all timeouts had passed. */
void assembly_flush(struct assembly *assembly);

/* See coverage_set_mask(). */
void assembly_set_mask(struct assembly *assembly, const uint8_t *mask);

/* Take finished frames from the ring, but release them here. */
struct ring *assembly_ring(const struct assembly *assembly);
void assembly_release(struct assembly *assembly);

/* The open frame to take a piece of, or NULL. That is the next to go out, while compute has nothing
 * to do: what is on the GPU by the time that a frame is complete adds nothing to its latency. */
const struct frame *assembly_to_preload(const struct assembly *assembly);

/* The caller adds what only it knows: messages, bytes, and what became of finished frames. */
struct counters *assembly_counters(struct assembly *assembly);
