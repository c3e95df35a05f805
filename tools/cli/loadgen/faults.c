#include "tools/cli/loadgen/faults.h"

#include <errno.h>
#include <stddef.h>

#include "support/random.h"

const char *const RESTART_NAMES[] = {"new-run", "same-run", "both", NULL};

int faults_settle(struct faults *faults, uint64_t seed, uint64_t modules, uint64_t n_endpoints,
                  struct error *error)
{
    faults->seed = random_mix(seed, UINT64_MAX); /* Apart from the scene's streams. */
    faults->modules = modules;
    if (faults->skew && modules < 2) {
        return error_set(error, EINVAL, "--skew needs two or more --modules");
    }
    if (faults->outage_every && faults->outage_every < faults->outage_frames + 2) {
        return error_set(error, EINVAL, "--outage-every must exceed --outage-frames by 2 or more");
    }
    if (faults->reboot_every && faults->reboot_every < faults->outage_frames + 2) {
        return error_set(error, EINVAL, "--reboot-every must exceed --outage-frames by 2 or more");
    }
    if (faults->stall_every && faults->stall_every < faults->stall_frames + 2) {
        return error_set(error, EINVAL, "--stall-every must exceed --stall-frames by 2 or more");
    }
    if ((faults->stall_every || faults->reboot_every) && (modules < 2 || modules != n_endpoints)) {
        return error_set(error, EINVAL,
                         "%s needs two or more --modules, each on an endpoint of its own",
                         faults->stall_every ? "--stall-every" : "--reboot-every");
    }
    return 0;
}

static bool harms_messages(const struct faults *faults)
{
    return faults->loss > 0 || faults->duplicates > 0 || faults->reorder > 0;
}

bool faults_any(const struct faults *faults)
{
    return harms_messages(faults) || faults->skew || faults->outage_every || faults->stall_every ||
           faults->reboot_every || faults->restart_every;
}

struct fault_moment faults_moment(const struct faults *faults, uint64_t tick)
{
    if (!faults->restart_every) {
        return (struct fault_moment){0, tick};
    }
    const uint64_t restarts = tick / faults->restart_every;
    const uint64_t runs = faults->restart_kind == RESTART_NEW_RUN ? restarts
                          : faults->restart_kind == RESTART_BOTH  ? (restarts + 1) / 2
                                                                  : 0;
    return (struct fault_moment){runs, tick % faults->restart_every};
}

uint64_t faults_lag(const struct faults *faults, uint32_t module)
{
    return faults->skew ? faults->skew * module / (faults->modules - 1) : 0;
}

static uint64_t rebooted_module(const struct faults *faults, uint64_t n_before)
{
    return random_mix(~faults->seed + 1, n_before) % faults->modules;
}

bool faults_module_reboots(const struct faults *faults, uint64_t tick, uint32_t module)
{
    const uint64_t every = faults->reboot_every;
    return every && tick % every >= every - faults->outage_frames &&
           rebooted_module(faults, tick / every) == module;
}

uint64_t faults_uptime(const struct faults *faults, uint64_t tick, uint32_t module)
{
    const uint64_t every = faults->reboot_every;
    return every && tick >= every && rebooted_module(faults, tick / every - 1) == module
               ? tick % every
               : UINT64_MAX;
}

bool faults_module_is_out(const struct faults *faults, uint64_t tick, uint32_t module)
{
    if (faults_module_reboots(faults, tick, module)) {
        return true;
    }
    if (!faults->outage_every) {
        return false;
    }
    const uint64_t begin = (faults->outage_every - faults->outage_frames) / 2;
    const uint64_t phase = tick % faults->outage_every;
    return phase >= begin && phase < begin + faults->outage_frames &&
           random_mix(~faults->seed, tick / faults->outage_every) % faults->modules == module;
}

bool faults_stall_begins(const struct faults *faults, uint64_t tick, uint32_t module)
{
    return faults->stall_every &&
           tick % faults->stall_every == (faults->stall_every - faults->stall_frames) / 2 &&
           tick / faults->stall_every % faults->modules == module;
}

struct message_faults faults_of_message(const struct faults *faults, uint64_t tick,
                                        uint64_t message)
{
    struct message_faults hit = {0};
    if (harms_messages(faults)) {
        struct random random = {random_mix(random_mix(faults->seed, tick), message)};
        hit.lost = random_chance(&random, faults->loss);
        hit.duplicated = random_chance(&random, faults->duplicates);
        hit.delay = random_chance(&random, faults->reorder) ? 1 - random_unit(&random) : 0;
    }
    return hit;
}
