#include "daemon/compute/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/trace.h"

enum {
    MAX_STEPS = 2 * BACKEND_MAX_STREAMS,
};

struct collector {
    struct collector_config config;
    struct thread thread;
    struct summary summary;   /* Of the last frame collected. */
    uint64_t last_message_ns; /* Likewise. */
    uint64_t n_results;       /* Frames that have had them, or would have with a subscriber. */
    struct log_limit limits[N_COUNTERS];
    struct step steps[MAX_STEPS];

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t has_step, has_room;
    uint64_t n_pushed, n_done;
    uint64_t n_frames_pushed, n_frames_done;
    uint64_t n_to_spare_stream; /* Once so many steps are done, no job is on the spare stream. */
    bool stopping;
    struct latency_histogram latency;
};

static void log_missing(struct collector *collector)
{
    const struct summary *summary = &collector->summary;
    const struct pixel_range shard = collector->config.backend->config.shard;
    struct log_limit *limit = &collector->limits[FRAMES_INCOMPLETE];
    if (clock_now_ns() < limit->next_ns) {
        limit->n_held_back++; /* A dead module must not cost every frame the search below. */
        return;
    }
    uint32_t first = shard.count, last = 0, n_missing = 0;
    for (uint32_t pixel = 0; pixel < shard.count; pixel++) {
        if (summary->flags[pixel] & PIXHIST_MISSING) {
            first = MIN(first, pixel);
            last = pixel;
            n_missing++;
        }
    }
    log_limited(limit, COUNTERS[FRAMES_INCOMPLETE].name,
                "run %" PRIu64 ", frame %" PRIu64 ": data is missing for %u of pixels %u-%u",
                summary->fields.run, summary->fields.frame, n_missing, shard.first + first,
                shard.first + last);
}

static struct counters count_frame(struct collector *collector, const uint32_t *outcomes)
{
    static const struct {
        enum counter counter;
        const char *cause; /* Set for a loss that the user did not ask for. */
    } LEDGER[N_OUTCOMES] = {
        [OUTCOME_FOREIGN] = {EVENTS_FOREIGN, "are not this daemon's, or are listed for a pixel "
                                             "outside their message's range"},
        [OUTCOME_DUPLICATE] = {EVENTS_DUPLICATE, "are in a part that had come before"},
        [OUTCOME_MASKED] = {EVENTS_MASKED, NULL},
        [OUTCOME_IGNORED] = {EVENTS_IGNORED, NULL},
        [OUTCOME_OUT_OF_RANGE] = {EVENTS_OUT_OF_RANGE, "have a bin at or past detector.bins; check "
                                                       "it and the events.* settings"},
        [OUTCOME_BINNED] = {EVENTS_BINNED, NULL},
    };
    struct counters counted = {.value[FRAMES_PUBLISHED] = 1};
    for (enum outcome outcome = 0; outcome < N_OUTCOMES; outcome++) {
        const enum counter counter = LEDGER[outcome].counter;
        counted.value[counter] = outcomes[outcome];
        if (outcomes[outcome] && LEDGER[outcome].cause) {
            log_limited(&collector->limits[counter], COUNTERS[counter].name,
                        "run %" PRIu64 ", frame %" PRIu64 ": %u events %s",
                        collector->summary.fields.run, collector->summary.fields.frame,
                        outcomes[outcome], LEDGER[outcome].cause);
        }
    }
    if (!collector->summary.fields.complete) {
        counted.value[FRAMES_INCOMPLETE] = 1;
        log_missing(collector);
    }
    return counted;
}

static void collect_frame(struct collector *collector, const struct step *step,
                          const struct results *results)
{
    struct summary *summary = &collector->summary;
    struct sum_contents *contents = step->live->accumulator->contents;
    summary_set_frame(summary, &step->frame, step->live->mask, results->saturated);
    summary->fields.received_ns = clock_unix_ns() - (clock_now_ns() - step->frame.first_ns);
    const struct held_frame held = {summary->fields.frame, summary->fields.complete};
    sum_contents_add(contents, step->restart, held, summary->flags);
    summary_set_sum(summary, contents);
    collector->last_message_ns = step->frame.last_ns;

    /* The frame is counted before it is sent, so that a client that has seen it finds it in the
     * counters. */
    const struct counters counted = count_frame(collector, results->outcomes);
    assembly_release(collector->config.assembly, &counted);
}

static int collect_job(struct collector *collector, const struct step *step, uint64_t *latency_ns,
                       struct error *error)
{
    struct backend *backend = collector->config.backend;
    struct results results;
    const int err = backend->ops->wait(backend, step->stream, &results, error);
    if (err) {
        return err;
    }
    trace_begin("publish");
    if (step->kind == STEP_FRAME) {
        collect_frame(collector, step, &results);
    }
    if (step->has_results && (messages_products(&step->wanted) & PRODUCT_PEAKS)) {
        summary_count_presence(&collector->summary, step->live->accumulator->contents);
    }
    const struct message_source source = {&collector->summary.fields, collector->last_message_ns,
                                          step->live, &step->wanted, &results};
    if (step->kind == STEP_GET) {
        collector->config.replied(collector->config.context, messages_reply(&source));
    } else if (step->has_results) {
        *latency_ns =
            messages_publish(collector->config.publisher, &source, collector->n_results++);
    }
    *latency_ns = *latency_ns ? *latency_ns : clock_now_ns() - collector->last_message_ns;
    trace_end();
    return 0;
}

static bool is_job(enum step_kind kind)
{
    return kind == STEP_FRAME || kind == STEP_OVERDUE || kind == STEP_GET;
}

/* Returns NULL when it is time to stop. */
static const struct step *await_step(struct collector *collector)
{
    pthread_mutex_lock(&collector->mutex);
    while (collector->n_done == collector->n_pushed && !collector->stopping) {
        pthread_cond_wait(&collector->has_step, &collector->mutex);
    }
    const bool any = collector->n_done < collector->n_pushed;
    pthread_mutex_unlock(&collector->mutex);
    return any ? &collector->steps[collector->n_done % MAX_STEPS] : NULL;
}

static void finish_step(struct collector *collector, const struct step *step, uint64_t latency_ns)
{
    if (step->readout) {
        summary_count_presence(&collector->summary, step->live->accumulator->contents);
        bulk_readout_dispatch(step->readout, &collector->summary, step->live);
    }
    live_settings_release(step->live);

    pthread_mutex_lock(&collector->mutex);
    if (step->kind == STEP_FRAME) {
        collector->n_frames_done++;
        latency_histogram_add(&collector->latency, latency_ns);
    }
    collector->n_done++;
    pthread_cond_signal(&collector->has_room);
    pthread_mutex_unlock(&collector->mutex);
}

static void *run(void *argument)
{
    struct collector *collector = argument;
    for (const struct step *step; (step = await_step(collector));) {
        uint64_t latency_ns = 0;
        struct error error;
        if (is_job(step->kind) && collect_job(collector, step, &latency_ns, &error)) {
            collector->config.failed(collector->config.context, &error);
            break;
        }
        if (step->kind == STEP_RESET) {
            summary_set_empty(&collector->summary, step->live->mask);
        }
        finish_step(collector, step, latency_ns);
    }
    return NULL;
}

int collector_create(struct collector **out, const struct collector_config *config,
                     struct error *error)
{
    struct collector *collector = calloc(1, sizeof(*collector));
    if (!collector) {
        return error_set(error, ENOMEM, "no memory for the collector");
    }
    collector->config = *config;
    pthread_mutex_init(&collector->mutex, NULL);
    pthread_cond_init(&collector->has_step, NULL);
    pthread_cond_init(&collector->has_room, NULL);
    const int err =
        summary_init(&collector->summary, &config->identity)
            ? thread_start(&collector->thread, "collect", config->cores, run, collector, error)
            : error_set(error, ENOMEM, "no memory for the collector");
    if (err) {
        collector_destroy(collector);
        return err;
    }
    *out = collector;
    return 0;
}

void collector_destroy(struct collector *collector)
{
    if (!collector) {
        return;
    }
    pthread_mutex_lock(&collector->mutex);
    collector->stopping = true;
    pthread_cond_signal(&collector->has_step);
    pthread_mutex_unlock(&collector->mutex);
    thread_join(&collector->thread);
    summary_clear(&collector->summary);
    free(collector);
}

uint32_t collector_next_stream(const struct collector *collector)
{
    return (uint32_t)(collector->n_frames_pushed % collector->config.backend->config.n_streams);
}

struct step *collector_next(struct collector *collector, enum step_kind kind)
{
    const uint32_t n_streams = collector->config.backend->config.n_streams;
    const bool needs_spare = is_job(kind) && kind != STEP_FRAME;
    pthread_mutex_lock(&collector->mutex);
    while (collector->n_pushed - collector->n_done == MAX_STEPS ||
           (needs_spare && collector->n_done < collector->n_to_spare_stream) ||
           (kind == STEP_FRAME &&
            collector->n_frames_pushed - collector->n_frames_done == n_streams)) {
        pthread_cond_wait(&collector->has_room, &collector->mutex);
    }
    struct step *step = &collector->steps[collector->n_pushed % MAX_STEPS];
    step->kind = kind;
    step->live = NULL;
    step->readout = NULL;
    step->stream = needs_spare ? n_streams : collector_next_stream(collector);
    if (needs_spare) {
        collector->n_to_spare_stream = collector->n_pushed + 1;
    }
    pthread_mutex_unlock(&collector->mutex);
    return step;
}

void collector_push(struct collector *collector)
{
    pthread_mutex_lock(&collector->mutex);
    collector->n_frames_pushed +=
        collector->steps[collector->n_pushed++ % MAX_STEPS].kind == STEP_FRAME;
    pthread_cond_signal(&collector->has_step);
    pthread_mutex_unlock(&collector->mutex);
}

void collector_latency(struct collector *collector, struct latency_histogram *latency)
{
    pthread_mutex_lock(&collector->mutex);
    *latency = collector->latency;
    pthread_mutex_unlock(&collector->mutex);
}
