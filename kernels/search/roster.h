/* roster.h - the order of the search, and the peaks that it has found so far.
 *
 * A back end makes the running sums and marks the hot tiles. Then, until roster_collect() returns
 * 0, it fills `fitted` from `seeds` with verdict_on_seed(), in any order, and calls roster_admit().
 * Narrow windows go first, and a window that covers a seed or a peak is passed over: so close peaks
 * are not merged, and each is fitted once. */
#pragma once
#include "kernels/search/verdict.h"

enum {
    ROSTER_SEEDS = 8,
    ROSTER_PEAKS = LANES, /* Past this the least significant gives way. */
    MAX_TILES = 65536 / LANES,
    /* One bit a tile. Each coarse level has under half the tiles of the one before. */
    HOT_WORDS = (FINE_LEVELS + 1) * MAX_TILES / 32,
};

struct roster {
    uint32_t hot[HOT_WORDS];
    struct window seeds[ROSTER_SEEDS];
    struct peak fitted[ROSTER_SEEDS];
    struct peak peaks[ROSTER_PEAKS];
};

/* Private to the lanes that collect and admit. */
struct cursor {
    struct levels levels; /* Those left; the first is under way. */
    int word, tile;       /* Of that level. */
    uint32_t tiles, tops; /* What is left of that word and that tile. */
    int n_seeds, n_peaks;
};

/* A level's bits in `hot`: tile t is bit t % 32 of word t / 32. */
SEARCH_FN int roster_first_word(int level)
{
    const int fine_words = MAX_TILES / 32;
    if (level <= FINE_LEVELS) {
        return level * fine_words;
    }
    const int coarse = level - FINE_LEVELS;
    return FINE_LEVELS * fine_words + fine_words / 2 - (fine_words / 2 >> coarse) + coarse;
}

SEARCH_FN int roster_words(int level, int n_bins)
{
    return (level_tiles(level, n_bins) + 31) / 32;
}

SEARCH_FN struct cursor roster_start(const struct search_params *params)
{
    const struct cursor cursor = {scan_levels(params), -1, 0, 0, 0, 0, 0};
    return cursor;
}

SEARCH_FN bool roster_covers(const struct roster *roster, const struct cursor *cursor,
                             struct window window)
{
    const int end = window.start + window.width;
    uint32_t covered = 0;
    FOR_LANES (i, cursor->n_seeds) {
        const struct window seed = roster->seeds[i % ROSTER_SEEDS];
        covered |= lanes_vote(i, cursor->n_seeds,
                              (seed.start < end) & (window.start < seed.start + seed.width));
    }
    FOR_LANES (i, cursor->n_peaks) {
        const float edge = roster->peaks[i].position + 0.5f;
        covered |=
            lanes_vote(i, cursor->n_peaks, (edge >= (float)window.start) & (edge <= (float)end));
    }
    return covered != 0;
}

/* Moves to the level's next local maximum. False at the end of the level. */
SEARCH_FN bool roster_next_top(const struct roster *roster, struct cursor *cursor,
                               const struct sums *sums, const struct search_params *params,
                               struct window *window)
{
    const int level = cursor->levels.first;
    while (cursor->tops == 0) {
        while (cursor->tiles == 0) {
            cursor->word++;
            if (cursor->word * 32 * LANES * level_stride(level) >= (int)params->n_bins) {
                return false;
            }
            cursor->tiles = roster->hot[roster_first_word(level) + cursor->word];
        }
        cursor->tile = cursor->word * 32 + lanes_first(cursor->tiles);
        cursor->tiles &= cursor->tiles - 1;
        cursor->tops = scan_tops(sums, level, cursor->tile, params->threshold);
    }
    *window = scan_window(level, cursor->tile, lanes_first(cursor->tops));
    cursor->tops &= cursor->tops - 1;
    return true;
}

/* Gathers the next batch of seeds, and returns how many. */
SEARCH_FN int roster_collect(struct roster *roster, struct cursor *cursor, const struct sums *sums,
                             const struct search_params *params)
{
    cursor->n_seeds = 0;
    while (cursor->levels.first < cursor->levels.end && cursor->n_seeds < ROSTER_SEEDS) {
        struct window window;
        if (!roster_next_top(roster, cursor, sums, params, &window)) {
            cursor->levels.first++;
            cursor->word = -1;
            /* A seed that comes to nothing must not hide a much wider peak under it. */
            if (cursor->n_seeds > 0 && cursor->levels.first % 3 == 1 && cursor->levels.first > 1) {
                break;
            }
        } else if (!roster_covers(roster, cursor, window) &&
                   scan_is_seed(sums, window, params->threshold)) {
            lanes_sync();
            if (lanes_leader()) {
                roster->seeds[cursor->n_seeds] = window;
            }
            lanes_sync();
            cursor->n_seeds++;
        }
    }
    return cursor->n_seeds;
}

SEARCH_FN bool peak_outranks(const struct peak *a, const struct peak *b)
{
    return (a->significance > b->significance) |
           ((a->significance == b->significance) & (a->position < b->position));
}

/* Two seeds may grow into one pulse. A small line on a wide pulse is a peak of its own. */
SEARCH_FN bool peak_repeats(const struct peak *found, const struct peak *peak, float given_sigma)
{
    const float width = given_sigma > 0 ? given_sigma : max_float(found->width, peak->width);
    const bool rides = (4 * found->width < peak->width) & (4 * found->counts < peak->counts);
    return (fabsf(found->position - peak->position) < 1.5f * width + 0.5f) & !rides;
}

/* Puts a peak in its place by rank. */
SEARCH_FN void roster_insert(struct roster *roster, struct cursor *cursor, struct peak peak)
{
    int place = min_int(cursor->n_peaks, ROSTER_PEAKS - 1);
    if (cursor->n_peaks == ROSTER_PEAKS && !peak_outranks(&peak, &roster->peaks[place])) {
        return;
    }
    cursor->n_peaks = place + 1;
    lanes_sync();
    if (lanes_leader()) {
        for (; place > 0 && peak_outranks(&peak, &roster->peaks[place - 1]); place--) {
            roster->peaks[place] = roster->peaks[place - 1];
        }
        roster->peaks[place] = peak;
    }
    lanes_sync();
}

SEARCH_FN void roster_admit(struct roster *roster, struct cursor *cursor,
                            const struct search_params *params)
{
    for (int seed = 0; seed < cursor->n_seeds; seed++) {
        const struct peak peak = roster->fitted[seed];
        uint32_t repeats = 0;
        FOR_LANES (i, cursor->n_peaks) {
            repeats |= lanes_vote(i, cursor->n_peaks,
                                  peak_repeats(&roster->peaks[i], &peak, params->sigma));
        }
        if (peak.significance > 0 && repeats == 0) {
            roster_insert(roster, cursor, peak);
        }
    }
}
