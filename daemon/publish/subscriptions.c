#include "daemon/publish/subscriptions.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

const char *const TOPIC_NAMES[N_TOPICS] = {"peaks", "status", "calibration", "exposure", "cube"};

static bool is_bulk(enum topic topic)
{
    return topic == TOPIC_EXPOSURE || topic == TOPIC_CUBE;
}

/* Would a subscription to the prefix match a message that starts with `text` and a zero byte? */
static bool is_prefix(const char *prefix, size_t bytes, const char *text)
{
    return bytes <= strlen(text) + 1 && memcmp(prefix, text, bytes) == 0;
}

bool subscriptions_wanted(const struct subscriptions *subscriptions, enum topic topic)
{
    return subscriptions->prefixes[topic] != 0;
}

struct region_topic *subscriptions_find(struct subscriptions *subscriptions, const char *name)
{
    for (uint32_t i = 0; i < subscriptions->n_regions; i++) {
        if (strcmp(subscriptions->regions[i].name, name) == 0) {
            return &subscriptions->regions[i];
        }
    }
    return NULL;
}

/* Reads a number below `limit` and the character that must follow it. */
static bool read_number(const char **text, uint32_t limit, char follower, uint32_t *number)
{
    if (!isdigit((unsigned char)**text)) {
        return false;
    }
    char *end;
    const unsigned long long value = strtoull(*text, &end, 10);
    *number = (uint32_t)value;
    *text = end + 1;
    return value < limit && *end == follower;
}

/* Returns NULL, or what is wrong with the name. */
static const char *parse_region(const struct subscriptions *subscriptions,
                                struct region_topic *topic)
{
    struct region *region = &topic->region;
    if (strncmp(topic->name, "hist/", 5) == 0) {
        const char *text = topic->name + 5;
        uint32_t pixel;
        if (!read_number(&text, subscriptions->shard.first + subscriptions->shard.count, '\0',
                         &pixel) ||
            pixel < subscriptions->shard.first) {
            return "hist/N needs the number of one of this daemon's pixels";
        }
        const uint32_t row = pixel / subscriptions->columns,
                       column = pixel % subscriptions->columns;
        *region = (struct region){row, row, column, column};
        topic->one_pixel = true;
        return NULL;
    }
    if (strncmp(topic->name, "sum/", 4) != 0) {
        return "there is no such topic";
    }
    const char *text = topic->name + 4;
    *region = (struct region){0, subscriptions->rows - 1, 0, subscriptions->columns - 1};
    if (strcmp(text, "all") == 0 ||
        (read_number(&text, subscriptions->rows, '-', &region->first_row) &&
         read_number(&text, subscriptions->rows, ',', &region->last_row) &&
         read_number(&text, subscriptions->columns, '-', &region->first_column) &&
         read_number(&text, subscriptions->columns, '\0', &region->last_column) &&
         region->first_row <= region->last_row && region->first_column <= region->last_column)) {
        return NULL;
    }
    return "a sum is sum/all, or rising rows and columns of the detector such as sum/0-7,16-31";
}

static const char *update_regions(struct subscriptions *subscriptions, bool subscribes,
                                  const char *prefix, size_t bytes)
{
    struct region_topic topic = {0};
    if (bytes > sizeof(topic.name)) {
        return "there is no topic so long";
    }
    if (strnlen(prefix, bytes) != bytes - 1) {
        return "no topic starts so, and a hist or sum topic needs its final zero byte";
    }
    memcpy(topic.name, prefix, bytes);
    struct region_topic *known = subscriptions_find(subscriptions, topic.name);
    if (known && !subscribes) {
        *known = subscriptions->regions[--subscriptions->n_regions];
    }
    if (known || !subscribes) {
        return NULL;
    }
    const char *fault = parse_region(subscriptions, &topic);
    if (fault) {
        return fault;
    }
    if (subscriptions->n_regions == MAX_REGION_TOPICS) {
        return "64 hist and sum topics are being served, which is the limit";
    }
    subscriptions->regions[subscriptions->n_regions++] = topic;
    return NULL;
}

static const char *update(struct subscriptions *subscriptions, bool on_bulk, bool subscribes,
                          const char *prefix, size_t bytes)
{
    bool matches_here = false, matches_elsewhere = false;
    for (enum topic topic = 0; topic < N_TOPICS; topic++) {
        if (!is_prefix(prefix, bytes, TOPIC_NAMES[topic])) {
            continue;
        }
        if (is_bulk(topic) != on_bulk) {
            matches_elsewhere = true;
            continue;
        }
        matches_here = true;
        if (topic == TOPIC_CALIBRATION) {
            if (bytes <= strlen(TOPIC_NAMES[topic])) {
                continue;
            }
            subscriptions->calibration_due |= subscribes;
        }
        subscriptions->prefixes[topic] &= ~(1U << bytes);
        subscriptions->prefixes[topic] |= (uint32_t)subscribes << bytes;
    }
    if (matches_here) {
        return NULL;
    }
    if (on_bulk) {
        return "publish.bulk_bind serves only exposure and cube";
    }
    if (matches_elsewhere) {
        return "it is served on publish.bulk_bind";
    }
    /* A prefix such as "hist/" asks for no topic itself. Its subscriber gets those that others have
     * asked for. */
    if (prefix[bytes - 1] &&
        (is_prefix(prefix, bytes, "hist/") || is_prefix(prefix, bytes, "sum/"))) {
        return NULL;
    }
    return update_regions(subscriptions, subscribes, prefix, bytes);
}

int subscriptions_update(struct subscriptions *subscriptions, bool on_bulk, const uint8_t *notice,
                         size_t bytes, struct error *error)
{
    if (bytes == 0 || notice[0] > 1) {
        return 0; /* An XSUB peer can send anything. */
    }
    const char *prefix = (const char *)notice + 1;
    const char *fault = update(subscriptions, on_bulk, notice[0], prefix, bytes - 1);
    if (!fault || !notice[0]) {
        return 0;
    }
    return error_set(error, EINVAL, "a subscription to \"%.*s\": %s", (int)MIN(bytes - 1, 64),
                     prefix, fault);
}
