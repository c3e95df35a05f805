#include "tests/simulation/world.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/random.h"
#include "tests/simulation/audit.h"

#define NEVER UINT64_MAX

enum {
    MAX_DELIVERY = 3,
    MAX_STREAMS = 3,
    QUICK_NS = 1000,
    MAX_STEPS = 100 * MAX_POSTS,
};

struct lane {
    uint32_t next; /* Its next post; n_posts when it has none. */
    uint32_t n_held;
    uint32_t held[MAX_DELIVERY];
    struct ticket tickets[MAX_DELIVERY];
    uint64_t copied_ns;
    bool waits;
    uint64_t progress; /* When it began to wait. */
};

struct world {
    const struct schedule *schedule;
    struct builder *builder;
    struct audit *audit;
    struct random random;
    bool verbose;
    uint64_t now_ns;
    const char *fault;
    bool reported[N_COUNTERS];

    struct lane lanes[MAX_MODULES];
    struct frame *computing[MAX_STREAMS];
    uint32_t n_computing, n_streams;
    uint8_t preloaded[MAX_SLOT_BYTES]; /* The next stream's copy of a batch. */
    uint64_t computed_ns, mask_ns, stop_ns;
    bool stopping, flushed;
};

static void tell(const struct world *world, const char *what, const struct pixhist_header *header)
{
    if (world->verbose) {
        printf("%12.6f ms: run %" PRIu64 " frame %" PRIu64 " pixels %u+%u part %u flags %u: %s\n",
               (double)world->now_ns / NS_PER_MS, header->run, header->frame, header->first_pixel,
               header->pixel_count, header->part, header->flags, what);
    }
}

static void report(void *context, enum counter counter, const char *cause,
                   const struct pixhist_header *header)
{
    struct world *world = context;
    world->reported[counter] = true;
    tell(world, cause, header);
}

/* How long a piece of work takes that may take `longest_ns` in the storm. */
static uint64_t done_ns(struct world *world, uint64_t longest_ns)
{
    const uint64_t bound = world->now_ns < world->schedule->storm_ns ? longest_ns : QUICK_NS;
    return world->now_ns + random_below(&world->random, (uint32_t)bound);
}

/* ---- Lanes ---- */

static void seek(const struct world *world, struct lane *lane, uint32_t from)
{
    const struct schedule *schedule = world->schedule;
    while (from < schedule->n_posts && schedule->posts[from].lane != lane - world->lanes) {
        from++;
    }
    lane->next = from;
}

static uint64_t lane_wakes_ns(const struct world *world, const struct lane *lane)
{
    if (lane->n_held) {
        return lane->copied_ns;
    }
    if (lane->waits) {
        const bool woken = world->stopping || lane->progress != builder_progress(world->builder);
        return woken ? world->now_ns : NEVER;
    }
    return lane->next == world->schedule->n_posts || world->stopping
               ? NEVER
               : MAX(world->now_ns, world->schedule->posts[lane->next].send_ns);
}

static void lane_commit(struct world *world, struct lane *lane)
{
    for (uint32_t i = 0; i < lane->n_held; i++) {
        uint16_t words[MOST_PIXELS * MAX_PER_PIXEL];
        const struct pixhist_events events = {world->schedule->posts[lane->held[i]].header, words,
                                              words};
        for (uint32_t event = 0; event < events.header.event_count; event++) {
            words[event] = (uint16_t)lane->held[i];
        }
        batch_store(&lane->tickets[i].place, &events);
        builder_commit(world->builder, &lane->tickets[i]);
    }
    lane->n_held = 0;
}

/* False if it must wait. */
static bool offer_next(struct world *world, struct lane *lane)
{
    const struct pixhist_events events = {.header = world->schedule->posts[lane->next].header};
    const enum offer_answer answer =
        builder_offer(world->builder, &events, lane, world->now_ns, &lane->tickets[lane->n_held]);
    tell(world, answer == OFFER_WAIT ? "waits" : "offered", &events.header);
    if (answer == OFFER_WAIT && !world->stopping) {
        return false;
    }
    if (answer == OFFER_WAIT) {
        builder_refuse(world->builder, &events, "stopping");
    } else if (answer == OFFER_COPY) {
        lane->held[lane->n_held++] = lane->next;
    }
    world->audit->n_offered += events.header.event_count;
    seek(world, lane, lane->next + 1);
    return true;
}

static void lane_deliver(struct world *world, struct lane *lane)
{
    const struct schedule *schedule = world->schedule;
    uint32_t n_left = 1 + random_below(&world->random, MAX_DELIVERY);
    bool settled;
    do {
        settled = offer_next(world, lane);
    } while (settled && --n_left && lane->next < schedule->n_posts &&
             schedule->posts[lane->next].send_ns <= world->now_ns);
    lane->waits = !settled && !lane->n_held;
    lane->progress = builder_progress(world->builder);
    lane->copied_ns = done_ns(world, schedule->copy_ns[lane - world->lanes]);
}

/* ---- Compute and the main thread ---- */

static void take_frames(struct world *world)
{
    struct frame *frame;
    while (world->n_computing < world->n_streams &&
           (frame = ring_take(builder_ring(world->builder)))) {
        tell(world, "out", &(struct pixhist_header){.run = frame->run, .frame = frame->number});
        if (memcmp(world->preloaded, frame->batch.data, frame->batch.preloaded_bytes) != 0) {
            world->fault = "what was preloaded is not what the frame holds";
        }
        memset(world->preloaded, 0xff, sizeof(world->preloaded));
        if (world->n_computing == 0) {
            world->computed_ns = done_ns(world, world->schedule->compute_ns);
        }
        world->computing[world->n_computing++] = frame;
    }
}

static void preload(struct world *world)
{
    const struct frame *frame = builder_to_preload(world->builder);
    if (frame) {
        const struct batch_piece piece = ring_take_piece(builder_ring(world->builder), frame);
        memcpy(world->preloaded + piece.offset, piece.data + piece.offset, piece.bytes);
    }
}

static void release_frame(struct world *world)
{
    world->fault = audit_frame(world->audit, world->computing[0], builder_counters(world->builder));
    builder_release(world->builder);
    memmove(world->computing, world->computing + 1, --world->n_computing * sizeof(struct frame *));
    world->computed_ns = world->n_computing ? done_ns(world, world->schedule->compute_ns) : NEVER;
}

/* Masks some pixels, again and again, and none once the storm is over. */
static void change_mask(struct world *world)
{
    const bool over = world->now_ns >= world->schedule->storm_ns;
    uint8_t mask[MOST_PIXELS];
    for (uint32_t pixel = 0; pixel < MOST_PIXELS; pixel++) {
        mask[pixel] = random_chance(&world->random, 0.4);
    }
    builder_set_mask(world->builder, over ? NULL : mask);
    world->mask_ns = over ? NEVER : done_ns(world, 400 * NS_PER_MS);
}

static void stop_when_lanes_have(struct world *world)
{
    for (uint32_t i = 0; i < world->schedule->n_lanes; i++) {
        if (world->lanes[i].n_held || world->lanes[i].waits) {
            return;
        }
    }
    builder_flush(world->builder);
    world->flushed = true;
    if (builder_deadline_ns(world->builder) != NEVER) {
        world->fault = "a flush left something open";
    }
}

/* ---- Time ---- */

/* Does the next thing. False if nothing will ever happen again. */
static bool step(struct world *world)
{
    const uint32_t n_lanes = world->schedule->n_lanes;
    uint64_t next_ns = MIN(MIN(builder_deadline_ns(world->builder), world->computed_ns),
                           MIN(world->mask_ns, world->stop_ns));
    struct lane *lane = NULL;
    for (uint32_t i = 0, turn = random_below(&world->random, n_lanes); i < n_lanes; i++, turn++) {
        struct lane *candidate = &world->lanes[turn < n_lanes ? turn : turn - n_lanes];
        const uint64_t wakes_ns = lane_wakes_ns(world, candidate);
        if (wakes_ns < next_ns) {
            next_ns = wakes_ns;
            lane = candidate;
        }
    }
    if (next_ns == NEVER) {
        return false;
    }
    world->now_ns = MAX(world->now_ns, next_ns);
    builder_advance(world->builder, world->now_ns);
    if (lane) {
        (lane->n_held ? lane_commit : lane_deliver)(world, lane);
    } else if (next_ns == world->computed_ns) {
        release_frame(world);
    } else if (next_ns == world->mask_ns) {
        change_mask(world);
    } else if (next_ns == world->stop_ns) {
        world->stopping = true;
        world->stop_ns = NEVER;
    }
    if (world->stopping && !world->flushed) {
        stop_when_lanes_have(world);
    }
    take_frames(world);
    preload(world);
    return true;
}

static const char *check_idle(const struct world *world)
{
    for (uint32_t i = 0; i < world->schedule->n_lanes; i++) {
        if (world->lanes[i].waits) {
            return "a lane waits for ever";
        }
    }
    if (!ring_is_empty(builder_ring(world->builder))) {
        return "a frame stays in the ring for ever";
    }
    const struct counters *counters = builder_counters(world->builder);
    for (enum counter counter = EVENTS_LATE; counter < N_COUNTERS; counter++) {
        if (counters->value[counter] && !world->reported[counter]) {
            return "a loss was counted but not reported";
        }
    }
    return audit_end(world->audit, counters);
}

static const char *play(struct world *world)
{
    const struct schedule *schedule = world->schedule;
    const uint64_t start_ns = schedule->n_posts ? schedule->posts[0].send_ns : 0;
    world->n_streams = 1 + random_below(&world->random, MAX_STREAMS);
    world->computed_ns = NEVER;
    world->mask_ns = schedule->has[FAULT_MASK] ? start_ns : NEVER;
    world->stop_ns = schedule->has[FAULT_STOP]
                         ? start_ns + random_below(&world->random, schedule->config.timeout_ns * 8)
                         : NEVER;
    for (uint32_t i = 0; i < schedule->n_lanes; i++) {
        seek(world, &world->lanes[i], 0);
    }
    for (uint32_t n_steps = 0; !world->fault && step(world); n_steps++) {
        if (n_steps == MAX_STEPS) {
            return "it spins";
        }
    }
    return world->fault ? world->fault : check_idle(world);
}

const char *world_play(const struct schedule *schedule, struct counters *totals, bool verbose)
{
    static alignas(BATCH_ALIGN) uint8_t memory[(MAX_RING + ASSEMBLY_SPARE_SLOTS) * MAX_SLOT_BYTES];
    static struct audit audit;
    struct world world = {
        .schedule = schedule,
        .audit = &audit,
        .random = {random_mix(schedule->seed, 1)},
        .verbose = verbose,
    };
    struct assembly_config config = schedule->config;
    config.memory = memory;
    config.piece_bytes = 1 + schedule->seed % 2 * BATCH_ALIGN;
    world.builder = builder_create(&config, report, &world);
    if (!world.builder) {
        return "there is no memory";
    }
    audit_start(&audit, schedule);
    const char *fault = play(&world);
    counters_add(totals, builder_counters(world.builder));
    counters_add(totals, &audit.outcome);
    totals->value[MESSAGES_RECEIVED] += schedule->n_posts;
    builder_destroy(world.builder);
    return fault;
}
