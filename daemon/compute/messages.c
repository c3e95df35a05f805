#include "daemon/compute/messages.h"

#include <string.h>

enum {
    PLAIN_REGIONS = RESULT_PIXEL | RESULT_REGION,
};

static unsigned product_of(enum result_kind kind)
{
    switch (kind) {
    case RESULT_PEAKS:
        return PRODUCT_PEAKS;
    case RESULT_POINTS:
        return PRODUCT_POINTS;
    case RESULT_COUNTS:
        return PRODUCT_COUNTS;
    case RESULT_MEAN:
        return PRODUCT_MEAN;
    case RESULT_PHASOR:
        return PRODUCT_PHASOR;
    default:
        return 0;
    }
}

unsigned messages_products(const struct wanted_topics *wanted)
{
    unsigned products = wanted->peaks ? PRODUCT_PEAKS : 0;
    for (uint32_t i = 0; i < wanted->n_named; i++) {
        products |= product_of(wanted->named[i].kind);
    }
    return products;
}

void messages_order(struct job *job, struct job_regions *room, const struct wanted_topics *wanted)
{
    job->products = messages_products(wanted);
    job->regions = room->regions;
    job->spectra = room->spectra;
    for (uint32_t i = 0; i < wanted->n_named; i++) {
        if (wanted->named[i].kind & PLAIN_REGIONS) {
            room->regions[job->n_regions++] = wanted->named[i].region;
        } else if (wanted->named[i].kind == RESULT_SPECTRUM) {
            room->spectra[job->n_spectra++] = wanted->named[i].region;
        }
    }
}

void messages_leave_out_regions(struct job *job, struct wanted_topics *wanted)
{
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < wanted->n_named; i++) {
        if (!(wanted->named[i].kind & (PLAIN_REGIONS | RESULT_SPECTRUM))) {
            wanted->named[n_kept++] = wanted->named[i];
        }
    }
    wanted->n_named = n_kept;
    job->n_regions = job->n_spectra = 0;
}

static void set_peaks(struct result_fields *fields, const struct results *results)
{
    fields->max_peaks = results->n_peaks;
    fields->count.data = results->count;
    fields->position.data = results->position;
    fields->counts.data = results->counts;
    fields->width.data = results->width;
    fields->background.data = results->background;
    fields->significance.data = results->significance;
    fields->value.data = results->value;
    fields->valid.data = results->valid;
    fields->invalid.data = results->invalid;
}

static void set_points(struct result_fields *fields, const struct points *points)
{
    fields->n_points = *points->n_points;
    fields->pixel.data = points->pixel;
    fields->position.data = points->position;
    fields->counts.data = points->counts;
    fields->width.data = points->width;
    fields->background.data = points->background;
    fields->significance.data = points->significance;
    fields->value.data = points->value;
}

static void set_map(struct result *result, const struct live_settings *live,
                    const struct maps *maps)
{
    struct result_fields *fields = &result->fields;
    fields->n_windows = live->n_windows;
    for (uint32_t i = 0; i < live->n_windows; i++) {
        fields->names[i].data = live->window_names[i];
    }
    fields->counts.data = maps->phasor_counts;
    if (result->kind == RESULT_COUNTS) {
        fields->counts.type = unsigned_type(*maps->counts_bytes);
        fields->counts.data = maps->counts;
    }
    fields->mean.data = maps->mean;
    fields->spread.data = maps->spread;
    fields->value.data = maps->value;
    fields->g.data = maps->g;
    fields->s.data = maps->s;
}

static void set_spectrum(struct result *result, const struct live_settings *live,
                         const double *spectra, size_t place)
{
    struct result_fields *fields = &result->fields;
    fields->start = live->spectrum.start;
    fields->step = live->spectrum.step;
    fields->n_steps = live->spectrum.n_steps;
    fields->valid.data = spectra + 2 * place * fields->n_steps;
    fields->invalid.data = spectra + (2 * place + 1) * fields->n_steps;
    if (live->calibration.kind == CALIBRATION_NONE) {
        result_set_unit(result, "bin");
    }
}

/* Fills the room that the encoder has left for an array of u32. */
static void fill_narrow(const struct pixhist_array *array, const uint64_t *counts, size_t n_bins)
{
    for (size_t bin = 0; bin < n_bins; bin++) {
        const uint32_t count = (uint32_t)counts[bin];
        memcpy((char *)array->data + bin * sizeof(count), &count, sizeof(count));
    }
}

struct written {
    struct encoded encoded;
    uint64_t latency_ns;
};

/* `place` counts the topics before this one whose results lie in the same array. */
static struct written write_message(const struct message_source *source, const char *topic,
                                    enum result_kind kind, size_t place, uint64_t sequence)
{
    const struct results *results = source->results;
    const size_t n_bins = source->frame->bins;
    const uint64_t *counts = kind & PLAIN_REGIONS ? results->regions + 2 * place * n_bins : NULL;
    struct result result = {kind, *source->frame, .last_message_ns = source->last_message_ns};
    result.fields.sequence = sequence;
    if (source->live->calibration.kind != CALIBRATION_NONE) {
        result_set_unit(&result, source->live->unit);
    }
    if (kind == RESULT_PEAKS) {
        set_peaks(&result.fields, results);
    } else if (kind == RESULT_POINTS) {
        set_points(&result.fields, &results->points);
    } else if (kind == RESULT_SPECTRUM) {
        set_spectrum(&result, source->live, results->spectra, place);
    } else if (kind == RESULT_REGION) {
        result.fields.valid.data = counts;
        result.fields.invalid.data = counts + n_bins;
    } else if (kind != RESULT_PIXEL) {
        set_map(&result, source->live, &results->maps);
    }
    struct encoded encoded;
    if (encode_result(&encoded, topic, &result) == 0 && kind == RESULT_PIXEL) {
        fill_narrow(&result.fields.valid, counts, n_bins);
        fill_narrow(&result.fields.invalid, counts + n_bins, n_bins);
    }
    return (struct written){encoded, result.fields.latency_ns};
}

static void send_written(struct publisher *publisher, struct written message, uint64_t *latency_ns)
{
    if (message.encoded.data) {
        publisher_send_encoded(publisher, message.encoded);
    }
    *latency_ns = *latency_ns ? *latency_ns : message.latency_ns;
}

uint64_t messages_publish(struct publisher *publisher, const struct message_source *source,
                          uint64_t sequence)
{
    uint64_t latency_ns = 0;
    if (source->wanted->peaks) {
        send_written(publisher,
                     write_message(source, TOPIC_NAMES[TOPIC_PEAKS], RESULT_PEAKS, 0, sequence),
                     &latency_ns);
    }
    size_t n_regions = 0, n_spectra = 0;
    for (uint32_t i = 0; i < source->wanted->n_named; i++) {
        const struct named_topic *topic = &source->wanted->named[i];
        const size_t place = topic->kind & PLAIN_REGIONS ? n_regions : n_spectra;
        if (publisher_take_sequence(publisher, topic->name, &sequence)) {
            send_written(publisher,
                         write_message(source, topic->name, topic->kind, place, sequence),
                         &latency_ns);
        }
        n_regions += (topic->kind & PLAIN_REGIONS) != 0;
        n_spectra += topic->kind == RESULT_SPECTRUM;
    }
    return latency_ns;
}

struct encoded messages_reply(const struct message_source *source)
{
    if (source->wanted->n_named == 0) {
        return (struct encoded){0};
    }
    return write_message(source, NULL, source->wanted->named[0].kind, 0, NO_SEQUENCE).encoded;
}
