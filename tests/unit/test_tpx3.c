#include <string.h>

#include "support/numbers.h"
#include "tests/testing.h"
#include "tools/cli/feed/tpx3.h"

#define HEADER(chip, n_words) ((uint64_t)(n_words) << 51 | (uint64_t)(chip) << 32 | 0x33585054)
#define HIT(tot) (UINT64_C(0xB) << 60 | (uint64_t)(tot) << 20)

/* Column 133 and row 78 of its chip, with ToA 0x1234, ToT 0x2AB, FToA 5 and SPIDR time 0xCDEF. */
#define KNOWN_HIT UINT64_C(0xB849E48D2AB5CDEF)

static const uint64_t THREE_CHUNKS[] = {
    HEADER(0, 2), HIT(1), HIT(2), HEADER(0, 3), HIT(3), HIT(4), HIT(5), HEADER(0, 1), HIT(6),
};

struct outcome {
    struct tpx3_tally tally;
    size_t n_stamps;
    struct tpx3_stamp stamps[32];
    char tots[32]; /* A digit for each hit. */
};

/* Hands over one more byte at a time. */
static struct outcome decode(struct tpx3_settings settings, const void *data, size_t bytes)
{
    struct tpx3_decoder decoder = {.settings = settings};
    struct outcome outcome = {0};
    for (size_t used = 0, end = 0, n_stamps; end <= bytes; end++) {
        used += tpx3_decode(&decoder, (const uint8_t *)data + used, end - used, end == bytes,
                            outcome.stamps + outcome.n_stamps, &n_stamps);
        outcome.n_stamps += n_stamps;
    }
    for (size_t i = 0; i < outcome.n_stamps; i++) {
        outcome.tots[i] = (char)('0' + outcome.stamps[i].tot % 10);
    }
    outcome.tally = decoder.tally;
    assert_int_equal(outcome.tally.n_bytes, bytes);
    return outcome;
}

static const struct tpx3_settings ONE_CHIP = {.n_chips = 1};

static void test_a_hit_has_its_fields(void **state)
{
    (void)state;
    const uint64_t words[] = {HEADER(0, 1), KNOWN_HIT};
    const struct tpx3_stamp hit = decode(ONE_CHIP, words, sizeof(words)).stamps[0];
    assert_int_equal(hit.kind, TPX3_HIT);
    assert_int_equal(hit.pixel, 78 * 256 + 133);
    assert_int_equal(hit.ticks, 0xCDEF * 16384 + 0x1234);
    assert_int_equal(hit.fine, -5 * 6);
    assert_int_equal(hit.tot, 0x2AB);

    const struct tpx3_settings with_phase = {.n_chips = 1, .has_column_phase = true};
    assert_int_equal(decode(with_phase, words, sizeof(words)).stamps[0].fine, (66 % 16 - 5) * 6);
    assert_int_equal(decode(with_phase, THREE_CHUNKS, 24).stamps[0].fine, 16 * 6);
}

static void test_a_quad_is_laid_out_with_its_gap(void **state)
{
    (void)state;
    const uint32_t places[][2] = {
        {133 + 258, 78}, {513 - 133, 513 - 78}, {255 - 133, 513 - 78}, {133, 78}, {0, 514}};
    for (size_t chip = 0; chip < ARRAY_SIZE(places); chip++) {
        const uint64_t words[] = {HEADER(chip, 1), KNOWN_HIT};
        const struct outcome outcome =
            decode((struct tpx3_settings){.n_chips = 4, .gap = 2}, words, sizeof(words));
        assert_int_equal(outcome.stamps[0].pixel, places[chip][1] * 514 + places[chip][0]);
        assert_int_equal(outcome.tally.n_foreign_hits, chip == 4);
        assert_int_equal(tpx3_guess_chips((const uint8_t *)words, 16), chip % 4 ? 4 : 1);
    }
}

static void test_edges_and_global_times_are_read_and_control_words_skipped(void **state)
{
    (void)state;
    const uint64_t time = (UINT64_C(1000) * 8 + 3) << 9;
    const uint64_t words[] = {
        HEADER(0, 9),
        UINT64_C(0x6E) << 56 | time | 12 << 5,
        UINT64_C(0x6E) << 56 | time, /* The fine time failed. */
        UINT64_C(0x6F) << 56 | time | 1 << 5,
        UINT64_C(0x4500000000090000), /* A high half alone. */
        UINT64_C(0x4400876543210000),
        UINT64_C(0x7200000000000000),
        UINT64_C(0x5000000000000000),
        UINT64_C(0xA000000000000000),
        UINT64_C(0x4500000000070000),
    };
    const struct outcome outcome = decode(
        (struct tpx3_settings){.n_chips = 1, .edge = TPX3_TDC2_RISING}, words, sizeof(words));
    const struct tpx3_stamp expected[] = {
        {.ticks = 1000, .fine = 3 * 12 + 11, .kind = TPX3_EDGE},
        {.ticks = 1000, .fine = 3 * 12, .kind = TPX3_EDGE},
        {.ticks = 1000, .fine = 3 * 12, .kind = TPX3_OTHER_EDGE},
        {.ticks = 0x87654321, .high_ticks = 7, .kind = TPX3_GLOBAL_TIME},
    };
    assert_int_equal(outcome.n_stamps, ARRAY_SIZE(expected));
    assert_memory_equal(outcome.stamps, expected, sizeof(expected));
    assert_int_equal(outcome.tally.n_counting_words, 1);
    assert_int_equal(outcome.tally.n_damaged_places, 0);
}

static void test_a_cut_at_any_byte_leaves_the_whole_words(void **state)
{
    (void)state;
    const size_t n_hits[] = {0, 0, 1, 2, 2, 3, 4, 5, 5, 6};
    for (size_t bytes = 0; bytes <= sizeof(THREE_CHUNKS); bytes++) {
        const struct tpx3_tally tally = decode(ONE_CHIP, THREE_CHUNKS, bytes).tally;
        assert_int_equal(tally.n_hits, n_hits[bytes / 8]);
        assert_int_equal(tally.is_cut, bytes != 0 && bytes != 24 && bytes != 56 && bytes != 72);
        assert_int_equal(tally.n_damaged_places, 0);
    }
}

static void test_damage_costs_only_its_own_place(void **state)
{
    (void)state;
    const struct {
        size_t at, n_removed, n_zeros;
        const char *tots;
        size_t first_damaged, n_damaged;
    } cases[] = {
        {0, 0, 5, "123456", 0, 5},   /* Something else comes first. */
        {24, 0, 3, "123456", 24, 3}, /* Or lies between two chunks. */
        {72, 0, 2, "123456", 72, 2}, /* Or at the end. */
        {24, 1, 1, "126", 24, 32},   /* A header is spoilt. */
        {40, 8, 8, "12356", 40, 8},  /* A word is. */
        {43, 3, 0, "126", 24, 29},   /* Bytes are missing. */
        {40, 8, 0, "126", 24, 24},   /* A word is missing. */
        {40, 20, 20, "123", 40, 32}, /* It reaches into the next chunk. */
        {0, 10, 0, "3456", 0, 14},   /* The stream begins within a chunk. */
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint8_t data[2 * sizeof(THREE_CHUNKS)] = {0};
        const size_t at = cases[i].at, n_after = sizeof(THREE_CHUNKS) - at - cases[i].n_removed;
        memcpy(data, THREE_CHUNKS, at);
        memcpy(data + at + cases[i].n_zeros, (const char *)THREE_CHUNKS + at + cases[i].n_removed,
               n_after);
        const struct outcome outcome = decode(ONE_CHIP, data, at + cases[i].n_zeros + n_after);
        assert_string_equal(outcome.tots, cases[i].tots);
        assert_int_equal(outcome.tally.first_damaged_byte, cases[i].first_damaged);
        assert_int_equal(outcome.tally.n_damaged_bytes, cases[i].n_damaged);
        assert_int_equal(outcome.tally.n_damaged_places, 1);
    }
}

static void test_what_looks_like_a_hit_amid_noise_is_left_out(void **state)
{
    (void)state;
    const uint64_t words[] = {HEADER(0, 7), HIT(1), 0, HIT(2), HIT(3), 0, HIT(4), HIT(5)};
    assert_string_equal(decode(ONE_CHIP, words, sizeof(words)).tots, "145");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_hit_has_its_fields),
        cmocka_unit_test(test_a_quad_is_laid_out_with_its_gap),
        cmocka_unit_test(test_edges_and_global_times_are_read_and_control_words_skipped),
        cmocka_unit_test(test_a_cut_at_any_byte_leaves_the_whole_words),
        cmocka_unit_test(test_damage_costs_only_its_own_place),
        cmocka_unit_test(test_what_looks_like_a_hit_amid_noise_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
