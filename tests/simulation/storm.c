/* One long stream with faults. */
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/random.h"
#include "tests/simulation/schedule.h"

enum {
    CALM_PERIOD_MS = 70,
    CALM_FRAMES = 72,
    CALM_CHECKED = 4, /* The last so many. */
    FAR = 100000,     /* Frames; more than any ring. */
};

/* The frames from `begin` up to `end`, counted from the schedule's first. */
struct spell {
    uint32_t begin, end;
};

struct module {
    uint64_t lag_ns, sent_ns;
    uint64_t n_chunks; /* The clock cut's counter. */
    double activity;   /* The clock cut: the share of the frames in which it has a chunk. */
    uint32_t serial;
    struct spell dead, breakaway, fallback;
    struct spell lead; /* The numbers that it leaves out. */
};

struct writer {
    struct schedule *schedule;
    struct random random;
    struct module modules[MAX_MODULES];
    uint64_t period_ns;
    double rate; /* Of each fault that strikes single messages. */
    bool says_last, errs_in_run;

    uint32_t index;
    uint64_t run, frame, now_ns;
    uint32_t n_strays;
};

static bool chance(struct writer *writer, double probability)
{
    return random_chance(&writer->random, probability);
}

static uint32_t below(struct writer *writer, uint64_t bound)
{
    return random_below(&writer->random, (uint32_t)bound);
}

static bool strikes(struct writer *writer, enum fault fault)
{
    return writer->schedule->has[fault] && chance(writer, writer->rate);
}

static bool is_within(struct spell spell, uint32_t index)
{
    return index >= spell.begin && index < spell.end;
}

/* ---- The setting ---- */

static void draw_detector(struct writer *writer)
{
    static const uint32_t RINGS[] = {2, 3, 4, 8, MAX_RING, MAX_RING};
    struct schedule *schedule = writer->schedule;
    schedule->n_modules = 1 + below(writer, MAX_MODULES);
    schedule->module_pixels = 1 + below(writer, MOST_PIXELS / MAX_MODULES);
    schedule->n_lanes =
        chance(writer, 0.6) ? schedule->n_modules : 1 + below(writer, schedule->n_modules);
    schedule->max_parts = chance(writer, 0.3) ? MAX_PARTS : 1;

    /* A mild schedule's share has a pixel of every module. */
    const uint32_t n_pixels = schedule->n_modules * schedule->module_pixels;
    const uint32_t first = chance(writer, 0.2)
                               ? below(writer, schedule->mild ? schedule->module_pixels : n_pixels)
                               : 0;
    schedule->config = (struct assembly_config){
        .shard = {first, n_pixels - first},
        .n_slots = RINGS[below(writer, ARRAY_SIZE(RINGS))],
        .timeout_ns = (20 + below(writer, 130)) * NS_PER_MS,
        .period_ns = chance(writer, 0.25) ? (1 + below(writer, 40)) * NS_PER_MS : 0,
        .drop = chance(writer, 0.3),
        .backlog_bytes = schedule->mild || schedule->seed % 4 ? MIB : 4096,
        .counter_mask = UINT64_MAX,
    };
}

/* A full ring that waits for a timeout keeps a shared lane's later messages out for as long. */
static bool jams(const struct schedule *schedule)
{
    return schedule->n_lanes < schedule->n_modules && schedule->has[FAULT_SKEW] &&
           (schedule->has[FAULT_RUNS] || schedule->has[FAULT_JUMPS]);
}

/* Takes away the faults that the rules do not promise to absorb in this setting. */
static void make_mild(struct writer *writer)
{
    struct schedule *schedule = writer->schedule;
    const struct assembly_config *config = &schedule->config;
    const bool by_clock = config->period_ns != 0;
    const bool holds_back = !config->drop && schedule->n_lanes == schedule->n_modules;
    bool *has = schedule->has;
    memset(has + FAULT_FALLBACK, 0, N_FAULTS - FAULT_FALLBACK);

    has[FAULT_SKEW] &= !jams(schedule) || config->n_slots == MAX_RING;
    has[FAULT_SLOW_COMPUTE] &= !config->drop && !jams(schedule);
    has[FAULT_STRAYS] &= !config->drop || config->n_slots >= 4;
    has[FAULT_SLOW_LANES] &= holds_back && !(by_clock && has[FAULT_RUNS]);
    has[FAULT_REORDERING] &= !has[FAULT_SLOW_LANES];
    has[FAULT_SMALL_SLOTS] &=
        by_clock && !config->drop && !(has[FAULT_RUNS] && has[FAULT_SLOW_COMPUTE]);
    has[FAULT_REORDERING] &= !by_clock && config->n_slots >= 8 && !has[FAULT_RUNS] &&
                             !has[FAULT_JUMPS] && !has[FAULT_LOSS];
    has[FAULT_JUMPS] &= !by_clock && (holds_back || config->n_slots >= 8);
    has[FAULT_RUNS] &= (holds_back && !by_clock) || config->n_slots >= 8;
    has[FAULT_LOSS] &=
        config->n_slots >= 8 && !has[FAULT_SLOW_LANES] && (holds_back || !has[FAULT_SLOW_COMPUTE]);
    has[FAULT_BREAKAWAY] &= !by_clock && config->n_slots == MAX_RING && schedule->n_modules > 2 &&
                            !has[FAULT_SLOW_LANES] && !has[FAULT_SLOW_COMPUTE] &&
                            !has[FAULT_REORDERING];
    has[FAULT_LEAD] &= holds_back && !has[FAULT_REORDERING];
    /* Where one of these meets another, even a person could not tell the stream from the noise. */
    const enum fault exclusive[] = {FAULT_BREAKAWAY, FAULT_LEAD, FAULT_LOSS, FAULT_STRAYS};
    bool taken = (has[FAULT_RUNS] || has[FAULT_JUMPS]);
    for (size_t i = 0; i < ARRAY_SIZE(exclusive); i++) {
        has[exclusive[i]] &= !taken;
        taken |= has[exclusive[i]];
    }
    /* With the clock cut, one module's LAST ends the run for those that lag. */
    writer->says_last &= !by_clock || schedule->n_modules == 1;
}

static struct spell draw_spell(struct writer *writer, enum fault fault)
{
    const uint32_t begin = 1 + below(writer, 20);
    const bool struck = writer->schedule->has[fault] && chance(writer, 0.5);
    return (struct spell){begin, struck ? begin + 1 + below(writer, 30) : 0};
}

static void draw_pace(struct writer *writer)
{
    struct schedule *schedule = writer->schedule;
    const struct assembly_config *config = &schedule->config;
    const uint64_t timeout_ns = config->timeout_ns;
    const bool *has = schedule->has;
    const bool may_wait = !config->drop && !has[FAULT_LOSS] && !jams(schedule) &&
                          !(has[FAULT_BREAKAWAY] && schedule->n_lanes < schedule->n_modules);
    const bool flat_out = chance(writer, 0.4) && (may_wait || !schedule->mild);
    const uint64_t longest_ns = schedule->mild ? timeout_ns / 8 : 2 * timeout_ns;
    writer->period_ns = flat_out ? 100 : NS_PER_MS + below(writer, longest_ns - NS_PER_MS);
    if (schedule->mild && jams(schedule)) {
        writer->period_ns = longest_ns;
    }

    uint64_t lag_ns = 2 * timeout_ns;
    if (schedule->mild) {
        const bool holds_back = may_wait && schedule->n_lanes == schedule->n_modules;
        const uint32_t n_frames = has[FAULT_BREAKAWAY] ? 1 : config->n_slots / 2 - 1;
        lag_ns = MIN(timeout_ns / 2, holds_back ? UINT64_MAX : n_frames * writer->period_ns);
    }
    for (uint32_t i = 0; i < schedule->n_modules; i++) {
        const bool may_err = !schedule->mild || i == 1;
        writer->modules[i] = (struct module){
            .lag_ns = has[FAULT_SKEW] ? below(writer, lag_ns) : 0,
            .activity = chance(writer, 0.5) || (schedule->mild && has[FAULT_RUNS])
                            ? 1
                            : 0.2 + 0.8 * random_unit(&writer->random),
            .dead = draw_spell(writer, FAULT_DEATH),
            .breakaway = may_err ? draw_spell(writer, FAULT_BREAKAWAY) : (struct spell){0},
            .lead = may_err ? draw_spell(writer, FAULT_LEAD) : (struct spell){0},
            .fallback = draw_spell(writer, FAULT_FALLBACK),
        };
        schedule->copy_ns[i] =
            has[FAULT_SLOW_LANES] && chance(writer, 0.5) ? below(writer, longest_ns) : 1000;
    }
    schedule->compute_ns = has[FAULT_SLOW_COMPUTE] ? below(writer, 3 * timeout_ns) : 1000;
    schedule->config.slot_bytes = has[FAULT_SMALL_SLOTS] ? 192 : MAX_SLOT_BYTES;
}

/* ---- Messages ---- */

static void add_stray(struct writer *writer, struct post stray)
{
    writer->n_strays++;
    if (writer->schedule->config.period_ns || chance(writer, 0.5)) {
        stray.header.run = FAR + (writer->schedule->mild ? writer->n_strays : below(writer, 4));
    } else {
        stray.header.frame += writer->schedule->mild || chance(writer, 0.5) ? FAR * writer->n_strays
                                                                            : below(writer, 20);
    }
    stray.header.part = 0;
    stray.extra = true;
    stray.due = false;
    schedule_fill(writer->schedule, &stray.header);
    schedule_add(writer->schedule, &stray);
}

static void add_duplicate(struct writer *writer, struct post copy)
{
    const struct schedule *schedule = writer->schedule;
    if (!schedule->mild) {
        copy.send_ns += below(writer, 2 * schedule->config.timeout_ns) * below(writer, 2);
        if (!schedule->config.period_ns && chance(writer, 0.3)) {
            copy.header.first_pixel = 0;
            copy.header.pixel_count = schedule->n_modules * schedule->module_pixels;
            schedule_fill(schedule, &copy.header);
        }
    }
    copy.extra = true;
    copy.due = false;
    schedule_add(writer->schedule, &copy);
}

static void send_in_storm(struct writer *writer, const struct post *post)
{
    if (post->serial > 0 && strikes(writer, FAULT_STRAYS)) {
        add_stray(writer, *post);
    }
    if (!strikes(writer, FAULT_LOSS)) {
        schedule_add(writer->schedule, post);
        if (strikes(writer, FAULT_DUPLICATES)) {
            add_duplicate(writer, *post);
        }
    }
}

static struct post first_part(struct writer *writer, uint32_t index, bool last)
{
    const struct schedule *schedule = writer->schedule;
    struct module *module = &writer->modules[index];
    return (struct post){
        .header.run = writer->run,
        .header.frame = schedule->config.period_ns ? module->n_chunks++ : writer->frame,
        .header.first_pixel = index * schedule->module_pixels,
        .header.pixel_count = schedule->module_pixels,
        .header.word_bytes = sizeof(uint16_t),
        .header.flags = last ? PIXHIST_LAST : 0,
        .lane = index % schedule->n_lanes,
        .connection = index % schedule->n_lanes,
    };
}

/* False once there is no further part. */
static bool fill_part(struct writer *writer, struct module *module, struct post *post,
                      uint32_t part)
{
    if (part == schedule_n_parts(writer->schedule, &post->header)) {
        return false;
    }
    post->header.part = part;
    post->serial = module->serial++;
    schedule_fill(writer->schedule, &post->header);
    return true;
}

static void send_storm_frame(struct writer *writer, uint32_t index, bool last, bool swapped)
{
    const struct schedule *schedule = writer->schedule;
    struct module *module = &writer->modules[index];
    const bool idles = schedule->config.period_ns && index > 0 && !chance(writer, module->activity);
    if (idles) {
        return;
    }
    struct post post = first_part(writer, index, last);
    if (is_within(module->breakaway, writer->index)) {
        post.header.run = writer->errs_in_run ? 0 : writer->run;
        post.header.frame += writer->errs_in_run ? 0 : FAR / 2;
    }
    /* Without a second message to agree with it, the first would be a stray. */
    if (module->lead.end && writer->index >= module->lead.begin &&
        module->lead.begin + 1 < schedule->n_frames) {
        post.header.frame += module->lead.end - module->lead.begin;
    }
    if (is_within(module->fallback, writer->index)) {
        post.header.frame = writer->index - module->fallback.begin;
    }
    /* One that has been away may be late while it finds its way back. */
    post.due = schedule->mild && module->breakaway.end == 0;
    post.send_ns = writer->now_ns + module->lag_ns + (swapped ? writer->period_ns * 3 / 2 : 0);
    module->sent_ns = MAX(module->sent_ns, post.send_ns);
    for (uint32_t part = 0; fill_part(writer, module, &post, part); part++) {
        if (!is_within(module->dead, writer->index)) {
            send_in_storm(writer, &post);
        }
    }
}

/* ---- Frames ---- */

static uint64_t draw_first_frame(struct writer *writer)
{
    return chance(writer, 0.6) ? 0 : below(writer, 100);
}

/* What follows a frame. */
static void move_on(struct writer *writer, bool ends_run, bool may_jump)
{
    const struct schedule *schedule = writer->schedule;
    writer->index++;
    writer->frame++;
    writer->now_ns += writer->period_ns;
    if (ends_run) {
        writer->run = schedule->mild ? writer->run + 1 : below(writer, 6);
        writer->frame = draw_first_frame(writer);
    } else if (may_jump) {
        writer->frame += schedule->mild ? FAR : below(writer, 60);
    } else if (schedule->has[FAULT_RESTARTS] && chance(writer, 0.06)) {
        writer->frame = 0;
        for (uint32_t i = 0; i < schedule->n_modules; i++) {
            writer->modules[i].n_chunks = 0;
        }
    }
    if (strikes(writer, FAULT_PAUSES)) {
        writer->now_ns += below(writer, 700 * NS_PER_MS);
    }
}

static void write_storm(struct writer *writer)
{
    struct schedule *schedule = writer->schedule;
    schedule->n_frames = 2 + below(writer, 44);
    for (uint32_t age = 0; writer->index < schedule->n_frames; age++) {
        /* In a mild schedule each stretch of numbers has a second message to agree with it. */
        const bool may_break =
            !schedule->mild || (age > 0 && writer->index + 2 < schedule->n_frames);
        const bool ends_run = may_break && schedule->has[FAULT_RUNS] && chance(writer, 0.15);
        const bool jumps = may_break && schedule->has[FAULT_JUMPS] && chance(writer, 0.08);
        const bool may_swap = !schedule->mild || (age > 0 && !ends_run && !jumps);
        for (uint32_t i = 0; i < schedule->n_modules; i++) {
            send_storm_frame(writer, i, ends_run && writer->says_last,
                             may_swap && strikes(writer, FAULT_REORDERING));
        }
        move_on(writer, ends_run, jumps);
        age = ends_run || jumps ? UINT32_MAX : age;
    }
    schedule->storm_ns = schedule->mild ? UINT64_MAX : writer->now_ns;
}

static void write_calm(struct writer *writer)
{
    struct schedule *schedule = writer->schedule;
    if (schedule->n_posts > 0) {
        writer->now_ns = MAX(writer->now_ns, schedule->posts[schedule->n_posts - 1].send_ns);
    }
    /* A small ring works off a backlog of faults one at a time. */
    const uint32_t n_frames = schedule->config.n_slots <= 4 ? 3 * CALM_FRAMES : CALM_FRAMES;
    /* Where numbers were used twice, frames of the first time may lie just ahead of the stream. */
    if (schedule->has[FAULT_RESTARTS] || schedule->has[FAULT_RUNS] || schedule->has[FAULT_LEAD]) {
        writer->frame += FAR;
    }
    for (uint32_t n_left = n_frames; n_left > 0; n_left--, writer->frame++) {
        writer->now_ns += CALM_PERIOD_MS * NS_PER_MS;
        for (uint32_t i = 0; i < schedule->n_modules; i++) {
            struct post post = first_part(writer, i, false);
            post.send_ns = writer->now_ns;
            post.calm = post.due = n_left <= CALM_CHECKED && !schedule->has[FAULT_STOP];
            for (uint32_t part = 0; fill_part(writer, &writer->modules[i], &post, part); part++) {
                schedule_add(schedule, &post);
            }
        }
    }
}

void schedule_draw_storm(struct schedule *schedule, uint64_t seed)
{
    struct writer writer = {.schedule = schedule, .random = {seed}, .run = 1, .now_ns = NS_PER_S};
    memset(schedule, 0, offsetof(struct schedule, posts));
    schedule->seed = seed;
    schedule->mild = chance(&writer, 0.5);
    for (enum fault fault = 0; fault <= FAULT_STOP; fault++) {
        schedule->has[fault] = chance(&writer, fault == FAULT_STOP ? 0.1 : 0.35);
    }
    writer.says_last = chance(&writer, 0.5);
    writer.errs_in_run = chance(&writer, 0.5);
    writer.rate = schedule->mild ? 0.04 : 0.3 * random_unit(&writer.random);
    draw_detector(&writer);
    schedule->has[FAULT_LEAD] &= !schedule->config.period_ns;
    if (schedule->mild) {
        make_mild(&writer);
    }
    draw_pace(&writer);
    writer.frame = draw_first_frame(&writer);
    write_storm(&writer);
    if (!schedule->mild) {
        write_calm(&writer);
    }
}
