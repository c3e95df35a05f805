#include "daemon/publish/subscriptions.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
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

struct named_topic *subscriptions_find(struct subscriptions *subscriptions, const char *name)
{
    for (uint32_t i = 0; i < subscriptions->n_named; i++) {
        if (strcmp(subscriptions->named[i].name, name) == 0) {
            return &subscriptions->named[i];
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

static const char *parse_pixel(const struct subscriptions *subscriptions, const char *text,
                               struct region *region)
{
    uint32_t pixel;
    if (!read_number(&text, subscriptions->shard.first + subscriptions->shard.count, '\0',
                     &pixel) ||
        pixel < subscriptions->shard.first) {
        return "hist/N needs the number of one of this daemon's pixels";
    }
    const uint32_t row = pixel / subscriptions->columns, column = pixel % subscriptions->columns;
    *region = (struct region){row, row, column, column};
    return NULL;
}

static bool parse_region(const struct subscriptions *subscriptions, const char *text,
                         struct region *region)
{
    *region = (struct region){0, subscriptions->rows - 1, 0, subscriptions->columns - 1};
    return strcmp(text, "all") == 0 ||
           (read_number(&text, subscriptions->rows, '-', &region->first_row) &&
            read_number(&text, subscriptions->rows, ',', &region->last_row) &&
            read_number(&text, subscriptions->columns, '-', &region->first_column) &&
            read_number(&text, subscriptions->columns, '\0', &region->last_column) &&
            region->first_row <= region->last_row && region->first_column <= region->last_column);
}

const char *subscriptions_parse(const struct subscriptions *subscriptions, const char *name,
                                struct named_topic *topic)
{
    *topic = (struct named_topic){.kind = result_kind_of(name)};
    if (snprintf(topic->name, sizeof(topic->name), "%s", name) >= TOPIC_NAME_BYTES) {
        return "there is no topic so long";
    }
    const char *rest = name + strcspn(name, "/") + 1;
    switch (topic->kind) {
    case RESULT_PIXEL:
        return parse_pixel(subscriptions, rest, &topic->region);
    case RESULT_REGION:
        return parse_region(subscriptions, rest, &topic->region)
                   ? NULL
                   : "a sum is sum/all, or rising rows and columns of the detector such as "
                     "sum/0-7,16-31";
    case RESULT_SPECTRUM:
        return parse_region(subscriptions, rest, &topic->region)
                   ? NULL
                   : "a spectrum is spectrum/all, or rising rows and columns of the detector such "
                     "as spectrum/0-7,16-31";
    case RESULT_HISTOGRAMS:
    case RESULT_CUBE:
        return "it is served on publish.bulk_bind";
    default:
        return topic->kind ? NULL
                           : "there is no such topic; there are peaks, points, map/counts, "
                             "map/mean, map/phasor, hist/N, sum/..., spectrum/..., status and "
                             "calibration";
    }
}

static uint32_t count_named(const struct subscriptions *subscriptions, unsigned kinds)
{
    uint32_t n_topics = 0;
    for (uint32_t i = 0; i < subscriptions->n_named; i++) {
        n_topics += (subscriptions->named[i].kind & kinds) != 0;
    }
    return n_topics;
}

static const char *update_named(struct subscriptions *subscriptions, bool subscribes,
                                const char *prefix, size_t bytes)
{
    if (bytes > TOPIC_NAME_BYTES) {
        return "there is no topic so long";
    }
    if (strnlen(prefix, bytes) != bytes - 1) {
        return "no topic starts so, and a hist, sum, spectrum, map or points topic needs its final "
               "zero byte";
    }
    struct named_topic *known = subscriptions_find(subscriptions, prefix);
    if (known && !subscribes) {
        *known = subscriptions->named[--subscriptions->n_named];
    }
    if (known || !subscribes) {
        return NULL;
    }
    struct named_topic topic;
    const char *fault = subscriptions_parse(subscriptions, prefix, &topic);
    if (fault) {
        return fault;
    }
    const unsigned plain = RESULT_PIXEL | RESULT_REGION;
    if ((topic.kind & plain) && count_named(subscriptions, plain) == MAX_REGION_TOPICS) {
        return "64 hist and sum topics are being served, which is the limit";
    }
    if (topic.kind == RESULT_SPECTRUM && count_named(subscriptions, topic.kind) == MAX_SPECTRA) {
        return "8 spectrum topics are being served, which is the limit";
    }
    subscriptions->named[subscriptions->n_named++] = topic;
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
        (is_prefix(prefix, bytes, "hist/") || is_prefix(prefix, bytes, "sum/") ||
         is_prefix(prefix, bytes, "spectrum/") || is_prefix(prefix, bytes, "map/"))) {
        return NULL;
    }
    return update_named(subscriptions, subscribes, prefix, bytes);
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
