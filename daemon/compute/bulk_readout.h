/* bulk_readout.h - a thread that turns the bulk buffers of one kind into messages. Each kind has a
 * thread of its own, so that moving hundreds of megabytes holds up neither the frames nor the other
 * kinds.
 *
 *   free -claim-> being filled by the back end -dispatch-> being read out -> free
 *
 * A buffer is allocated when it is first needed. If all are in use, bulk_readout_claim() waits
 * rather than skip a message, so a gap in a topic's sequence is always the subscriber's own
 * loss. */
#pragma once
#include "daemon/compute/live_settings.h"
#include "daemon/compute/summary.h"
#include "daemon/publish/encode.h"

enum bulk_kind {
    BULK_CUBE,
    BULK_EXPOSURE,
    BULK_SNAPSHOT,
    N_BULK_KINDS,
};

/* Called on the read-out's thread. The sink takes over the message, whose data is NULL if the
 * message could not be made. */
typedef void bulk_sink(void *context, enum bulk_kind kind, struct encoded message);

/* Reports that the back end has failed, from whichever thread finds that out. */
typedef void failure_sink(void *context, const struct error *error);

struct bulk_readout_config {
    enum bulk_kind kind;
    struct backend *backend;
    struct result_fields identity; /* See summary_init(). */
    struct core_list cores;
    bulk_sink *sink;
    failure_sink *failed; /* Called before the sink hears of the message that it cost. */
    void *context;
};

struct bulk_readout;

int bulk_readout_create(struct bulk_readout **out, const struct bulk_readout_config *config,
                        struct error *error);
void bulk_readout_destroy(
    struct bulk_readout *readout); /* Finishes what was dispatched. Accepts NULL. */

/* For the submitting thread. Returns the buffer to fill. If there is no memory for one, or the
 * back end has failed, it reports that and returns NULL. */
struct bulk_buffer *bulk_readout_claim(struct bulk_readout *readout);

/* For the collecting thread, once for each claim and in the same order. Copies the summary and
 * holds the live settings. If the summary has no frames, the message has zeros, whatever the buffer
 * holds. */
void bulk_readout_dispatch(struct bulk_readout *readout, const struct summary *summary,
                           struct live_settings *live);
