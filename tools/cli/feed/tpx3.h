/* tpx3.h - decodes a raw Timepix3 stream, as ASI's Serval writes it to a file or a TCP socket.
 * The stream is a series of chunks: a header that names a chip, then 64-bit words from that chip.
 * The decoder is handed bytes and gives stamps. Where the pieces end makes no difference. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TPX3_TICK_NS 25
#define TPX3_TICKS_PER_MS (1e6 / TPX3_TICK_NS)
#define TPX3_HIT_STEP_NS 1.5625

enum {
    TPX3_FINE_PER_TICK = 96, /* The TDC's step of 260.417 ps, of which all times are multiples. */
    TPX3_CLOCK_BITS = 30,    /* A hit's ticks wrap after 26.8 s. */
    TPX3_TOT_VALUES = 1024,
    TPX3_WORD_BYTES = 8,
    TPX3_MAX_UNUSED_BYTES = 1 << 17, /* More than tpx3_decode() ever leaves for its next call. */
};

enum tpx3_edge {
    TPX3_TDC1_RISING,
    TPX3_TDC1_FALLING,
    TPX3_TDC2_RISING,
    TPX3_TDC2_FALLING,
    TPX3_N_EDGES,
};

enum tpx3_kind {
    TPX3_HIT,
    TPX3_EDGE,       /* Of the kind that was asked for. */
    TPX3_OTHER_EDGE, /* It only shows that time has passed. */
    TPX3_GLOBAL_TIME,
};

/* A word that has a time. */
struct tpx3_stamp {
    uint32_t ticks; /* Only TPX3_CLOCK_BITS count, except in a global time. */
    union {
        uint32_t pixel;      /* Of a hit; side x side if its chip is not in the layout. */
        uint32_t high_ticks; /* Of a global time. */
    };
    union {
        struct {
            uint16_t tot; /* A hit's time over threshold, in ticks. */
            int8_t fine;  /* To be added to `ticks`, in fine steps. */
            uint8_t kind; /* enum tpx3_kind */
        };
        uint32_t rest; /* Those three from the low end, for loops that are to use vectors. */
    };
};

struct tpx3_settings {
    uint32_t n_chips; /* 1 or 4 */
    uint32_t gap;     /* Empty pixels between the chips of a quad. */
    enum tpx3_edge edge;
    bool has_column_phase;
};

struct tpx3_tally {
    uint64_t n_bytes, n_chunks, n_hits;
    uint64_t n_foreign_hits;        /* Those of n_hits whose chip is not in the layout. */
    uint64_t n_edges[TPX3_N_EDGES]; /* With each chip's copy. */
    uint64_t n_counting_words;      /* Of the counting mode, which has no times. */
    uint64_t n_damaged_bytes, n_damaged_places, first_damaged_byte;
    bool is_cut; /* The stream ends within a chunk. */
};

/* Starts zeroed, but for the settings. */
struct tpx3_decoder {
    struct tpx3_settings settings;
    struct tpx3_tally tally;
    uint64_t damage_end;
    uint32_t global_low[UINT8_MAX + 1]; /* Each chip's half of a global time, until the other. */
    bool has_global_low[UINT8_MAX + 1];
};

/* The rows of the detector, and its columns. */
uint32_t tpx3_side(const struct tpx3_settings *settings);

/* Decodes the chunks at `data` and returns the bytes used: hand the rest over again, with what
 * follows it. If `is_end`, all are used. `stamps` needs room for bytes / TPX3_WORD_BYTES. */
size_t tpx3_decode(struct tpx3_decoder *decoder, const uint8_t *data, size_t bytes, bool is_end,
                   struct tpx3_stamp *stamps, size_t *n_stamps);

/* Whether the bytes that were left unused are just one chunk. They may then be decoded with
 * `is_end`, although the stream goes on. */
bool tpx3_is_whole_chunk(const uint8_t *data, size_t bytes);

/* How many chips the start of a stream seems to be from: 1, 4, or 0 if it holds no chunk. */
uint32_t tpx3_guess_chips(const uint8_t *data, size_t bytes);
