#include "tools/cli/feed/pipeline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/thread.h"
#include "tools/cli/feed/handoff.h"
#include "tools/cli/stop.h"

enum {
    READ_BYTES = 4 * TPX3_MAX_UNUSED_BYTES, /* With its stamps, it fits a core's cache. */
    N_BATCHES = 16,
    N_FRAMES = 3,
};

struct batch {
    size_t n_stamps;
    struct tpx3_stamp stamps[READ_BYTES / TPX3_WORD_BYTES];
};

struct pipeline {
    struct thread reader;
    struct source *source;
    uint8_t bytes[READ_BYTES];
    struct tpx3_decoder decoder;
    int result;
    struct error error;

    struct handoff decoded;
    struct batch batches[N_BATCHES];

    struct thread sorter;
    struct timeline timeline;

    struct handoff framed;
    struct hit_frame frames[N_FRAMES];
    bool holds_frame;
};

static void *read_and_decode(void *argument)
{
    struct pipeline *pipeline = argument;
    size_t n_bytes = 0;
    for (bool is_end = false; !is_end;) {
        const ssize_t n_read = source_read(pipeline->source, pipeline->bytes + n_bytes,
                                           READ_BYTES - n_bytes, &pipeline->error);
        is_end = n_read <= 0;
        pipeline->result = n_read < 0 ? (int)n_read : 0;
        n_bytes += is_end ? 0 : n_read;
        struct batch *batch = &pipeline->batches[handoff_claim(&pipeline->decoded)];
        const size_t n_used = tpx3_decode(&pipeline->decoder, pipeline->bytes, n_bytes, is_end,
                                          batch->stamps, &batch->n_stamps);
        handoff_commit(&pipeline->decoded);
        n_bytes -= n_used;
        memmove(pipeline->bytes, pipeline->bytes + n_used, n_bytes);
    }
    pipeline->decoder.tally.is_cut &= !stop_requested(); /* That cut is the user's own. */
    handoff_close(&pipeline->decoded);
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

static void *sort_and_bin(void *argument)
{
    struct pipeline *pipeline = argument;
    for (size_t i; handoff_take(&pipeline->decoded, &i); handoff_release(&pipeline->decoded)) {
        const struct batch *batch = &pipeline->batches[i];
        timeline_add(&pipeline->timeline, batch->stamps, batch->n_stamps);
    }
    timeline_finish(&pipeline->timeline);
    handoff_close(&pipeline->framed);
    return NULL;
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
        frame->pixels = malloc(settings->frame_hits * sizeof(*frame->pixels));
        frame->words = malloc(settings->frame_hits * sizeof(*frame->words));
        if (!frame->pixels || !frame->words) {
            return false;
        }
    }
    pipeline->timeline.slices =
        slices_create(settings, (struct frame_sink){claim_frame, commit_frame, pipeline});
    return pipeline->timeline.slices;
}

int pipeline_start(struct pipeline **out, struct source *source, const struct tpx3_settings *tpx3,
                   const struct slices_settings *slices, struct error *error)
{
    struct pipeline *pipeline = calloc(1, sizeof(*pipeline));
    if (!pipeline) {
        return error_set(error, ENOMEM, "out of memory");
    }
    pipeline->source = source;
    pipeline->decoder.settings = *tpx3;
    pipeline->decoded = (struct handoff)HANDOFF_INITIALIZER(N_BATCHES);
    pipeline->framed = (struct handoff)HANDOFF_INITIALIZER(N_FRAMES);
    const struct core_list anywhere = {0};
    int result = allocate(pipeline, slices) ? 0 : error_set(error, ENOMEM, "out of memory");
    if (!result) {
        result = thread_start(&pipeline->sorter, "sorter", anywhere, sort_and_bin, pipeline, error);
    }
    if (!result) {
        result =
            thread_start(&pipeline->reader, "reader", anywhere, read_and_decode, pipeline, error);
    }
    if (result) {
        handoff_close(&pipeline->decoded);
        thread_join(&pipeline->sorter);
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
    thread_join(&pipeline->reader);
    thread_join(&pipeline->sorter);
    *tally = (struct pipeline_tally){pipeline->decoder.tally, pipeline->timeline.tally,
                                     pipeline->timeline.slices->binning.tally};
    const int result = pipeline->result;
    if (result) {
        *error = pipeline->error;
    }
    destroy(pipeline);
    return result;
}
