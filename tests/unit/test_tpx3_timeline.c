#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"
#include "support/random.h"
#include "tests/testing.h"
#include "tools/cli/feed/timeline.h"

#define MS INT64_C(40000) /* In ticks. */
#define S (1000 * MS)
#define WRAP (INT64_C(1) << TPX3_CLOCK_BITS)

enum {
    MAX_STAMPS = 30000,
    N_BINS = 60000,
};

/* A hit's pixel is its number among the stamps, by which its fate is kept. */
struct rig {
    struct slices_settings settings;
    size_t n_stamps, first_piece;
    struct tpx3_stamp stamps[MAX_STAMPS];

    struct parcel parcel;
    struct framer framer;
    struct hit_frame frame;
    uint32_t pixels[MAX_STAMPS], words[MAX_STAMPS];
    size_t n_frames, n_hits, n_last;
    uint32_t word_of[MAX_STAMPS];
    uint64_t frame_ns_of[MAX_STAMPS];
    struct timeline_tally tally;
};

static void reset(struct rig *rig)
{
    memset(rig, 0, sizeof(*rig));
    rig->settings = (struct slices_settings){
        {{MEASURE_TOF, N_BINS, 1e6}, 10, MAX_STAMPS}, .hold_ms = 5, .held_hits = MAX_STAMPS};
}

static int make_rig(void **state)
{
    *state = malloc(sizeof(struct rig));
    reset(*state);
    return 0;
}

static int free_rig(void **state)
{
    free(*state);
    return 0;
}

static struct hit_frame *claim(void *context)
{
    struct rig *rig = context;
    rig->frame = (struct hit_frame){.pixels = rig->pixels, .words = rig->words};
    return &rig->frame;
}

static void commit(void *context)
{
    struct rig *rig = context;
    assert_in_range(rig->frame.n_hits, 0, rig->settings.framing.frame_hits);
    for (size_t i = 0; i < rig->frame.n_hits; i++) {
        rig->word_of[rig->pixels[i]] = rig->words[i];
        rig->frame_ns_of[rig->pixels[i]] = rig->frame.time_ns;
    }
    rig->n_frames++;
    rig->n_hits += rig->frame.n_hits;
    rig->n_last += rig->frame.is_last;
}

static struct parcel *follow(void *context, struct parcel *parcel)
{
    struct rig *rig = context;
    if (parcel) {
        framer_follow(&rig->framer, parcel);
    }
    return &rig->parcel;
}

static size_t add(struct rig *rig, enum tpx3_kind kind, int64_t ticks)
{
    struct tpx3_stamp *stamp = &rig->stamps[rig->n_stamps];
    *stamp = (struct tpx3_stamp){.ticks = (uint32_t)(kind == TPX3_HIT ? ticks % WRAP : ticks),
                                 .pixel = (uint32_t)rig->n_stamps,
                                 .kind = kind};
    if (kind == TPX3_GLOBAL_TIME) {
        stamp->high_ticks = (uint32_t)(ticks >> 32);
    }
    return rig->n_stamps++;
}

/* A millisecond apart. Returns the last. */
static size_t add_hits(struct rig *rig, int64_t ticks, int count)
{
    for (int i = 0; i < count; i++) {
        add(rig, TPX3_HIT, ticks + i * MS);
    }
    return rig->n_stamps - 1;
}

/* In pieces of many sizes. Every hit must come out, and the last frame be marked. */
static void play(struct rig *rig)
{
    framer_init(&rig->framer, &rig->settings.framing, (struct frame_sink){claim, commit, rig});
    struct timeline timeline = {
        .slices = slices_create(&rig->settings, (struct parcel_post){follow, rig, 1})};
    size_t n_hits = 0;
    for (size_t done = 0, piece = rig->first_piece; done < rig->n_stamps; done += piece++) {
        timeline_add(&timeline, rig->stamps + done, MIN(piece, rig->n_stamps - done));
    }
    timeline_finish(&timeline);
    rig->tally = timeline.tally;
    slices_destroy(timeline.slices);
    for (size_t i = 0; i < rig->n_stamps; i++) {
        n_hits += rig->stamps[i].kind == TPX3_HIT;
    }
    assert_int_equal(rig->n_hits, n_hits);
    assert_true(rig->n_last == 1 && rig->frame.is_last);
}

static uint32_t true_word(const struct rig *rig, const int64_t *fine, size_t hit, int64_t bin_fine)
{
    int64_t flight = INT64_MAX;
    for (size_t i = 0; i < rig->n_stamps; i++) {
        if (rig->stamps[i].kind == TPX3_EDGE && fine[i] <= fine[hit]) {
            flight = MIN(flight, fine[hit] - fine[i]);
        }
    }
    return flight == INT64_MAX           ? BINNING_INVALID
           : flight / bin_fine >= N_BINS ? BINNING_OUT_OF_RANGE
                                         : (uint32_t)(flight / bin_fine);
}

static void test_disorder_within_the_hold_changes_no_bin_and_no_frame(void **state)
{
    struct rig *rig = *state;
    int64_t fine[600];
    for (uint64_t seed = 0; seed < 120; seed++) {
        struct random random = {seed};
        const int64_t bin_fine = (int64_t[]){6, 96, 3840, 600000}[seed % 4];
        const int64_t step = (int64_t[]){2, 300, 3 * MS, S / 4, 5 * S}[seed % 5];
        const int64_t frame_ticks = (int64_t[]){MS / 4, 10 * MS, 1000 * MS}[seed % 3];
        reset(rig);
        rig->settings.framing.binning.bin_ns = bin_fine * 25.0 / 96;
        rig->settings.framing.frame_ms = (double)frame_ticks / MS;
        const int64_t disorder = MIN(20 * step, 5 * MS - 2);
        int64_t now = WRAP - MIN(300 * step, 10 * S) - disorder;
        for (size_t i = 0; i < ARRAY_SIZE(fine); i++) {
            const bool is_edge = random_next(&random) % 20 == 0;
            const int64_t ticks = now + (int64_t)(random_next(&random) % disorder);
            add(rig, is_edge ? TPX3_EDGE : TPX3_HIT, ticks);
            rig->stamps[i].fine = (int8_t)((is_edge ? 6 : -6) * (int)(random_next(&random) % 16));
            fine[i] = ticks * 96 + rig->stamps[i].fine;
            now += (int64_t)(random_next(&random) % step);
        }
        play(rig);
        for (size_t i = 0; i < rig->n_stamps; i++) {
            const uint64_t frame_ns = fine[i] / 96 / frame_ticks * frame_ticks * 25;
            if (rig->stamps[i].kind == TPX3_HIT &&
                (rig->word_of[i] != true_word(rig, fine, i, bin_fine) ||
                 rig->frame_ns_of[i] != frame_ns)) {
                fail_msg("seed %d, hit %zu", (int)seed, i);
            }
        }
    }
}

/* From a clock that starts at 0, with no to many edges in a slice and few to many slices at once.
 */
static void test_dense_hits_get_their_bins_and_frames(void **state)
{
    struct rig *rig = *state;
    int64_t fine[3000];
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct random random = {seed};
        const int64_t frame_ticks = seed % 2 ? MS / 4 : MS;
        const uint64_t disorder = (uint64_t[]){MS / 10, MS, 4 * MS}[seed % 3];
        const size_t n_edges = (size_t[]){3, 12, 30, 200}[seed / 3];
        reset(rig);
        rig->first_piece = 1000;
        rig->settings.framing.binning.bin_ns = 25;
        rig->settings.framing.frame_ms = (double)frame_ticks / MS;
        for (size_t i = 0; i < ARRAY_SIZE(fine); i++) {
            const bool is_edge = i >= 1200 && i < 1200 + n_edges;
            const int64_t ticks = 1 + 20 * (int64_t)i + (int64_t)(random_next(&random) % disorder);
            add(rig, is_edge ? TPX3_EDGE : TPX3_HIT, ticks);
            rig->stamps[i].fine = (int8_t)(-6 * (int)(random_next(&random) % 16));
            fine[i] = ticks * 96 + rig->stamps[i].fine;
        }
        play(rig);
        for (size_t i = 0; i < rig->n_stamps; i++) {
            const uint64_t frame_ns = fine[i] / 96 / frame_ticks * frame_ticks * 25;
            if (rig->stamps[i].kind == TPX3_HIT &&
                (rig->word_of[i] != true_word(rig, fine, i, 96) ||
                 rig->frame_ns_of[i] != frame_ns)) {
                fail_msg("seed %d, hit %zu", (int)seed, i);
            }
        }
    }
}

static void test_a_wrong_time_costs_only_its_own_stamp(void **state)
{
    struct rig *rig = *state;
    const int64_t errors[] = {9 * S, 50 * MS, -50 * MS, -9 * S};
    add(rig, TPX3_EDGE, 10 * S);
    for (int i = 0; i < 4; i++) {
        const int64_t now = 10 * S + 10 * MS * i;
        add_hits(rig, now, 10);
        add(rig, TPX3_HIT, now + errors[i]);
        add(rig, TPX3_EDGE, now + errors[i]);
    }
    add_hits(rig, 10 * S + 40 * MS, 10);
    play(rig);
    for (uint32_t i = 0; i < 58; i++) {
        if (i % 12 != 11) {
            assert_int_equal(rig->word_of[1 + i],
                             i % 12 == 10 ? BINNING_INVALID : i / 12 * 10 + i % 12);
        }
    }
    assert_memory_equal(&rig->tally, (&(struct timeline_tally){4, 4, 0}), sizeof(rig->tally));
    assert_int_equal(rig->n_frames, 5);
}

static void test_global_times_bridge_a_silence_of_several_wraps(void **state)
{
    struct rig *rig = *state;
    const int64_t start = 1000 * WRAP + 3 * S;
    add(rig, TPX3_EDGE, start);
    add(rig, TPX3_GLOBAL_TIME, start + S);
    add(rig, TPX3_GLOBAL_TIME, start + 59 * S);
    const size_t hit = add_hits(rig, start + 59 * S, 8);
    play(rig);
    assert_int_equal(rig->word_of[hit], 59007);
    assert_int_equal(rig->frame_ns_of[hit], UINT64_C(62000000000));
    assert_int_equal(rig->n_frames, 5901);
}

static void test_a_long_silence_gets_only_so_many_frames(void **state)
{
    struct rig *rig = *state;
    add(rig, TPX3_GLOBAL_TIME, 0);
    add(rig, TPX3_EDGE, 0);
    add(rig, TPX3_GLOBAL_TIME, 3000 * S);
    const size_t hit = add(rig, TPX3_HIT, 3000 * S);
    play(rig);
    assert_int_equal(rig->word_of[hit], BINNING_OUT_OF_RANGE);
    assert_int_equal(rig->frame_ns_of[hit], UINT64_C(3000000000000));
    assert_in_range(rig->n_frames, FRAMER_MAX_EMPTY_FRAMES, FRAMER_MAX_EMPTY_FRAMES + 2);
}

static void test_a_clock_that_starts_anew_needs_a_new_edge(void **state)
{
    struct rig *rig = *state;
    add(rig, TPX3_EDGE, 5 * S);
    const size_t before = add_hits(rig, 5 * S, 10), unmatched = add_hits(rig, MS, 3);
    add(rig, TPX3_EDGE, 4 * MS);
    const size_t after = add_hits(rig, 4 * MS, 30);
    play(rig);
    assert_int_equal(rig->word_of[before], 9);
    assert_int_equal(rig->word_of[unmatched], BINNING_INVALID);
    assert_int_equal(rig->word_of[after], 29);
    assert_true(rig->frame_ns_of[after] > rig->frame_ns_of[before]);
    assert_memory_equal(&rig->tally, (&(struct timeline_tally){0, 0, 1}), sizeof(rig->tally));
}

static void test_more_hits_than_there_is_room_for_all_come_out(void **state)
{
    struct rig *rig = *state;
    rig->settings.held_hits = 0;
    rig->settings.framing.frame_hits = 1000;
    rig->settings.framing.binning = (struct binning_settings){MEASURE_TOT, 1000, 25};
    for (uint32_t i = 0; i < MAX_STAMPS; i++) {
        rig->stamps[add(rig, TPX3_HIT, 7)].tot = i % TPX3_TOT_VALUES;
    }
    play(rig);
    assert_int_equal(rig->n_frames, MAX_STAMPS / 1000);
    for (uint32_t i = 0; i < MAX_STAMPS; i++) {
        assert_int_equal(rig->word_of[i], i % 1024 < 1000 ? i % 1024 : BINNING_OUT_OF_RANGE);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_rig, free_rig)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_disorder_within_the_hold_changes_no_bin_and_no_frame),
        TEST(test_dense_hits_get_their_bins_and_frames),
        TEST(test_a_wrong_time_costs_only_its_own_stamp),
        TEST(test_global_times_bridge_a_silence_of_several_wraps),
        TEST(test_a_long_silence_gets_only_so_many_frames),
        TEST(test_a_clock_that_starts_anew_needs_a_new_edge),
        TEST(test_more_hits_than_there_is_room_for_all_come_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
