/* Honest data in order, in many runs. All of it is due, but for what one module sends around its
 * stall, its outage or a lost frame. */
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

static uint64_t taken_ns(const struct scan *scan, uint32_t index)
{
    return NS_PER_S + index * scan->period_ns;
}

static uint64_t draw_moment_ns(struct scan *scan)
{
    const uint64_t length_ns = scan->schedule->n_frames * scan->period_ns;
    return NS_PER_S + (uint64_t)(random_unit(&scan->random) * (double)length_ns);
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

/* Leaves out what not even a person could read: see "Frames by number" in docs/protocol.md. */
static void draw_numbering(struct scan *scan)
{
    const struct schedule *schedule = scan->schedule;
    const uint64_t mask = schedule->config.counter_mask;
    scan->n_ids = schedule->has[FAULT_REUSED_IDS] ? 1 + below(scan, 2) * below(scan, 8) : 0;
    scan->n_ids = schedule->has[FAULT_LOSS] ? 1 : scan->n_ids;
    scan->says_last = scan->n_ids == 1 || below(scan, 2);
    scan->counts_on = scan->n_ids != 1 && (mask > 255 || !scan->n_ids) && below(scan, 2);
    scan->counts_on &= !(schedule->has[FAULT_OUTAGE] && schedule->has[FAULT_WRAPS]);
    scan->shortest_run = scan->n_ids == 1 || (scan->n_ids == 2 && scan->counts_on) ? 2 : 1;
    scan->longest_run = scan->shortest_run + below(scan, 3) * below(scan, below(scan, 2) ? 3 : 60);
    if (schedule->has[FAULT_LOSS]) {
        scan->longest_run += !schedule->has[FAULT_TIMES];
        scan->shortest_run = scan->longest_run;
    }
    scan->step =
        schedule->has[FAULT_GAPS] && mask > 255 && below(scan, 2) ? 2 + below(scan, 40) : 1;
}

static bool labels_come_again(const struct schedule *schedule)
{
    return schedule->has[FAULT_REUSED_IDS] || schedule->has[FAULT_WRAPS];
}

static void draw_times(struct scan *scan)
{
    struct schedule *schedule = scan->schedule;
    const uint64_t timeout_ns = schedule->config.timeout_ns;
    const uint64_t paces_ns[] = {100, 1 + below(scan, timeout_ns / 4),
                                 1 + below(scan, 3 * timeout_ns)};
    scan->period_ns = paces_ns[below(scan, ARRAY_SIZE(paces_ns))];
    if (schedule->has[FAULT_OUTAGE] && labels_come_again(schedule)) {
        /* If they came again sooner, to have been away would look like a lag. */
        const uint64_t n_runs = scan->n_ids > 1 ? scan->n_ids - 1 : 1;
        const uint64_t n_frames = MIN(scan->n_ids ? n_runs * scan->shortest_run : UINT64_MAX,
                                      schedule->config.counter_mask / 2);
        /* Where half the pixels are silent, each ring of frames may wait a second for them. */
        const uint64_t n_waits = 1 + DEAD_AFTER_FRAMES / schedule->config.n_slots;
        const uint64_t wait_ns = 4 * timeout_ns + (schedule->n_modules == 2) * n_waits * NS_PER_S;
        scan->period_ns = MAX(scan->period_ns, wait_ns / n_frames);
    }
    for (uint32_t i = 0; i < schedule->n_modules; i++) {
        scan->lag_ns[i] = schedule->has[FAULT_SKEW] ? below(scan, timeout_ns / 2) : 0;
        schedule->copy_ns[i] = 1000;
    }
    if (schedule->has[FAULT_DAEMON_PAUSE]) {
        schedule->pause_ns = draw_moment_ns(scan);
        schedule->resume_ns = schedule->pause_ns + below(scan, 2 * NS_PER_S);
    }
}

static void draw_faulty_module(struct scan *scan)
{
    const struct schedule *schedule = scan->schedule;
    const bool *has = schedule->has;
    const uint64_t timeout_ns = schedule->config.timeout_ns;
    scan->faulty = below(scan, schedule->n_modules);
    scan->outage = scan->outage_end = UINT32_MAX;
    if (has[FAULT_OUTAGE]) {
        scan->outage = 1 + below(scan, schedule->n_frames);
        scan->outage_end = scan->outage + 1 + below(scan, below(scan, 2) ? 4 : 30);
    } else if (has[FAULT_LOSS]) {
        /* A LAST, or the frame after it. Without times, the next first frame would fill that gap.
         */
        const uint32_t n_runs = 2 + below(scan, 1 + schedule->n_frames / scan->longest_run);
        scan->outage = n_runs * scan->longest_run - (!has[FAULT_TIMES] || below(scan, 2));
        scan->outage_end = scan->outage + 1;
    }
    if (has[FAULT_RECONNECT]) { /* Its backlog comes with its first new messages. */
        scan->stall_ns = taken_ns(scan, 1 + below(scan, scan->outage));
        scan->stall_end_ns =
            taken_ns(scan, scan->outage_end + below(scan, 20)) + scan->lag_ns[scan->faulty];
    } else if (has[FAULT_STALL]) {
        scan->stall_ns = draw_moment_ns(scan);
        scan->stall_end_ns = scan->stall_ns + below(scan, 3 * NS_PER_S);
    }
    if (has[FAULT_OUTAGE]) {
        const uint64_t back_ns = MAX(taken_ns(scan, scan->outage_end), scan->stall_end_ns);
        scan->recovered_ns = MAX(back_ns, schedule->resume_ns) + 2 * timeout_ns;
    }
    if (has[FAULT_OUTAGE] && labels_come_again(schedule)) {
        /* Until the ids have come again, it owes the runs that it missed. */
        const uint32_t cycle = scan->n_ids * scan->longest_run;
        const uint32_t n_more = scan->outage < cycle ? cycle : 0;
        scan->recovered_ns += NS_PER_S / 2 + (3 + n_more) * scan->period_ns;
    }
}

/* For a message of the faulty module. */
static bool is_due(const struct scan *scan, uint32_t index, uint64_t ready_ns)
{
    const struct schedule *schedule = scan->schedule;
    const uint64_t timeout_ns = schedule->config.timeout_ns;
    /* No frame waits for it until the daemon has heard from it again. */
    const uint64_t heard_ns =
        MAX(scan->stall_end_ns,
            schedule->pause_ns < scan->stall_end_ns + timeout_ns ? schedule->resume_ns : 0);
    if (schedule->has[FAULT_STALL] && ready_ns >= scan->stall_ns &&
        ready_ns <= heard_ns + timeout_ns) {
        return false;
    }
    if (schedule->has[FAULT_RECONNECT]) {
        return ready_ns > scan->recovered_ns && !schedule->has[FAULT_SLOW_COMPUTE];
    }
    return index < scan->outage || ready_ns > scan->recovered_ns;
}

static void send_frame(struct scan *scan, uint32_t index, struct pixhist_header header)
{
    struct schedule *schedule = scan->schedule;
    header.time_ns = schedule->has[FAULT_TIMES] ? taken_ns(scan, index) : 0;
    for (uint32_t module = 0; module < schedule->n_modules; module++) {
        const uint64_t ready_ns = taken_ns(scan, index) + scan->lag_ns[module];
        struct post post = {header,
                            ready_ns,
                            .identity = index + 1,
                            .lane = module % schedule->n_lanes,
                            .connection = module,
                            .due = !schedule->hides_order};
        if (module == scan->faulty) {
            if (index >= scan->outage && index < scan->outage_end) {
                continue;
            }
            post.send_ns = MAX(ready_ns, ready_ns >= scan->stall_ns ? scan->stall_end_ns : 0);
            post.connection =
                schedule->has[FAULT_RECONNECT] && index >= scan->outage ? MAX_MODULES : module;
            post.due &= is_due(scan, index, ready_ns);
        }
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

/* Leaves out the meetings of faults that the rules do not promise to read. */
static void draw_faults(struct scan *scan)
{
    static const enum fault FAULTS[] = {
        FAULT_SKEW,      FAULT_SLOW_COMPUTE, FAULT_REUSED_IDS, FAULT_WRAPS,        FAULT_GAPS,
        FAULT_UNEQUAL,   FAULT_STALL,        FAULT_OUTAGE,     FAULT_DAEMON_PAUSE, FAULT_RANDOM_IDS,
        FAULT_RECONNECT, FAULT_TIMES,        FAULT_LOSS};
    struct schedule *schedule = scan->schedule;
    bool *has = schedule->has;
    for (size_t i = 0; i < ARRAY_SIZE(FAULTS); i++) {
        has[FAULTS[i]] = random_chance(&scan->random, 0.4);
    }
    /* A loss is of one frame of one module, where one id serves all runs. */
    has[FAULT_LOSS] &= has[FAULT_REUSED_IDS] && !has[FAULT_OUTAGE] && !has[FAULT_WRAPS];
    has[FAULT_GAPS] &= !has[FAULT_LOSS];
    if (has[FAULT_OUTAGE] && below(scan, 3) > 0) {
        has[FAULT_REUSED_IDS] = has[FAULT_WRAPS] = false;
    } else if (has[FAULT_OUTAGE] && labels_come_again(schedule)) {
        has[FAULT_STALL] = has[FAULT_RECONNECT] = has[FAULT_RANDOM_IDS] = false;
        has[FAULT_WRAPS] &= !has[FAULT_REUSED_IDS];
        has[FAULT_SLOW_COMPUTE] = has[FAULT_DAEMON_PAUSE] = false;
    }
    has[FAULT_RECONNECT] &= has[FAULT_OUTAGE];
    has[FAULT_STALL] |= has[FAULT_RECONNECT];
}

void schedule_draw_scan(struct schedule *schedule, uint64_t seed)
{
    struct scan scan = {.schedule = schedule, .random = {random_mix(seed, 2)}};
    const bool *has = schedule->has;
    memset(schedule, 0, offsetof(struct schedule, posts));
    schedule->seed = seed;
    schedule->is_scan = schedule->mild = true;
    schedule->n_frames = 2 + below(&scan, 120);
    draw_faults(&scan);
    draw_daemon(&scan);
    /* With no other module to go by, an outage would only be a gap in the labels. */
    schedule->has[FAULT_OUTAGE] &= schedule->n_modules > 1 || !labels_come_again(schedule);
    schedule->hides_order = (has[FAULT_OUTAGE] && has[FAULT_RANDOM_IDS]) ||
                            (has[FAULT_RECONNECT] && schedule->n_modules == 1);
    draw_numbering(&scan);
    draw_times(&scan);
    draw_faulty_module(&scan);
    write_runs(&scan);
}
