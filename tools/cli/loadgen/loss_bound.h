/* loss_bound.h - the most that a daemon may lose to the faults that were made, by the rules in
 * docs/protocol.md. It is pure logic: it reads no clock and no socket.
 *
 * Most faults have an exact cost: a lost message spoils one frame, for example. The cost of the
 * others depends on timing, as when a module returns from an outage. Each of those puts the frames
 * that were sent around it "at risk", and such a frame may be lost in whole or in part.
 * A stall puts only one module's share of its frames at risk.
 *
 * To add a fault, note it in send_log.h. Then give its exact cost in add_exact_cost(), or the time
 * that it puts at risk in risk_after_ns(). */
#pragma once
#include "proto/counters.h"
#include "tools/cli/loadgen/load.h"
#include "tools/cli/loadgen/send_log.h"

/* What the bound needs to know of the daemon. */
struct loss_rules {
    uint64_t timeout_ns; /* frames.timeout_ms */
    uint64_t ring;       /* frames.ring */
    bool drops;          /* ingest.overload is "drop". */
    uint64_t transit_ns; /* The longest that it took from sending a frame to getting its result. */
};

struct loss_bound {
    struct counters most; /* For each loss counter. */
    uint64_t most_events; /* For the late, dropped and duplicate events together. */
    uint64_t least_published, most_published;
    uint64_t frames_at_risk;
    uint64_t frames_stalled; /* Those of the incomplete frames that may lack only one module. */
};

/* Takes a settled load, the number of frames sent, and the entries of the send log. With no
 * entries, nothing may be lost. */
struct loss_bound loss_bound_of(const struct load *load, const struct loss_rules *rules,
                                uint64_t n_frames, const struct send_entry *entries,
                                size_t n_entries);

/* The counted events that `most_events` bounds. */
uint64_t loss_bound_events_lost(const struct counters *counted);

/* Says whether every loss counter is within the bound. */
bool loss_bound_allows_losses(const struct loss_bound *bound, const struct counters *counted);

/* Says whether the numbers of published and of incomplete frames are. */
bool loss_bound_allows_frames(const struct loss_bound *bound, const struct counters *counted);
