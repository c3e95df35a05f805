/* submitter.h - takes finished frames from the assembly, through the back end, to the publisher.
 *
 *   submitting thread -steps-> collector -bulk buffers-> read-outs (cube, exposure, snapshot)
 *
 * Only the main thread calls these functions. They leave a request for the submitting thread, which
 * acts on it before its next frame, so the caller need not wait. */
#pragma once
#include "daemon/compute/collector.h"

struct submitter_config {
    struct backend *backend;
    struct assembly *assembly;
    struct publisher *publisher;
    struct result_fields identity; /* See summary_init(). */
    struct core_list compute_cores, publish_cores;
    struct live_settings *live;
    uint64_t timeout_ns; /* After so long, a frame that no other has followed gets its results. */
    int notify_fd;       /* An eventfd, raised when a reply is ready or the back end has failed. */
};

struct submitter;

int submitter_create(struct submitter **out, const struct submitter_config *config,
                     struct error *error);

/* After assembly_close(): publishes what is left, then stops. Frames that the back end has not
 * reached after a second count as dropped. Accepts NULL. */
void submitter_destroy(struct submitter *submitter);

/* Switches to `live` unless that is NULL. With `reset`, also empties the sum. */
void submitter_change(struct submitter *submitter, struct live_settings *live, bool reset);

/* Starts to make the reply to a `get` of the topic, or with NULL a snapshot; one of each at a time.
 * Returns 0, or -ENODATA before the first frame. */
int submitter_query(struct submitter *submitter, const struct named_topic *topic,
                    struct error *error);

/* Hands over that reply. Returns 0, -EAGAIN while it is being made, or -ENOMEM. */
int submitter_take_reply(struct submitter *submitter, bool is_snapshot, struct encoded *message);

/* 0, or -EIO once the back end has failed. */
int submitter_check(struct submitter *submitter, struct error *error);

void submitter_latency(struct submitter *submitter, struct latency_histogram *latency);
