/* engine.h - the data path as the main thread sees it: lanes, assembly, back end and publisher.
 * Only the main thread calls these functions, and only engine_stop() waits for a frame. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <zmq.h>

#include "proto/counters.h"
#include "support/error.h"
#include "support/latency_histogram.h"

struct engine;
struct settings;

/* The engine's state at one moment. */
struct engine_state {
    const char *backend;  /* "cuda" or "cpu". */
    const char *device;   /* The GPU's or the processor's name. */
    const char *fallback; /* Why compute.backend = "auto" took the CPU; else NULL. */
    uint64_t instance;
    /* Frames are open or being computed, so the event counters need not add up yet. */
    bool busy;
    uint64_t stalled_ns; /* How long finished frames have waited with none going out; else 0. */
    uint32_t ring_used, ring_size;
    struct counters counters;
    struct latency_histogram latency; /* Since the start. */
};

/* Takes the memory, warms the kernels, opens the ingest and publish sockets and starts the threads,
 * which inherit the caller's signal mask. Copies what it needs of the settings.
 * Returns 0; -EINVAL for settings that can never work here; or another negative errno. */
int engine_create(struct engine **out, const struct settings *settings, struct error *error);

/* Stops the lanes, publishes the open frames and joins the threads. */
void engine_stop(struct engine *engine);
void engine_destroy(struct engine *engine); /* Stops it if need be. Accepts NULL. */

/* Readable when engine_update() has work: a reply is ready, or the back end has failed. */
int engine_fd(const struct engine *engine);

/* Call when engine_fd() is readable and at least every 100 ms. Reads subscriptions and frees what
 * old settings held. Returns 0, or a negative errno once the back end has failed for good; the
 * process must then exit without engine_stop(). */
int engine_update(struct engine *engine, struct error *error);

/* Puts the live settings in force from the next frame on: all of them, or on failure none. */
int engine_apply(struct engine *engine, const struct settings *settings, struct error *error);

/* Empties the sum before the next frame. */
void engine_reset(struct engine *engine);

/* Starts the reply to a `get` of any topic but `status`, or with NULL a snapshot; one of each at a
 * time. Returns 0, -EINVAL for a bad topic, -ENODATA before the first frame, or -ENOMEM. */
int engine_query(struct engine *engine, const char *topic, struct error *error);

/* Moves that reply's CBOR map into an empty message.
 * Returns 0, -EAGAIN while it is being made, or -ENOMEM. */
int engine_take_reply(struct engine *engine, bool is_snapshot, zmq_msg_t *message);

/* The reply to a `get` of `status`, with the object's members. Returns 0 or -ENOMEM. */
int engine_status_reply(struct engine *engine, json_t *status, zmq_msg_t *message);

void engine_observe(struct engine *engine, struct engine_state *state);

/* A new JSON list of the topics that have a subscriber, as of this call. */
json_t *engine_topics(struct engine *engine);

/* Publishes the object's members on the `status` topic, after version, instance and sequence. */
void engine_publish_status(struct engine *engine, json_t *status);
