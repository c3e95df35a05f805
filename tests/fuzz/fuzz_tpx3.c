/* Timepix3 streams: each byte is used, each hit comes out once with a pixel and a word that make
 * sense, and where the pieces end changes nothing. The first two bytes choose the settings. */
#include "support/numbers.h"
#include "tests/fuzz/fuzzing.h"
#include "tools/cli/feed/timeline.h"

enum {
    N_BINS = 100,
    FRAME_HITS = 7,
};

struct sink {
    struct parcel parcel;
    struct framer *framer;
    struct hit_frame frame;
    uint32_t pixels[FRAME_HITS], words[FRAME_HITS], n_pixels;
    bool is_claimed, has_ended;
    uint64_t n_hits, digest;
};

static struct hit_frame *claim(void *context)
{
    struct sink *sink = context;
    REQUIRE(!sink->is_claimed && !sink->has_ended);
    sink->is_claimed = true;
    sink->frame = (struct hit_frame){.pixels = sink->pixels, .words = sink->words};
    return &sink->frame;
}

static void commit(void *context)
{
    struct sink *sink = context;
    REQUIRE(sink->is_claimed && sink->frame.n_hits <= FRAME_HITS);
    sink->is_claimed = false;
    sink->has_ended = sink->frame.is_last;
    sink->n_hits += sink->frame.n_hits;
    sink->digest = sink->digest * 31 + sink->frame.time_ns;
    for (size_t i = 0; i < sink->frame.n_hits; i++) {
        const uint32_t word = sink->words[i];
        REQUIRE(sink->pixels[i] <= sink->n_pixels);
        REQUIRE(word < N_BINS || word == BINNING_INVALID || word == BINNING_OUT_OF_RANGE);
        sink->digest = sink->digest * 31 + ((uint64_t)sink->pixels[i] << 32 | word);
    }
}

static struct parcel *follow(void *context, struct parcel *parcel)
{
    struct sink *sink = context;
    if (parcel) {
        framer_follow(sink->framer, parcel);
    }
    return &sink->parcel;
}

static void decode_in_pieces(struct tpx3_decoder *decoder, struct timeline *timeline,
                             const uint8_t *data, size_t bytes, size_t piece)
{
    size_t used = 0, end = 0;
    do {
        end = MIN(end + piece, bytes);
        uint8_t *copy = exact_copy(data + used, end - used);
        struct tpx3_stamp *stamps = malloc((end - used) / TPX3_WORD_BYTES * sizeof(*stamps) + 1);
        REQUIRE(stamps);
        size_t n_stamps;
        used += tpx3_decode(decoder, copy, end - used, end == bytes, stamps, &n_stamps);
        REQUIRE(used <= end && end - used < TPX3_MAX_UNUSED_BYTES);
        timeline_add(timeline, stamps, n_stamps);
        free(stamps);
        free(copy);
    } while (end < bytes);
    REQUIRE(used == bytes && decoder->tally.n_bytes == bytes);
}

static uint64_t play(uint8_t choices, const uint8_t *data, size_t bytes, size_t piece)
{
    struct tpx3_decoder decoder = {
        .settings = {choices & 1 ? 4 : 1, choices & 2, choices >> 2 & 3, choices & 16}};
    const struct slices_settings settings = {
        .framing = {.binning = {choices & 32 ? MEASURE_TOT : MEASURE_TOF, N_BINS,
                                choices & 64 ? 0.1 : 1e5},
                    .frame_ms = choices & 128 ? 250.5 : 1e5,
                    .frame_hits = FRAME_HITS},
        .hold_ms = 2,
        .held_hits = choices & 2 ? 4 * FRAMER_BLOCK_HITS : 0,
    };
    const uint32_t side = tpx3_side(&decoder.settings);
    struct sink sink = {.n_pixels = side * side, .framer = calloc(1, sizeof(struct framer))};
    REQUIRE(sink.framer);
    framer_init(sink.framer, &settings.framing, (struct frame_sink){claim, commit, &sink});
    struct timeline timeline = {
        .slices = slices_create(&settings, (struct parcel_post){follow, &sink, 1})};
    REQUIRE(timeline.slices);
    decode_in_pieces(&decoder, &timeline, data, bytes, piece);
    timeline_finish(&timeline);
    slices_destroy(timeline.slices);
    free(sink.framer);

    const struct tpx3_tally *tally = &decoder.tally;
    REQUIRE(sink.n_hits == tally->n_hits && !sink.is_claimed && (sink.has_ended || !sink.n_hits));
    REQUIRE(tally->n_damaged_bytes + (tally->n_hits + tally->n_chunks) * TPX3_WORD_BYTES <= bytes);
    REQUIRE(!tally->n_chunks || tpx3_guess_chips(data, bytes));
    return sink.digest ^ tally->n_damaged_bytes ^ tally->n_damaged_places << 16 ^
           tally->first_damaged_byte << 32 ^ (uint64_t)tally->is_cut << 63;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (bytes >= 2) {
        const uint64_t at_once = play(data[0], data + 2, bytes - 2, bytes);
        REQUIRE(play(data[0], data + 2, bytes - 2, data[1] + 1) == at_once);
    }
    return 0;
}
