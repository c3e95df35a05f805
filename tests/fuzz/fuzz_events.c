/* Event messages, from their bytes through a slot to the CPU back end's histograms, which must
 * equal a plain count. The input is one frame: a message starts wherever the magic stands. */
#include <pixhist.h>

#include "kernels/backend.h"
#include "tests/fuzz/fuzzing.h"

enum {
    FIRST_PIXEL = 3,
    N_PIXELS = 9,
    N_BINS = 40,
    MASKED_PIXEL = 2, /* This and the next count from the share's first. */
    DUPLICATE_PIXEL = 5,
};

struct tally {
    uint32_t outcomes[N_OUTCOMES];
    uint32_t counts[2][N_PIXELS][N_BINS];
};

static struct backend *backend;
static struct analysis *analysis;
static struct sum *sum;
static struct bulk_buffer *buffer;
static struct error error;

static void create_backend(void)
{
    const struct backend_config config = {
        .shard = {FIRST_PIXEL, N_PIXELS},
        .columns = 4,
        .n_bins = N_BINS,
        .n_peaks = 2,
        .words = {.bin_bits = 6, .flag_bit = -1, .ignore_mask = 0x300, .ignore_value = 0x100},
        .n_slots = 1,
        .slot_bytes = 2048, /* So small that inputs fill it. */
        .n_streams = 1,
        .n_threads = 1,
    };
    const struct analysis_settings spec = {
        .search = {N_BINS, 0, N_BINS - 1, config.n_peaks, SEARCH_DEFAULT_THRESHOLD, 0, false},
        .searched = SEARCHED_BOTH,
        .mask = (const uint8_t[N_PIXELS]){[MASKED_PIXEL] = 1},
        .maps = {1, {{3, 9}}, .period = N_BINS, .harmonic = 1, .modulation = 1},
    };
    REQUIRE(backend_create_cpu(&backend, &config, &error) == 0);
    REQUIRE(backend->ops->analysis_create(backend, &analysis, &spec, &error) == 0);
    REQUIRE(backend->ops->sum_create(backend, &sum, 1, &error) == 0);
    REQUIRE(backend->ops->buffer_create(backend, &buffer, false, &error) == 0);
}

static uint64_t pixel_of_event(const struct pixhist_events *events, uint32_t index)
{
    const struct pixhist_header *header = &events->header;
    uint64_t offset = 0;
    switch (header->layout) {
    case PIXHIST_LIST:
        return pixhist_table_entry(events, index);
    case PIXHIST_BY_PIXEL:
        offset = index / (header->event_count / header->pixel_count);
        break;
    case PIXHIST_BY_SHOT:
        offset = index % header->pixel_count;
        break;
    default:
        while (index >= pixhist_table_entry(events, offset)) {
            index -= pixhist_table_entry(events, offset++);
        }
    }
    return header->first_pixel + offset;
}

static enum outcome tally_event(struct tally *tally, const struct pixhist_events *events,
                                uint32_t i)
{
    const struct pixhist_header *header = &events->header;
    const uint64_t pixel = pixel_of_event(events, i);
    const uint64_t own = pixel - FIRST_PIXEL;
    uint32_t word = 0;
    memcpy(&word, (const char *)events->words + (size_t)i * header->word_bytes, header->word_bytes);

    const enum outcome outcome =
        own >= N_PIXELS || pixel - header->first_pixel >= header->pixel_count ? OUTCOME_FOREIGN
        : header->part && own == DUPLICATE_PIXEL                              ? OUTCOME_DUPLICATE
        : own == MASKED_PIXEL                                                 ? OUTCOME_MASKED
        : (word & 0x300) == 0x100                                             ? OUTCOME_IGNORED
        : word % 64 >= N_BINS                                                 ? OUTCOME_OUT_OF_RANGE
                                                                              : OUTCOME_BINNED;
    if (outcome == OUTCOME_BINNED) {
        tally->counts[word >> (8 * header->word_bytes - 1)][own][word % 64]++;
    }
    return outcome;
}

/* A message of any part but the first stands for one that repeats a pixel. */
static void store(struct batch *batch, struct tally *tally, const struct pixhist_events *events)
{
    const struct pixhist_header *header = &events->header;
    struct batch_place place;
    if (!header->event_count ||
        !batch_reserve(batch, header, header->part ? N_PIXELS : 0, &place)) {
        return;
    }
    if (header->part) {
        batch_skip(&place, (struct pixel_range){DUPLICATE_PIXEL, 1});
    }
    batch_store(&place, events);

    uint32_t n_own = 0;
    for (uint32_t i = 0; i < header->event_count; i++) {
        const enum outcome outcome = tally_event(tally, events, i);
        tally->outcomes[outcome]++;
        n_own += outcome != OUTCOME_FOREIGN;
    }
    REQUIRE(pixhist_events_within(events, FIRST_PIXEL, N_PIXELS) == n_own);
}

static void receive(struct batch *batch, struct tally *tally, const uint8_t *data, size_t bytes)
{
    void *message = exact_copy(data, bytes);
    struct pixhist_events events;
    if (!pixhist_events_decode(&events, message, bytes)) {
        store(batch, tally, &events);
    }
    free(message);
}

static void compute(struct batch *batch, struct tally *tally)
{
    const struct backend_ops *ops = backend->ops;
    struct results results;
    batch_seal(batch);
    const struct job job = {batch, analysis, sum, .products = PRODUCTS_MAPPED | PRODUCTS_SEARCHED};
    REQUIRE(ops->submit(backend, 0, &job, &error) == 0);
    REQUIRE(ops->read_out_histograms(backend, buffer, &error) == 0);
    REQUIRE(ops->wait(backend, 0, &results, &error) == 0);
    memcpy(tally->outcomes, results.outcomes, sizeof(tally->outcomes));
    REQUIRE(ops->buffer_read(backend, buffer, 0, tally->counts, sizeof(tally->counts), &error) ==
            0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (!backend) {
        create_backend();
    }
    struct batch batch = backend_slot(backend, 0);
    struct tally expected = {0}, found;
    for (const uint8_t *end = data + bytes, *next; data < end; data = next) {
        next = memmem(data + 1, (size_t)(end - data - 1), "PXHE", 4);
        next = next ? next : end;
        receive(&batch, &expected, data, (size_t)(next - data));
    }
    compute(&batch, &found);
    REQUIRE(memcmp(&found, &expected, sizeof(found)) == 0);
    return 0;
}
