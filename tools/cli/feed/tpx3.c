#include "tools/cli/feed/tpx3.h"

#include <string.h>

#include "support/numbers.h"
#include "tools/cli/feed/bulk.h"

enum {
    CHIP_SIDE = 256,
    QUAD_CHIPS = 4,
    MAGIC_BYTES = 4,
    SOUND_WORDS = 8, /* So many of known types in a row are taken to be no noise. */
    GROUP_WORDS = 32,
    FINE_PER_HIT_STEP = 6,
    FINE_PER_TDC_STEP = 12,
};

/* A word's top four bits. */
enum word_type {
    WORD_GLOBAL_TIME = 0x4,
    WORD_READOUT_CONTROL = 0x5,
    WORD_EDGE = 0x6,
    WORD_CHIP_CONTROL = 0x7,
    WORD_COUNTING = 0xA,
    WORD_HIT = 0xB,
};

static const char MAGIC[MAGIC_BYTES] = {'T', 'P', 'X', '3'};

/* The chip's pixel (x, y) is origin + x * x_step + y * y_step. A step back wraps around. */
struct placement {
    uint32_t origin, x_step, y_step;
};

/* One call's progress. */
struct cursor {
    struct tpx3_decoder *decoder;
    const uint8_t *data, *end;
    bool is_end;
    struct tpx3_stamp *stamp;
};

static uint32_t bits(uint64_t word, int lowest, int count)
{
    return (uint32_t)(word >> lowest & ((UINT64_C(1) << count) - 1));
}

static uint64_t load_word(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof(word));
    return word;
}

uint32_t tpx3_side(const struct tpx3_settings *settings)
{
    return settings->n_chips == 1 ? CHIP_SIDE : 2 * CHIP_SIDE + settings->gap;
}

/* ---- Words ---- */

static struct placement place_chip(const struct tpx3_settings *settings, uint32_t chip)
{
    const uint32_t side = tpx3_side(settings), last_row = (side - 1) * side;
    const struct placement quad[QUAD_CHIPS] = {
        {side - CHIP_SIDE, 1, side},
        {last_row + side - 1, -1, -side},
        {last_row + CHIP_SIDE - 1, -1, -side},
        {0, 1, side},
    };
    return chip < settings->n_chips ? quad[chip] : (struct placement){.origin = side * side};
}

/* Returns how many of the first words are hits. */
BULK_LOOP size_t count_hits(const uint8_t *words, size_t n_words)
{
    size_t count = 0;
    for (; count + GROUP_WORDS <= n_words; count += GROUP_WORDS) {
        uint64_t differences = 0;
        for (size_t i = 0; i < GROUP_WORDS; i++) {
            differences |= load_word(words + (count + i) * TPX3_WORD_BYTES) ^ (uint64_t)WORD_HIT
                                                                                  << 60;
        }
        if (differences >> 60) {
            break;
        }
    }
    while (count < n_words && load_word(words + count * TPX3_WORD_BYTES) >> 60 == WORD_HIT) {
        count++;
    }
    return count;
}

/* Decodes the words up to the first that is no hit, and returns their number. Each is taken in two
 * parts of 32 bits, so that a vector holds more of them. */
BULK_LOOP size_t decode_run(const uint8_t *words, size_t n_words, struct placement chip,
                            bool has_column_phase, struct tpx3_stamp *restrict stamps)
{
    const size_t n_hits = count_hits(words, n_words);
    const uint32_t phase_mask = has_column_phase ? UINT32_MAX : 0;
    for (size_t i = 0; i < n_hits; i++) {
        const uint64_t word = load_word(words + i * TPX3_WORD_BYTES);
        const uint32_t low = (uint32_t)word, high = (uint32_t)(word >> 30);
        const uint32_t address = high >> 14, double_column = address >> 9 & 127;
        const uint32_t x = 2 * double_column + (address >> 2 & 1);
        const uint32_t y = 4 * (address >> 3 & 63) + (address & 3);
        const uint32_t phase = ((double_column - 1) % 16 + 1) & phase_mask;
        const uint32_t fine = (phase - (low >> 16 & 15)) * FINE_PER_HIT_STEP;
        stamps[i].ticks = (low & 0xFFFF) << 14 | (high & 0x3FFF);
        stamps[i].pixel = chip.origin + x * chip.x_step + y * chip.y_step;
        stamps[i].rest = TPX3_HIT << 24 | (fine & 0xFF) << 16 | (low >> 20) % TPX3_TOT_VALUES;
    }
    return n_hits;
}

WITH_AVX2 static size_t decode_run_with_avx2(const uint8_t *words, size_t n_words,
                                             struct placement chip, bool has_column_phase,
                                             struct tpx3_stamp *restrict stamps)
{
    return decode_run(words, n_words, chip, has_column_phase, stamps);
}

static bool decode_edge(struct cursor *cursor, uint64_t word)
{
    static const uint8_t CODES[TPX3_N_EDGES] = {0xF, 0xA, 0xE, 0xB};
    const uint8_t *code = memchr(CODES, (int)bits(word, 56, 4), sizeof(CODES));
    if (!code) {
        return false;
    }
    const enum tpx3_edge edge = (enum tpx3_edge)(code - CODES);
    /* The TDC reports a failed fine measurement as 0. The coarse time is still good. */
    const uint32_t fine = bits(word, 5, 4) - 1;
    cursor->decoder->tally.n_edges[edge]++;
    *cursor->stamp++ = (struct tpx3_stamp){
        .ticks = bits(word, 12, 32),
        .fine =
            (int8_t)(bits(word, 9, 3) * FINE_PER_TDC_STEP + (fine < FINE_PER_TDC_STEP ? fine : 0)),
        .kind = edge == cursor->decoder->settings.edge ? TPX3_EDGE : TPX3_OTHER_EDGE,
    };
    return true;
}

static void decode_global_time(struct cursor *cursor, uint64_t word, uint32_t chip)
{
    struct tpx3_decoder *decoder = cursor->decoder;
    const uint32_t half = bits(word, 56, 4);
    if (half == 0x4) {
        decoder->global_low[chip] = bits(word, 16, 32);
        decoder->has_global_low[chip] = true;
    } else if (half == 0x5 && decoder->has_global_low[chip]) {
        decoder->has_global_low[chip] = false;
        *cursor->stamp++ = (struct tpx3_stamp){.ticks = decoder->global_low[chip],
                                               .high_ticks = bits(word, 16, 16),
                                               .kind = TPX3_GLOBAL_TIME};
    }
}

/* Returns false for a word that no Timepix3 sends. */
static bool decode_other(struct cursor *cursor, uint64_t word, uint32_t chip)
{
    switch (word >> 60) {
    case WORD_EDGE:
        return decode_edge(cursor, word);
    case WORD_GLOBAL_TIME:
        decode_global_time(cursor, word, chip);
        return true;
    case WORD_COUNTING:
        cursor->decoder->tally.n_counting_words++;
        return true;
    case WORD_READOUT_CONTROL:
    case WORD_CHIP_CONTROL:
        return true;
    default:
        return false;
    }
}

/* Returns the first word that is no hit. Nearly all the time is spent here. */
static const uint8_t *decode_hits(struct cursor *cursor, const uint8_t *at, const uint8_t *end,
                                  uint32_t chip)
{
    struct tpx3_decoder *decoder = cursor->decoder;
    const struct placement placement = place_chip(&decoder->settings, chip);
    const bool has_column_phase = decoder->settings.has_column_phase;
    const size_t n_words = (end - at) / TPX3_WORD_BYTES;
    const size_t n_hits =
        has_avx2() ? decode_run_with_avx2(at, n_words, placement, has_column_phase, cursor->stamp)
                   : decode_run(at, n_words, placement, has_column_phase, cursor->stamp);
    decoder->tally.n_hits += n_hits;
    decoder->tally.n_foreign_hits += chip < decoder->settings.n_chips ? 0 : n_hits;
    cursor->stamp += n_hits;
    return at + n_hits * TPX3_WORD_BYTES;
}

/* ---- Chunks ---- */

/* Returns `end`. */
static const uint8_t *skip_damage(struct cursor *cursor, const uint8_t *begin, const uint8_t *end)
{
    struct tpx3_decoder *decoder = cursor->decoder;
    struct tpx3_tally *tally = &decoder->tally;
    const uint64_t offset = tally->n_bytes + (begin - cursor->data);
    if (!tally->n_damaged_places) {
        tally->first_damaged_byte = offset;
    }
    tally->n_damaged_places += !tally->n_damaged_places || offset != decoder->damage_end;
    tally->n_damaged_bytes += end - begin;
    decoder->damage_end = offset + (end - begin);
    return end;
}

/* Noise often looks like a hit, so it ends only where several words in a row look sound. */
static const uint8_t *end_of_noise(const uint8_t *bad_word, const uint8_t *end)
{
    const uint32_t known = 1 << WORD_GLOBAL_TIME | 1 << WORD_READOUT_CONTROL | 1 << WORD_EDGE |
                           1 << WORD_CHIP_CONTROL | 1 << WORD_COUNTING | 1 << WORD_HIT;
    const uint8_t *sound = bad_word + TPX3_WORD_BYTES;
    for (const uint8_t *at = sound; at < end && (at - sound) / TPX3_WORD_BYTES < SOUND_WORDS;
         at += TPX3_WORD_BYTES) {
        if (!(known >> (load_word(at) >> 60) & 1)) {
            sound = at + TPX3_WORD_BYTES;
        }
    }
    return sound;
}

/* If no header follows the chunk, the damage lasts from a bad word to the chunk's end. */
static void decode_words(struct cursor *cursor, const uint8_t *header, const uint8_t *end,
                         bool ends_well)
{
    const uint32_t chip = bits(load_word(header), 32, 8);
    cursor->decoder->tally.n_chunks++;
    for (const uint8_t *at = header + TPX3_WORD_BYTES;
         (at = decode_hits(cursor, at, end, chip)) < end;) {
        at = decode_other(cursor, load_word(at), chip)
                 ? at + TPX3_WORD_BYTES
                 : skip_damage(cursor, at, ends_well ? end_of_noise(at, end) : end);
    }
}

static bool has_magic(const uint8_t *at, size_t bytes)
{
    return memcmp(at, MAGIC, MIN(bytes, MAGIC_BYTES)) == 0;
}

/* With the header; 0 if that is none. */
static size_t chunk_bytes(const uint8_t *header)
{
    const size_t bytes = bits(load_word(header), 48, 16);
    return has_magic(header, MAGIC_BYTES) && bytes % TPX3_WORD_BYTES == 0 ? TPX3_WORD_BYTES + bytes
                                                                          : 0;
}

static const uint8_t *skip_to_magic(struct cursor *cursor, const uint8_t *at)
{
    const uint8_t *next = memmem(at + 1, cursor->end - at - 1, MAGIC, MAGIC_BYTES);
    const uint8_t *searched = cursor->is_end ? cursor->end : cursor->end - (MAGIC_BYTES - 1);
    return skip_damage(cursor, at, next ? next : searched);
}

/* Returns where to go on, which is `at` if more bytes are needed. */
static const uint8_t *decode_chunk(struct cursor *cursor, const uint8_t *at)
{
    const size_t left = cursor->end - at;
    if (left < TPX3_WORD_BYTES) {
        if (!cursor->is_end) {
            return at;
        }
        cursor->decoder->tally.is_cut |= has_magic(at, left);
        return has_magic(at, left) ? cursor->end : skip_to_magic(cursor, at);
    }
    const size_t bytes = chunk_bytes(at);
    if (!bytes) {
        return skip_to_magic(cursor, at);
    }
    if (left < bytes + MAGIC_BYTES && !cursor->is_end) {
        return at;
    }
    const bool ends_well = left >= bytes && has_magic(at + bytes, left - bytes);
    if (!ends_well) {
        /* A header within the chunk means that bytes are missing, and nothing says which. */
        const size_t span = MIN(left, bytes + MAGIC_BYTES - 1);
        const uint8_t *inner = memmem(at + 1, span - 1, MAGIC, MAGIC_BYTES);
        if (inner) {
            return skip_damage(cursor, at, inner);
        }
    }
    cursor->decoder->tally.is_cut |= left < bytes;
    decode_words(cursor, at, at + MIN(bytes, left - left % TPX3_WORD_BYTES), ends_well);
    return at + MIN(bytes, left);
}

size_t tpx3_decode(struct tpx3_decoder *decoder, const uint8_t *data, size_t bytes, bool is_end,
                   struct tpx3_stamp *stamps, size_t *n_stamps)
{
    struct cursor cursor = {decoder, data, data + bytes, is_end, stamps};
    const uint8_t *at = data;
    for (const uint8_t *next; at < cursor.end && (next = decode_chunk(&cursor, at)) != at;) {
        at = next;
    }
    *n_stamps = cursor.stamp - stamps;
    decoder->tally.n_bytes += at - data;
    return at - data;
}

bool tpx3_is_whole_chunk(const uint8_t *data, size_t bytes)
{
    return bytes >= TPX3_WORD_BYTES && chunk_bytes(data) == bytes;
}

uint32_t tpx3_guess_chips(const uint8_t *data, size_t bytes)
{
    const uint8_t *end = data + bytes;
    bool has_chunk = false;
    for (const uint8_t *at = data;
         (at = memmem(at, end - at, MAGIC, MAGIC_BYTES)) && end - at >= TPX3_WORD_BYTES;) {
        const size_t length = chunk_bytes(at);
        const uint32_t chip = bits(load_word(at), 32, 8);
        if (length && chip > 0 && chip < QUAD_CHIPS) {
            return QUAD_CHIPS;
        }
        has_chunk |= length > 0;
        at += CLAMP(length, 1, (size_t)(end - at));
    }
    return has_chunk;
}
