/* Subscription notices: every topic that is served lies within the detector, once. The input has a
 * notice on each line, after a byte that says which endpoint it came by. */
#include "daemon/publish/subscriptions.h"
#include "tests/fuzz/fuzzing.h"

enum {
    ROWS = 9,
    COLUMNS = 12,
    FIRST_PIXEL = 5,
    N_PIXELS = 90,
};

static void check_region(struct subscriptions *subscriptions, const struct named_topic *topic)
{
    const struct region *region = &topic->region;
    REQUIRE(memchr(topic->name, '\0', sizeof(topic->name)));
    REQUIRE(subscriptions_find(subscriptions, topic->name) == topic);
    REQUIRE(region->first_row <= region->last_row && region->last_row < ROWS);
    REQUIRE(region->first_column <= region->last_column && region->last_column < COLUMNS);
    if (topic->kind == RESULT_PIXEL) {
        const uint32_t pixel = region->first_row * COLUMNS + region->first_column;
        REQUIRE(pixel == strtoull(topic->name + strlen("hist/"), NULL, 10));
        REQUIRE(pixel - FIRST_PIXEL < N_PIXELS);
    }
}

static void take_notice(struct subscriptions *subscriptions, bool on_bulk, const uint8_t *data,
                        size_t bytes)
{
    const uint32_t n_before = subscriptions->n_named;
    uint8_t *notice = exact_copy(data, bytes);
    struct error error = {""};
    if (subscriptions_update(subscriptions, on_bulk, notice, bytes, &error)) {
        REQUIRE(error.text[0] && subscriptions->n_named == n_before);
    }
    free(notice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct subscriptions subscriptions = {
        .rows = ROWS, .columns = COLUMNS, .shard = {FIRST_PIXEL, N_PIXELS}};
    for (size_t start = 0, end; start < bytes; start = end + 1) {
        for (end = start + 1; end < bytes && data[end] != '\n'; end++) {
        }
        take_notice(&subscriptions, data[start] == 'b', data + start + 1, end - start - 1);
    }
    REQUIRE(subscriptions.n_named <= MAX_NAMED_TOPICS);
    for (uint32_t i = 0; i < subscriptions.n_named; i++) {
        check_region(&subscriptions, &subscriptions.named[i]);
    }
    return 0;
}
