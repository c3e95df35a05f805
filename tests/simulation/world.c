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
    struct lane_id id;
    uint32_t turn;    /* The connection that it looks at first. */
    uint32_t offered; /* The post that it waits with. */
    uint32_t n_held;
    uint32_t held[MAX_DELIVERY];
    struct ticket tickets[MAX_DELIVERY];
    uint64_t copied_ns;
    bool waits, is_parked; /* It is parked unless it still has tickets to commit. */
    uint64_t progress;     /* When it began to wait. */
};

struct world {
    const struct schedule *schedule;
    struct builder builder;
    struct open_frames *frames; /* The builder's. */
    struct audit *audit;
    struct random random;
    bool verbose;
    uint64_t now_ns;
    const char *fault;
    bool reported[N_COUNTERS];

    struct lane lanes[MAX_MODULES];
    uint32_t next_post[MAX_CONNECTIONS]; /* Of each connection; n_posts when it has none. */
    const struct pixhist_events *moving; /* From the backlog. */
    struct ticket move;
    uint64_t moved_ns;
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

static void seek(struct world *world, uint32_t connection, uint32_t from)
{
    const struct schedule *schedule = world->schedule;
    while (from < schedule->n_posts && schedule->posts[from].connection != connection) {
        from++;
    }
    world->next_post[connection] = from;
}

/* The next post of the lane's connections in turn, or else the earliest still to come; or NULL. */
static const struct post *next_post(const struct world *world, const struct lane *lane)
{
    const struct post *earliest = NULL;
    for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
        const uint32_t index = world->next_post[(lane->turn + i) % MAX_CONNECTIONS];
        const struct post *post = &world->schedule->posts[index];
        if (index < world->schedule->n_posts && post->lane == lane->id.index &&
            (!earliest ||
             (earliest->send_ns > world->now_ns && post->send_ns < earliest->send_ns))) {
            earliest = post;
        }
    }
    return earliest;
}

static uint64_t lane_wakes_ns(const struct world *world, const struct lane *lane)
{
    if (lane->n_held) {
        return lane->copied_ns;
    }
    if (lane->waits) {
        const bool woken =
            !lane->is_parked || world->stopping || lane->progress != world->frames->progress;
        return woken ? world->now_ns : NEVER;
    }
    const struct post *post = next_post(world, lane);
    return !post || world->stopping ? NEVER : MAX(world->now_ns, post->send_ns);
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
        builder_store(&lane->tickets[i], &events, world->schedule->config.shard);
        builder_commit(&world->builder, &lane->tickets[i]);
    }
    lane->n_held = 0;
}

/* False if there is no message, or it must wait. */
static bool offer_next(struct world *world, struct lane *lane)
{
    const struct post *post =
        lane->waits ? &world->schedule->posts[lane->offered] : next_post(world, lane);
    if (!post || post->send_ns > world->now_ns) {
        return false;
    }
    const struct pixhist_events events = {.header = post->header};
    struct ticket *ticket = &lane->tickets[lane->n_held];
    lane->offered = (uint32_t)(post - world->schedule->posts);
    const bool is_fresh = !lane->waits;
    lane->waits = !builder_offer(&world->builder, &events, lane->id, world->now_ns, ticket);
    if (is_fresh && world->verbose) {
        char what[64];
        snprintf(what, sizeof(what), "read as acquisition %" PRIu64 ", with %" PRIu64 " going out",
                 world->frames->in_lane[lane->id.index].position.acquisition,
                 world->frames->numbering.current);
        tell(world, what, &events.header);
    }
    if (lane->waits && !world->stopping) {
        tell(world, "waits", &events.header);
        return false;
    }
    if (lane->waits) {
        builder_refuse(&world->builder, &events, lane->id, ticket);
        lane->waits = false;
    }
    lane->held[lane->n_held++] = lane->offered;
    lane->turn = post->connection + 1;
    world->audit->n_offered += events.header.event_count;
    seek(world, post->connection, lane->offered + 1);
    return true;
}

static void lane_deliver(struct world *world, struct lane *lane)
{
    for (uint32_t n_left = 1 + random_below(&world->random, MAX_DELIVERY);
         n_left > 0 && offer_next(world, lane); n_left--) {
    }
    lane->is_parked = !lane->n_held;
    lane->progress = world->frames->progress;
    lane->copied_ns = done_ns(world, world->schedule->copy_ns[lane->id.index]);
}

static void move_from_backlog(struct world *world)
{
    if (world->moving && world->moved_ns <= world->now_ns) {
        builder_store(&world->move, world->moving, world->schedule->config.shard);
        builder_commit(&world->builder, &world->move);
        world->moving = NULL;
    }
    if (!world->moving) {
        world->moving = builder_move(&world->builder, &world->move);
        world->moved_ns = world->moving ? done_ns(world, QUICK_NS) : NEVER;
    }
}

/* ---- Compute and the main thread ---- */

static void take_frames(struct world *world)
{
    struct frame *frame;
    while (world->n_computing < world->n_streams && (frame = ring_take(world->frames->ring))) {
        coverage_write_flags(frame, world->schedule->config.shard.count);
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
    const struct frame *frame = open_frames_to_preload(world->frames);
    if (frame) {
        const struct batch_piece piece = ring_take_piece(world->frames->ring, frame);
        memcpy(world->preloaded + piece.offset, piece.data + piece.offset, piece.bytes);
    }
}

static void release_frame(struct world *world)
{
    world->fault = audit_frame(world->audit, world->computing[0], &world->frames->counters);
    open_frames_release(world->frames);
    memmove(world->computing, world->computing + 1, --world->n_computing * sizeof(struct frame *));
    world->computed_ns = world->n_computing ? done_ns(world, world->schedule->compute_ns) : NEVER;
}

/* Masks some pixels, again and again, and none once the storm is over. */
static void change_mask(struct world *world)
{
    const bool over = world->now_ns >= world->schedule->storm_ns;
    uint8_t mask[MOST_PIXELS];
    for (uint32_t pixel = 0; pixel < MOST_PIXELS; pixel++) {
        mask[pixel] = random_chance(&world->random, 0.4) && !over;
    }
    open_frames_set_mask(world->frames, mask);
    world->mask_ns = over ? NEVER : done_ns(world, 400 * NS_PER_MS);
}

static void stop_when_lanes_have(struct world *world)
{
    for (uint32_t i = 0; i < world->schedule->n_lanes; i++) {
        if (world->lanes[i].n_held || world->lanes[i].waits) {
            return;
        }
    }
    open_frames_flush(world->frames);
    world->flushed = true;
}

/* ---- Time ---- */

/* Does the next thing. False if nothing will ever happen again. */
static bool step(struct world *world)
{
    const uint32_t n_lanes = world->schedule->n_lanes;
    uint64_t next_ns = MIN(MIN(open_frames_deadline_ns(world->frames), world->computed_ns),
                           MIN(world->mask_ns, world->stop_ns));
    next_ns = MIN(next_ns, world->moved_ns);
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
    if (world->now_ns >= world->schedule->pause_ns && world->now_ns < world->schedule->resume_ns) {
        world->now_ns = world->schedule->resume_ns;
    }
    open_frames_advance(world->frames, world->now_ns);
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
    move_from_backlog(world);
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
    if (!builder_is_idle(&world->builder) || world->frames->backlog.used_bytes) {
        return "a frame or a message stays for ever";
    }
    const struct counters *counters = &world->frames->counters;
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
    world->computed_ns = world->moved_ns = NEVER;
    world->mask_ns = schedule->has[FAULT_MASK] ? start_ns : NEVER;
    world->stop_ns = schedule->has[FAULT_STOP]
                         ? start_ns + random_below(&world->random, schedule->config.timeout_ns * 8)
                         : NEVER;
    for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
        seek(world, i, 0);
    }
    for (uint32_t i = 0; i < MAX_MODULES; i++) {
        world->lanes[i].id =
            (struct lane_id){i, schedule->is_scan && i + schedule->n_lanes < schedule->n_modules};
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
    world.frames = &world.builder.frames;
    if (!builder_init(&world.builder, &config, report, &world)) {
        return "there is no memory";
    }
    audit_start(&audit, schedule);
    const char *fault = play(&world);
    if (audit.culprit) {
        tell(&world, "THIS ONE", audit.culprit);
    }
    counters_add(totals, &world.frames->counters);
    counters_add(totals, &audit.outcome);
    totals->value[MESSAGES_RECEIVED] += schedule->n_posts;
    builder_clear(&world.builder);
    return fault;
}
