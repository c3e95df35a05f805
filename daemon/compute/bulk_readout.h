/* bulk_readout.h - a thread that turns parcels of one kind into messages, so that moving hundreds
 * of megabytes holds up neither the frames nor the other kinds.
 *
 *   free -claim-> being filled by the back end -dispatch-> being read out -> free
 *
 * Parcels are allocated when first needed. If all are in use, claiming waits: an export is never
 * left out, so a gap in a topic's sequence is always the subscriber's own loss. */
#pragma once
#include <zmq.h>

#include "daemon/publish/encode.h"

enum export_kind {
    EXPORT_CUBE,
    EXPORT_EXPOSURE,
    EXPORT_SNAPSHOT,
    N_EXPORT_KINDS,
};

/* On the exporter's thread. Takes over the message, which is NULL if it could not be made. */
typedef void export_sink(void *context, enum export_kind kind, zmq_msg_t *message);

struct exporter_config {
    enum export_kind kind;
    struct backend *backend;
    struct identity identity;
    struct core_list cores;
    export_sink *sink;
    void *context;
};

struct exporter;

int exporter_create(struct exporter **out, const struct exporter_config *config,
                    struct error *error);
void exporter_destroy(struct exporter *exporter); /* Finishes what was dispatched. Accepts NULL. */

/* The submitting thread. The parcel to fill, or NULL, logged, if there is no memory for it. */
struct parcel *exporter_claim(struct exporter *exporter);

/* The collecting thread, once for each claim and in the same order. Copies the summary and holds
 * the plan. A summary of no frames gives zeros, whatever is in the parcel. */
void exporter_dispatch(struct exporter *exporter, const struct summary *summary, struct plan *plan);
