/* submitter.h - takes finished frames from the intake, through the back end, to the publisher.
 *
 *   submitting thread -steps-> collector -parcels-> an exporter each for cubes, exposures,
 * snapshots
 *
 * These calls are the main thread's. A request is left for the submitting thread, which acts on it
 * before its next frame, so none of them waits. */
#pragma once
#include "daemon/compute/collector.h"

struct pipeline_config {
    struct backend *backend;
    struct intake *intake;
    struct publisher *publisher;
    struct identity identity;
    struct core_list compute_cores, publish_cores;
    struct plan *plan;
    int notify_fd; /* An eventfd, raised when a snapshot is ready or the back end has failed. */
};

struct pipeline;

int pipeline_create(struct pipeline **out, const struct pipeline_config *config,
                    struct error *error);

/* After intake_close(): publishes what is left, then stops. Frames that the back end has not
 * reached after a second count as dropped. Accepts NULL. */
void pipeline_destroy(struct pipeline *pipeline);

/* Switches to the plan unless that is NULL, and with `reset` empties the sum. */
void pipeline_change(struct pipeline *pipeline, struct plan *plan, bool reset);

/* As engine_snapshot_start() and engine_snapshot_take(). */
int pipeline_snapshot_start(struct pipeline *pipeline, struct error *error);
int pipeline_snapshot_take(struct pipeline *pipeline, zmq_msg_t *message);

/* 0, or -EIO once the back end has failed. */
int pipeline_check(struct pipeline *pipeline, struct error *error);

void pipeline_latency(struct pipeline *pipeline, struct latency *latency);
