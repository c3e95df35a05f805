/* Honest data in order, in many runs. All of it is due, but for what one module sends around its
 * stall or its outage. */
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/random.h"
#include "tests/simulation/schedule.h"

struct scan {
    struct schedule *schedule;
    struct random random;
    uint64_t period_ns, lag_ns[MAX_MODULES];
    uint32_t n_ids; /* Through which the runs cycle; 0 if each has its own. */
    uint32_t shortest_run, longest_run, step;
    bool says_last, counts_on; /* Else each run counts from 0. */
    uint32_t faulty;           /* The module. */
    uint64_t stall_ns, stall_end_ns;
    uint64_t recovered_ns;       /* From when all is due again after the outage. */
    uint32_t outage, outage_end; /* The frames that it leaves out, counted from the first. */
};

static uint32_t below(struct scan *scan, uint64_t bound)
{
    return random_below(&scan->random, (uint32_t)bound);
}

static void draw_daemon(struct scan *scan)
{
    static const uint32_t RINGS[] = {2, 4, 8, MAX_RING, MAX_RING, MAX_RING};
    static const uint32_t COUNTER_BITS[] = {4, 5, 8, 16, 32};
    struct schedule *schedule = scan->schedule;
    const uint32_t bits =
        schedule->has[FAULT_WRAPS] ? COUNTER_BITS[below(scan, ARRAY_SIZE(COUNTER_BITS))] : 64;
    schedule->n_modules = 1 + below(scan, MAX_MODULES);
    schedule->module_pixels = 1 + below(scan, MOST_PIXELS / MAX_MODULES);
    schedule->n_lanes = 1 + below(scan, schedule->n_modules);
    schedule->max_parts = schedule->has[FAULT_UNEQUAL] ? MAX_PARTS : 1;
    schedule->config = (struct assembly_config){
        .shard = {0, schedule->n_modules * schedule->module_pixels},
        .n_slots = RINGS[below(scan, ARRAY_SIZE(RINGS))],
        .slot_bytes = MAX_SLOT_BYTES,
        .backlog_bytes = MIB,
        .counter_mask = UINT64_MAX >> (64 - bits),
    };
    schedule->config.timeout_ns = (20 + below(scan, 130)) * NS_PER_MS;
    schedule->compute_ns =
        schedule->has[FAULT_SLOW_COMPUTE] ? below(scan, 2 * schedule->config.timeout_ns) : 1000;
    schedule->storm_ns = UINT64_MAX;
}

/* Leaves out what not even a person could read: see "Runs and numbers" in docs/protocol.md. */
static void draw_numbering(struct scan *scan)
{
    const struct schedule *schedule = scan->schedule;
    const uint64_t mask = schedule->config.counter_mask;
    scan->n_ids = schedule->has[FAULT_REUSED_IDS] ? 1 + below(scan, 2) * below(scan, 8) : 0;
    scan->says_last = scan->n_ids == 1 || below(scan, 2);
    scan->counts_on = scan->n_ids != 1 && (mask > 255 || !scan->n_ids) && below(scan, 2);
    scan->shortest_run = scan->n_ids == 1 || (scan->n_ids == 2 && scan->counts_on) ? 2 : 1;
    scan->longest_run = scan->shortest_run + below(scan, 3) * below(scan, below(scan, 2) ? 3 : 60);
    scan->step =
        schedule->has[FAULT_GAPS] && mask > 255 && below(scan, 2) ? 2 + below(scan, 40) : 1;
}

static void draw_times(struct scan *scan)
{
    struct schedule *schedule = scan->schedule;
    const uint64_t timeout_ns = schedule->config.timeout_ns;
    const uint64_t paces_ns[] = {100, 1 + below(scan, timeout_ns / 4),
                                 1 + below(scan, 3 * timeout_ns)};
    scan->period_ns = paces_ns[below(scan, ARRAY_SIZE(paces_ns))];
    const uint64_t length_ns = schedule->n_frames * scan->period_ns;
    for (uint32_t i = 0; i < schedule->n_modules; i++) {
        scan->lag_ns[i] = schedule->has[FAULT_SKEW] ? below(scan, timeout_ns / 2) : 0;
        schedule->copy_ns[i] = 1000;
    }
    scan->faulty = below(scan, schedule->n_modules);
    scan->stall_ns = NS_PER_S + (uint64_t)(random_unit(&scan->random) * (double)length_ns);
    scan->stall_end_ns = scan->stall_ns + below(scan, 3 * NS_PER_S);
    scan->outage = scan->outage_end = UINT32_MAX;
    if (schedule->has[FAULT_OUTAGE]) {
        scan->outage = 1 + below(scan, schedule->n_frames);
        scan->outage_end = scan->outage + 1 + below(scan, below(scan, 2) ? 4 : 30);
    }
    if (schedule->has[FAULT_RECONNECT]) { /* Its backlog comes with its first new messages. */
        scan->stall_ns = NS_PER_S + (1 + below(scan, scan->outage)) * scan->period_ns;
        scan->stall_end_ns = NS_PER_S + (scan->outage_end + below(scan, 20)) * scan->period_ns +
                             scan->lag_ns[scan->faulty];
    }
    if (schedule->has[FAULT_DAEMON_PAUSE]) {
        schedule->pause_ns = NS_PER_S + (uint64_t)(random_unit(&scan->random) * (double)length_ns);
        schedule->resume_ns = schedule->pause_ns + below(scan, 2 * NS_PER_S);
    }
    const uint64_t back_ns = NS_PER_S + scan->outage_end * scan->period_ns;
    scan->recovered_ns = MAX(MAX(back_ns, schedule->resume_ns),
                             schedule->has[FAULT_STALL] ? scan->stall_end_ns : 0) +
                         2 * timeout_ns;
}

static void send_frame(struct scan *scan, uint32_t index, struct pixhist_header header)
{
    struct schedule *schedule = scan->schedule;
    for (uint32_t module = 0; module < schedule->n_modules; module++) {
        const uint64_t taken_ns = NS_PER_S + index * scan->period_ns + scan->lag_ns[module];
        const bool has_stalled =
            module == scan->faulty && schedule->has[FAULT_STALL] && taken_ns >= scan->stall_ns;
        const bool has_left = module == scan->faulty && index >= scan->outage;
        if (has_left && index < scan->outage_end) {
            continue;
        }
        struct post post = {header, has_stalled ? MAX(taken_ns, scan->stall_end_ns) : taken_ns,
                            .identity = index + 1, .lane = module % schedule->n_lanes,
                            .connection =
                                has_left && schedule->has[FAULT_RECONNECT] ? MAX_MODULES : module};
        /* No frame waits for it until the daemon has heard from it again. */
        const uint64_t back_ns =
            MAX(scan->stall_end_ns,
                schedule->pause_ns < scan->stall_end_ns + schedule->config.timeout_ns
                    ? schedule->resume_ns
                    : 0);
        post.due = !has_stalled || taken_ns > back_ns + schedule->config.timeout_ns;
        const bool is_mixed = module == scan->faulty && schedule->has[FAULT_RECONNECT];
        post.due &= !(has_left || is_mixed) || taken_ns > scan->recovered_ns;
        post.due &= !is_mixed || !schedule->has[FAULT_SLOW_COMPUTE];
        post.due &= !schedule->hides_order;
        post.header.first_pixel = module * schedule->module_pixels;
        for (const uint32_t n_parts = schedule_n_parts(schedule, &post.header);
             post.header.part < n_parts; post.header.part++) {
            schedule_fill(schedule, &post.header);
            schedule_add(schedule, &post);
        }
    }
}

static void write_runs(struct scan *scan)
{
    struct schedule *schedule = scan->schedule;
    const uint64_t mask = schedule->config.counter_mask;
    uint64_t number = scan->counts_on && schedule->has[FAULT_WRAPS] ? mask - below(scan, 15) : 0;
    for (uint32_t index = 0, run = 0; index < schedule->n_frames; run++) {
        const uint64_t id = scan->n_ids ? run % scan->n_ids : run;
        number = scan->counts_on ? number : 0;
        for (uint32_t n_left =
                 scan->shortest_run + below(scan, scan->longest_run - scan->shortest_run + 1);
             n_left > 0 && index < schedule->n_frames; n_left--) {
            send_frame(
                scan, index++,
                (struct pixhist_header){
                    .run = schedule->has[FAULT_RANDOM_IDS] ? random_mix(schedule->seed, id) : id,
                    .frame = number & mask,
                    .pixel_count = schedule->module_pixels,
                    .word_bytes = sizeof(uint16_t),
                    .flags = n_left == 1 && scan->says_last ? PIXHIST_LAST : 0});
            number += scan->step + (schedule->has[FAULT_GAPS] && below(scan, 10) == 0);
        }
    }
}

void schedule_draw_scan(struct schedule *schedule, uint64_t seed)
{
    static const enum fault FAULTS[] = {FAULT_SKEW,      FAULT_SLOW_COMPUTE, FAULT_REUSED_IDS,
                                        FAULT_WRAPS,     FAULT_GAPS,         FAULT_UNEQUAL,
                                        FAULT_STALL,     FAULT_DAEMON_PAUSE, FAULT_OUTAGE,
                                        FAULT_RECONNECT, FAULT_RANDOM_IDS};
    struct scan scan = {.schedule = schedule, .random = {random_mix(seed, 2)}};
    memset(schedule, 0, offsetof(struct schedule, posts));
    schedule->seed = seed;
    schedule->is_scan = schedule->mild = true;
    for (size_t i = 0; i < ARRAY_SIZE(FAULTS); i++) {
        schedule->has[FAULTS[i]] = random_chance(&scan.random, 0.4);
    }
    /* After an outage, labels that come again can be misread. */
    schedule->has[FAULT_REUSED_IDS] &= !schedule->has[FAULT_OUTAGE];
    schedule->has[FAULT_WRAPS] &= !schedule->has[FAULT_OUTAGE];
    schedule->has[FAULT_RECONNECT] &= schedule->has[FAULT_OUTAGE];
    schedule->has[FAULT_STALL] |= schedule->has[FAULT_RECONNECT];
    schedule->n_frames = 2 + below(&scan, 120);
    draw_daemon(&scan);
    schedule->hides_order = (schedule->has[FAULT_OUTAGE] && schedule->has[FAULT_RANDOM_IDS]) ||
                            (schedule->has[FAULT_RECONNECT] && schedule->n_modules == 1);
    draw_numbering(&scan);
    draw_times(&scan);
    write_runs(&scan);
}
