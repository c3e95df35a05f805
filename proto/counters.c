#include "proto/counters.h"

#include <inttypes.h>
#include <stdio.h>

const struct counter_info COUNTERS[N_COUNTERS] = {
    [MESSAGES_RECEIVED] = {"messages_received", "Event messages received, malformed ones too.",
                           false},
    [MESSAGES_MALFORMED] = {"messages_malformed",
                            "Messages that break the format; their events are in no total.", true},
    [BYTES_RECEIVED] = {"bytes_received", "Bytes in the messages received.", false},
    [EVENTS_RECEIVED] = {"events_received", "Events in well-formed messages.", false},
    [EVENTS_BINNED] = {"events_binned", "Events added to a histogram.", false},
    [EVENTS_FOREIGN] =
        {"events_foreign",
         "Events of another daemon's pixels, or listed outside their message's range.", true},
    [EVENTS_LATE] = {"events_late", "Events for a frame or run that was already out.", true},
    [EVENTS_DROPPED] = {"events_dropped", "Events that found no room, or came in a stray message.",
                        true},
    [EVENTS_DUPLICATE] = {"events_duplicate", "Events in a part that had come before.", true},
    [EVENTS_MASKED] = {"events_masked", "Events of pixels in detector.mask.", false},
    [EVENTS_IGNORED] = {"events_ignored", "Words that matched events.ignore_mask.", false},
    [EVENTS_OUT_OF_RANGE] = {"events_out_of_range", "Events with a bin at or past detector.bins.",
                             true},
    [FRAMES_PUBLISHED] = {"frames_published", "Frames published.", false},
    [FRAMES_INCOMPLETE] = {"frames_incomplete", "Published frames in which a pixel missed data.",
                           true},
    [FRAMES_SKIPPED] = {"frames_skipped", "Frame numbers for which no message came.", true},
    [FRAMES_DROPPED] = {"frames_dropped", "Frames discarded because compute was behind.", true},
    [RESTARTS] = {"restarts", "Restarts and jumps of the frame number that the daemon followed.",
                  false},
    [CONNECTIONS_LOST] = {"connections_lost", "Front-end connections that ended, for any cause.",
                          false},
    [TOPICS_REFUSED] = {"topics_refused",
                        "Senseless or surplus subscriptions, and read-outs without memory.", false},
    [RUNS_UNFINISHED] = {"runs_unfinished", "Runs whose senders left without LAST.", false},
    [DATAGRAMS_LOST] = {"datagrams_lost", "Datagrams that the kernel dropped; a lower bound.",
                        true},
};

void counters_add(struct counters *sum, const struct counters *more)
{
    for (int i = 0; i < N_COUNTERS; i++) {
        sum->value[i] += more->value[i];
    }
}

uint64_t counters_unplaced(const struct counters *counters)
{
    uint64_t unplaced = counters->value[EVENTS_RECEIVED];
    for (int i = EVENTS_BINNED; i <= EVENTS_OUT_OF_RANGE; i++) {
        unplaced -= counters->value[i];
    }
    return unplaced;
}

bool counters_list_losses(const struct counters *counters, char text[COUNTERS_LIST_BYTES])
{
    int used = 0;
    snprintf(text, COUNTERS_LIST_BYTES, "none");
    for (int i = 0; i < N_COUNTERS; i++) {
        if (COUNTERS[i].is_loss && counters->value[i]) {
            used += snprintf(text + used, COUNTERS_LIST_BYTES - used, "%s%s %" PRIu64,
                             used ? ", " : "", COUNTERS[i].name, counters->value[i]);
        }
    }
    return used > 0;
}
