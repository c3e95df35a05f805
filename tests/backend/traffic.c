#include "tests/backend/traffic.h"

#include <stdlib.h>
#include <string.h>

#include "tests/testing.h"

static uint32_t bin_of_return(struct random *random, uint32_t pixel, uint32_t n_bins)
{
    const uint32_t centre = (1 + random_below(random, 3)) * n_bins / 4 + pixel % 3;
    return centre + random_below(random, 3) + random_below(random, 3) - 2;
}

static uint32_t word_of(const struct traffic *traffic, uint32_t n_bins, uint32_t pixel,
                        uint32_t number)
{
    struct random random = {random_mix(traffic->seed + pixel, traffic->first_event + number)};
    const uint32_t top_bit = UINT32_C(1) << (8 * traffic->word_bytes - 1);
    switch (traffic->look) {
    case LOOK_ONE_BIN:
        return n_bins / 3 % top_bit;
    case LOOK_ANY_BITS: /* Sparse bits as well, or hardly a bin would be in range. */
        return (uint32_t)(random_next(&random) &
                          (number % 2 ? random_next(&random) : UINT32_MAX)) >>
               (32 - 8 * traffic->word_bytes + random_below(&random, 2) * (number % 16));
    default: {
        const uint32_t flag = random_chance(&random, 0.2) ? top_bit : 0;
        const uint32_t bin = random_chance(&random, 0.6) ? bin_of_return(&random, pixel, n_bins)
                                                         : random_below(&random, n_bins + 2);
        return flag | bin % top_bit;
    }
    }
}

static uint32_t count_of(const struct traffic *traffic, uint32_t pixel)
{
    struct random random = {random_mix(~traffic->seed, pixel)};
    const bool may_differ = traffic->layout == PIXHIST_COUNTED || traffic->layout == PIXHIST_LIST;
    if (!traffic->uneven || !may_differ) {
        return traffic->n_events;
    }
    return random_chance(&random, 0.3) ? 0 : random_below(&random, traffic->n_events + 1);
}

static bool is_duplicate(const struct traffic *traffic, uint32_t pixel)
{
    return traffic->duplicate_1_in && pixel % traffic->duplicate_1_in == 0;
}

/* Lists the events in the order of the wire, and returns their number. */
static uint32_t list_events(const struct traffic *traffic, uint32_t n_bins,
                            struct reference_event *events)
{
    const struct pixel_range pixels = traffic->pixels;
    const bool by_shot = traffic->layout == PIXHIST_BY_SHOT || traffic->layout == PIXHIST_LIST;
    const uint32_t beside[] = {pixels.first - 1, pixels.first + pixels.count, UINT32_MAX};
    uint32_t n = 0;
    for (uint32_t i = 0; i < pixels.count * traffic->n_events; i++) {
        const uint32_t pixel = pixels.first + (by_shot ? i % pixels.count : i / traffic->n_events);
        const uint32_t number = by_shot ? i / pixels.count : i % traffic->n_events;
        const bool strays = traffic->strays && traffic->layout == PIXHIST_LIST && i % 7 == 0;
        if (number < count_of(traffic, pixel)) {
            events[n++] = (struct reference_event){
                strays ? beside[i % 3] : pixel, word_of(traffic, n_bins, pixel, number),
                traffic->word_bytes, strays, is_duplicate(traffic, pixel)};
        }
    }
    return n;
}

static void lend(const struct batch_place *place, struct pixhist_events message, uint8_t *shared)
{
    const size_t table_bytes = pixhist_table_bytes(&message.header);
    memcpy(shared, message.table, table_bytes);
    message.words =
        memcpy(shared + table_bytes, message.words, pixhist_words_bytes(&message.header));
    batch_lend(place, &message);
}

static void store(const struct traffic *traffic, const struct pixhist_events *message,
                  struct pixel_range shard, struct batch *batch, uint8_t *shared)
{
    struct batch_place place;
    assert_true(
        batch_reserve(batch, &message->header, traffic->duplicate_1_in ? shard.count : 0, &place));
    for (uint32_t pixel = 0; pixel < shard.count; pixel++) {
        if (is_duplicate(traffic, shard.first + pixel)) {
            batch_skip(&place, (struct pixel_range){pixel, 1});
        }
    }
    if (shared) {
        lend(&place, *message, shared);
    } else {
        batch_store(&place, message);
    }
}

void traffic_send(const struct traffic *traffic, struct batch *batch, uint8_t *shared,
                  struct reference *reference, const uint8_t *mask)
{
    const struct pixel_range pixels = traffic->pixels;
    const size_t room = (size_t)pixels.count * (traffic->n_events + 1);
    struct reference_event *events = test_calloc(room, sizeof(*events));
    uint32_t *table = test_calloc(room, sizeof(*table));
    uint8_t *words = test_calloc(room, traffic->word_bytes);

    const uint32_t n_events = list_events(traffic, reference->config->n_bins, events);
    for (size_t i = 0; i < n_events; i++) {
        memcpy(words + i * traffic->word_bytes, &events[i].word, traffic->word_bytes);
        if (traffic->layout == PIXHIST_LIST) {
            table[i] = events[i].pixel;
        } else {
            table[events[i].pixel - pixels.first]++;
        }
        reference_add(reference, events[i], mask);
    }
    const struct pixhist_header header = {.first_pixel = pixels.first,
                                          .pixel_count = pixels.count,
                                          .event_count = n_events,
                                          .layout = traffic->layout,
                                          .word_bytes = traffic->word_bytes};
    if (n_events) {
        store(traffic, &(struct pixhist_events){header, table, words}, reference->config->shard,
              batch, shared);
    }
    test_free(events);
    test_free(table);
    test_free(words);
}
