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

static void check_watch(struct topics *topics, const struct watch *watch)
{
    const struct region *region = &watch->region;
    REQUIRE(memchr(watch->name, '\0', sizeof(watch->name)));
    REQUIRE(topics_find(topics, watch->name) == watch);
    REQUIRE(region->first_row <= region->last_row && region->last_row < ROWS);
    REQUIRE(region->first_column <= region->last_column && region->last_column < COLUMNS);
    if (watch->one_pixel) {
        const uint32_t pixel = region->first_row * COLUMNS + region->first_column;
        REQUIRE(pixel == strtoull(watch->name + strlen("hist/"), NULL, 10));
        REQUIRE(pixel - FIRST_PIXEL < N_PIXELS);
    }
}

static void take_notice(struct topics *topics, bool on_bulk, const uint8_t *data, size_t bytes)
{
    const uint32_t n_before = topics->n_watches;
    uint8_t *notice = exact_copy(data, bytes);
    struct error error = {""};
    if (topics_update(topics, on_bulk, notice, bytes, &error)) {
        REQUIRE(error.text[0] && topics->n_watches == n_before);
    }
    free(notice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct topics topics = {.rows = ROWS, .columns = COLUMNS, .share = {FIRST_PIXEL, N_PIXELS}};
    for (size_t start = 0, end; start < bytes; start = end + 1) {
        for (end = start + 1; end < bytes && data[end] != '\n'; end++) {
        }
        take_notice(&topics, data[start] == 'b', data + start + 1, end - start - 1);
    }
    REQUIRE(topics.n_watches <= BACKEND_MAX_REGIONS);
    for (uint32_t i = 0; i < topics.n_watches; i++) {
        check_watch(&topics, &topics.watches[i]);
    }
    return 0;
}
