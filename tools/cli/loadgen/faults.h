/* faults.h - what goes wrong in a simulated detector, and when.
 * A tick counts frame periods from the start of the sending. Unlike a frame number, it never starts
 * again. Each function's result depends only on the seed and its arguments, so the same faults
 * occur however the threads are scheduled. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "support/error.h"

enum restart_kind {
    RESTART_NEW_RUN,  /* Frame numbers start again in the next run, with no LAST. */
    RESTART_SAME_RUN, /* Frame numbers start again, and stay in the same run. */
    RESTART_BOTH,     /* The two kinds alternate. */
};

extern const char *const RESTART_NAMES[]; /* Indexed by kind; ends with NULL. */

/* The faults to make. If all is zero, there are none. */
struct faults {
    double loss, duplicates, reorder; /* The probability for each message. */
    /* The last module lags the first by this many ticks, and those between in proportion. */
    uint64_t skew;
    /* In the middle of every `outage_every` ticks, one module is silent for `outage_frames`. */
    uint64_t outage_every, outage_frames;
    /* Likewise one module stops while the others send `stall_frames`, and then sends its backlog.
     */
    uint64_t stall_every, stall_frames;
    /* At the end of every `reboot_every` ticks, one module is disconnected for `outage_frames`. */
    uint64_t reboot_every;
    uint64_t restart_every;
    int restart_kind;
    uint64_t seed, modules; /* Set by faults_settle(). */
};

/* Completes and checks the faults. Returns 0, or -EINVAL with a cause that names the flag. */
int faults_settle(struct faults *faults, uint64_t seed, uint64_t modules, uint64_t n_endpoints,
                  struct error *error);
bool faults_any(const struct faults *faults);

/* What to add to the first run number and to the first frame number at some tick. */
struct fault_moment {
    uint64_t runs, frames;
};

struct fault_moment faults_moment(const struct faults *faults, uint64_t tick);
uint64_t faults_lag(const struct faults *faults, uint32_t module);
bool faults_module_reboots(const struct faults *faults, uint64_t tick, uint32_t module);

/* The ticks since the module came back from the latest reboot. UINT64_MAX if that was not its. */
uint64_t faults_uptime(const struct faults *faults, uint64_t tick, uint32_t module);

/* Says whether an outage or a reboot silences the module. */
bool faults_module_is_out(const struct faults *faults, uint64_t tick, uint32_t module);
bool faults_stall_begins(const struct faults *faults, uint64_t tick, uint32_t module);

struct message_faults {
    bool lost, duplicated;
    double delay; /* The fraction of a frame's messages that overtake it, from 0 to 1. */
};

/* `message` is any number that differs between the messages of one tick. */
struct message_faults faults_of_message(const struct faults *faults, uint64_t tick,
                                        uint64_t message);
