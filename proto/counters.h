/* counters.h - the one table of counters, behind `status`, /metrics, the log and the manual. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum counter {
    MESSAGES_RECEIVED,
    MESSAGES_MALFORMED,
    BYTES_RECEIVED,
    /* The ledger: when the daemon is idle, EVENTS_RECEIVED equals the sum of the next eight. */
    EVENTS_RECEIVED,
    EVENTS_BINNED,
    EVENTS_FOREIGN,
    EVENTS_LATE,
    EVENTS_DROPPED,
    EVENTS_DUPLICATE,
    EVENTS_MASKED,
    EVENTS_IGNORED,
    EVENTS_OUT_OF_RANGE,
    FRAMES_PUBLISHED,
    FRAMES_INCOMPLETE,
    FRAMES_SKIPPED,
    FRAMES_DROPPED,
    RESTARTS,
    CONNECTIONS_LOST,
    TOPICS_REFUSED,
    RUNS_UNFINISHED,
    DATAGRAMS_LOST,
    N_COUNTERS,
};

struct counter_info {
    const char *name;
    const char *help;
    bool is_loss; /* Counts data that the user did not ask to have left out. */
};

extern const struct counter_info COUNTERS[N_COUNTERS];

struct counters {
    uint64_t value[N_COUNTERS];
};

void counters_add(struct counters *sum, const struct counters *more);

/* Events that were received but are not yet in any of the ledger's eight counters; 0 whenever the
 * daemon is idle. */
uint64_t counters_unplaced(const struct counters *counters);

enum {
    COUNTERS_LIST_BYTES = N_COUNTERS * 48,
};

/* Writes the loss counters that are not 0, as "events_late 5, frames_skipped 1", or else "none".
 * Says whether there are any. */
bool counters_list_losses(const struct counters *counters, char text[COUNTERS_LIST_BYTES]);
