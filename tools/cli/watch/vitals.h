/* vitals.h - what `pixhist watch` keeps of the daemon's `status` messages. */
#pragma once
#include <pixhist.h>

#include "proto/counters.h"

enum {
    VITALS_TEXT_BYTES = 80,
};

/* Starts zeroed. */
struct vitals {
    uint64_t heard_ns; /* When the last message came; 0 before the first. */
    uint64_t instance;
    char state[VITALS_TEXT_BYTES], backend[VITALS_TEXT_BYTES], device[VITALS_TEXT_BYTES];
    double frames_per_second, events_per_second, bytes_per_second;
    bool has_input_rates; /* Those of events and bytes take two statuses. */
    double p50_ms, p99_ms;
    uint64_t ring_used, ring_size;
    struct counters counters;
    bool is_losing; /* A loss counter rose since the message before. */
};

void vitals_update(struct vitals *vitals, struct pixhist_value status, uint64_t now_ns);

/* Copies a peer's text, with '?' for anything that could steer a terminal. */
void vitals_copy_text(char copy[VITALS_TEXT_BYTES], struct pixhist_value text);
