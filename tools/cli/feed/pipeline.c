#include "tools/cli/feed/pipeline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"
#include "support/thread.h"
#include "tools/cli/feed/bulk.h"
#include "tools/cli/feed/handoff.h"
#include "tools/cli/stop.h"

enum {
    READ_BYTES = 1 << 19,
    N_PIECES = 4,
    N_BATCHES = 6,
    N_PARCELS = 8,
    N_FRAMES = 3,
    N_THREADS = 4,
};

/* What was read follows room for the bytes that the decoder has left over. */
struct piece {
    bool is_end, is_pause; /* After these bytes. */
    size_t n_read;
    uint8_t bytes[TPX3_MAX_UNUSED_BYTES + READ_BYTES];
};

struct batch {
    bool is_pause; /* After these stamps. */
    size_t n_stamps;
    struct tpx3_stamp stamps[(TPX3_MAX_UNUSED_BYTES + READ_BYTES) / TPX3_WORD_BYTES];
};

struct pipeline {
    struct thread threads[N_THREADS];

    struct source *source;
    int result;
    struct error error;
    struct handoff read;
    struct piece pieces[N_PIECES];

    struct tpx3_decoder decoder;
    uint8_t unused[TPX3_MAX_UNUSED_BYTES];
    struct handoff decoded;
    struct batch batches[N_BATCHES];

    struct timeline timeline;
    struct handoff sorted;
    struct parcel parcels[N_PARCELS];

    struct framer framer;
    struct handoff framed;
    struct hit_frame frames[N_FRAMES];
    bool holds_frame;
};

static void *run_reader(void *argument)
{
    struct pipeline *pipeline = argument;
    for (bool is_end = false, is_pause = false; !is_end; handoff_commit(&pipeline->read)) {
        struct piece *piece = &pipeline->pieces[handoff_claim(&pipeline->read)];
        is_pause = !is_pause && source_pauses(pipeline->source);
        const ssize_t n_read =
            is_pause ? 0
                     : source_read(pipeline->source, piece->bytes + TPX3_MAX_UNUSED_BYTES,
                                   READ_BYTES, &pipeline->error);
        is_end = !is_pause && n_read <= 0;
        pipeline->result = (int)MIN(n_read, 0);
        piece->is_end = is_end;
        piece->is_pause = is_pause;
        piece->n_read = MAX(n_read, 0);
    }
    handoff_close(&pipeline->read);
    return NULL;
}

static void *run_decoder(void *argument)
{
    struct pipeline *pipeline = argument;
    size_t n_unused = 0;
    for (size_t i; handoff_take(&pipeline->read, &i); handoff_release(&pipeline->read)) {
        struct piece *piece = &pipeline->pieces[i];
        uint8_t *bytes = piece->bytes + TPX3_MAX_UNUSED_BYTES - n_unused;
        memcpy(bytes, pipeline->unused, n_unused);
        n_unused += piece->n_read;
        struct batch *batch = &pipeline->batches[handoff_claim(&pipeline->decoded)];
        /* Within a chunk, it is the line that has stalled and not the camera. */
        batch->is_pause = piece->is_pause && tpx3_is_whole_chunk(bytes, n_unused);
        const size_t n_used =
            tpx3_decode(&pipeline->decoder, bytes, n_unused, piece->is_end || batch->is_pause,
                        batch->stamps, &batch->n_stamps);
        handoff_commit(&pipeline->decoded);
        n_unused -= n_used;
        memcpy(pipeline->unused, bytes + n_used, n_unused);
    }
    pipeline->decoder.tally.is_cut &= !stop_requested(); /* That cut is the user's own. */
    handoff_close(&pipeline->decoded);
    return NULL;
}

static struct parcel *exchange_parcel(void *context, struct parcel *parcel)
{
    struct pipeline *pipeline = context;
    if (parcel) {
        handoff_commit(&pipeline->sorted);
    }
    return &pipeline->parcels[handoff_claim(&pipeline->sorted)];
}

static void *run_sorter(void *argument)
{
    struct pipeline *pipeline = argument;
    for (size_t i; handoff_take(&pipeline->decoded, &i); handoff_release(&pipeline->decoded)) {
        const struct batch *batch = &pipeline->batches[i];
        timeline_add(&pipeline->timeline, batch->stamps, batch->n_stamps);
        if (batch->is_pause) {
            timeline_pause(&pipeline->timeline);
        }
    }
    timeline_finish(&pipeline->timeline);
    handoff_close(&pipeline->sorted);
    return NULL;
}

static struct hit_frame *claim_frame(void *context)
{
    struct pipeline *pipeline = context;
    return &pipeline->frames[handoff_claim(&pipeline->framed)];
}

static void commit_frame(void *context)
{
    handoff_commit(&((struct pipeline *)context)->framed);
}

static void *run_framer(void *argument)
{
    struct pipeline *pipeline = argument;
    for (size_t i; handoff_take(&pipeline->sorted, &i); handoff_release(&pipeline->sorted)) {
        framer_follow(&pipeline->framer, &pipeline->parcels[i]);
    }
    handoff_close(&pipeline->framed);
    return NULL;
}

static void join_threads(struct pipeline *pipeline)
{
    for (size_t i = 0; i < N_THREADS; i++) {
        thread_join(&pipeline->threads[i]);
    }
}

/* From the last to the first, so that nothing is read unless all have started. */
static int start_threads(struct pipeline *pipeline, struct error *error)
{
    const struct {
        const char *name;
        void *(*run)(void *);
        struct handoff *output;
    } stages[N_THREADS] = {
        {"framer", run_framer, &pipeline->framed},
        {"sorter", run_sorter, &pipeline->sorted},
        {"decoder", run_decoder, &pipeline->decoded},
        {"reader", run_reader, &pipeline->read},
    };
    for (size_t i = 0; i < N_THREADS; i++) {
        const int result = thread_start(&pipeline->threads[i], stages[i].name,
                                        (struct core_list){0}, stages[i].run, pipeline, error);
        if (result) {
            handoff_close(stages[i].output);
            join_threads(pipeline);
            return result;
        }
    }
    return 0;
}

static void destroy(struct pipeline *pipeline)
{
    for (size_t i = 0; i < N_FRAMES; i++) {
        free(pipeline->frames[i].pixels);
        free(pipeline->frames[i].words);
    }
    slices_destroy(pipeline->timeline.slices);
    free(pipeline);
}

static bool allocate(struct pipeline *pipeline, const struct slices_settings *settings)
{
    for (struct hit_frame *frame = pipeline->frames; frame < pipeline->frames + N_FRAMES; frame++) {
        frame->pixels = bulk_calloc(settings->framing.frame_hits, sizeof(*frame->pixels));
        frame->words = bulk_calloc(settings->framing.frame_hits, sizeof(*frame->words));
        if (!frame->pixels || !frame->words) {
            return false;
        }
    }
    pipeline->timeline.slices =
        slices_create(settings, (struct parcel_post){exchange_parcel, pipeline, N_PARCELS});
    return pipeline->timeline.slices;
}

int pipeline_start(struct pipeline **out, struct source *source, const struct tpx3_settings *tpx3,
                   const struct slices_settings *slices, struct error *error)
{
    struct pipeline *pipeline = bulk_calloc(1, sizeof(*pipeline));
    if (!pipeline) {
        return error_set(error, ENOMEM, "out of memory");
    }
    pipeline->source = source;
    pipeline->decoder.settings = *tpx3;
    pipeline->read = (struct handoff)HANDOFF_INITIALIZER(N_PIECES);
    pipeline->decoded = (struct handoff)HANDOFF_INITIALIZER(N_BATCHES);
    pipeline->sorted = (struct handoff)HANDOFF_INITIALIZER(N_PARCELS);
    pipeline->framed = (struct handoff)HANDOFF_INITIALIZER(N_FRAMES);
    framer_init(&pipeline->framer, &slices->framing,
                (struct frame_sink){claim_frame, commit_frame, pipeline});
    const int result = allocate(pipeline, slices) ? start_threads(pipeline, error)
                                                  : error_set(error, ENOMEM, "out of memory");
    if (result) {
        destroy(pipeline);
        return result;
    }
    *out = pipeline;
    return 0;
}

const struct hit_frame *pipeline_take(struct pipeline *pipeline)
{
    if (pipeline->holds_frame) {
        handoff_release(&pipeline->framed);
    }
    size_t number;
    pipeline->holds_frame = handoff_take(&pipeline->framed, &number);
    return pipeline->holds_frame ? &pipeline->frames[number] : NULL;
}

int pipeline_finish(struct pipeline *pipeline, struct pipeline_tally *tally, struct error *error)
{
    join_threads(pipeline);
    *tally = (struct pipeline_tally){pipeline->decoder.tally, pipeline->timeline.tally,
                                     pipeline->framer.binning.tally};
    const int result = pipeline->result;
    if (result) {
        *error = pipeline->error;
    }
    destroy(pipeline);
    return result;
}
