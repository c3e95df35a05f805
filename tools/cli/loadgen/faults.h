/* faults.h - what goes wrong in a simulated detector, and when.
 * A tick is one frame period since the start. Each answer depends on the seed and the question
 * alone, so a run repeats whatever the threads do. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "support/error.h"

enum restart_kind {
    RESTART_NEW_RUN,  /* No LAST; frame numbers start again under the next run number. */
    RESTART_SAME_RUN, /* Frame numbers start again, and nothing else tells. */
    RESTART_BOTH,     /* In turn. */
};

extern const char *const RESTART_NAMES[]; /* By kind; ends with NULL. */

/* Zeroed means none. */
struct faults {
    double loss, duplicates, reorder; /* Chances for each message. */
    uint64_t skew;          /* Ticks by which the last module lags; those between lag in step. */
    uint64_t outage_every;  /* In the middle of each stretch of so many ticks, one module... */
    uint64_t outage_frames; /* ...sends nothing for this many. */
    uint64_t restart_every;
    int restart_kind;
    uint64_t seed, modules; /* Set by faults_settle(). */
};

int faults_settle(struct faults *faults, uint64_t seed, uint64_t modules, struct error *error);
bool faults_any(const struct faults *faults);

/* How far a tick is from the first run number and the first frame number. */
struct fault_moment {
    uint64_t runs, frames;
};

struct fault_moment faults_moment(const struct faults *faults, uint64_t tick);
uint64_t faults_lag(const struct faults *faults, uint32_t module);
bool faults_module_is_out(const struct faults *faults, uint64_t tick, uint32_t module);

struct message_faults {
    bool lost, duplicated;
    double delay; /* If above 0, it is overtaken by this share of a frame's messages, up to 1. */
};

/* `message` tells apart the messages of one tick. */
struct message_faults faults_of_message(const struct faults *faults, uint64_t tick,
                                        uint64_t message);
