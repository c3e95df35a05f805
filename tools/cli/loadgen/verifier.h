/* verifier.h - watches a daemon while a load is sent to it. It scores each published frame on
 * threads of its own, and reads the counters before and after. The functions return 0 or a negative
 * errno. */
#pragma once
#include "proto/counters.h"
#include "support/net/client.h"
#include "tools/cli/loadgen/loss_bound.h"
#include "tools/cli/loadgen/score.h"

struct verifier;

struct observation {
    struct score score;
    struct counters counters; /* How much each rose during the run. */
    struct loss_rules rules;
    uint64_t repeated; /* Frames that were published a second time. */
    bool idle;         /* The daemon was idle at the end. */
    bool sums;         /* It sums frames, so totals and peaks were not judged. */
    char backend[16], device[128];
};

enum verifier_scope {
    VERIFY_FRAMES_ONLY, /* A histogram.window other than 1 is an error. */
    VERIFY_SUMS_TOO,
};

/* Opens a subscriber to the topics, a list that ends with NULL, and returns once it can miss no
 * frame. It also gets other topics. Close *socket if it is set, also on failure. */
int verifier_subscribe(void **socket, const char *endpoint, const char *const *topics, int queue,
                       const struct client_control *control, struct error *error);

/* Checks that the daemon's settings suit the load, and returns once no frame can be missed.
 * The settled load and `control` must outlive the verifier. The subscription uses the context and
 * the keys of `control`. */
int verifier_create(struct verifier **out, const struct load *load, const char *publish_endpoint,
                    const struct client_control *control, enum verifier_scope scope,
                    struct error *error);

/* Call this after the sender has finished. It waits until the daemon has received `n_messages` and
 * published its frames, or has made no progress for the control timeout. */
int verifier_finish(struct verifier *verifier, uint64_t n_messages, struct observation *seen,
                    struct error *error);

uint64_t verifier_peaks_bytes(const struct verifier *verifier); /* Received so far. */

void verifier_destroy(struct verifier *verifier); /* Accepts NULL. */
