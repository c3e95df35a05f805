/* collector.h - the thread that waits for the back end's jobs in order, counts their outcome, frees
 * their slots and publishes their results. The submitting thread tells it what to wait for by
 * pushing steps onto a queue. */
#pragma once
#include "daemon/compute/bulk_readout.h"
#include "daemon/compute/messages.h"
#include "support/latency_histogram.h"

enum step_kind {
    STEP_FRAME,   /* A job with a frame has been submitted. */
    STEP_OVERDUE, /* One without, for the results that the last frame did not get. */
    STEP_GET,     /* One without, to answer `get`. */
    /* The back end is copying the histograms of the last frame's sum into a bulk buffer. */
    STEP_READOUT,
    STEP_RESET, /* The sum has been emptied. */
};

struct step {
    enum step_kind kind;
    struct live_settings *live; /* The collector takes over the hold on it. */
    /* The read-out whose claimed buffer the collector must dispatch, or NULL. */
    struct bulk_readout *readout;

    /* For a job. */
    uint32_t stream;
    struct wanted_topics wanted;
    bool has_results; /* False for a frame that the pace denies them. */

    /* STEP_FRAME only. */
    struct assembled_frame frame;
    bool restart;
};

/* Takes over the reply to a `get`, whose data is NULL if it could not be made. */
typedef void reply_sink(void *context, struct encoded reply);

struct collector_config {
    struct backend *backend;
    struct assembly *assembly;
    struct publisher *publisher;
    struct result_fields identity; /* See summary_init(). */
    struct core_list cores;
    failure_sink *failed;
    reply_sink *replied;
    void *context;
};

struct collector;

int collector_create(struct collector **out, const struct collector_config *config,
                     struct error *error);
void collector_destroy(struct collector *collector); /* Finishes the steps first. Accepts NULL. */

/* For the submitting thread. Waits until the queue has room for a step. For a job it also waits
 * until its stream is free, and sets the step's `stream`. The caller fills in the rest and then
 * calls collector_push(). */
struct step *collector_next(struct collector *collector, enum step_kind kind);
void collector_push(struct collector *collector);

/* For the submitting thread. Returns the stream that the next frame will get, which may still be
 * busy. */
uint32_t collector_next_stream(const struct collector *collector);

/* Any thread. */
void collector_latency(struct collector *collector, struct latency_histogram *latency);
