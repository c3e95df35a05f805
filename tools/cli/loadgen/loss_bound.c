#include "tools/cli/loadgen/loss_bound.h"

#include "support/clock.h"
#include "support/numbers.h"

/* These are the protocol's figures. They are not taken from the daemon's headers, so that a
 * change there cannot move the bound along with it. */
static const uint64_t RESTART_NS = 500 * NS_PER_MS; /* To follow numbers that start again. */
static const uint64_t ABSENT_FRAMES = 10;           /* Until a pixel is no longer waited for. */
static const uint64_t MAX_LEAD_FRAMES = 10000;      /* A module that leads by more is dropped. */

/* With the clock cut, a reordered chunk breaks its pixel's sequence where it is missed, where it
 * comes, at the chunk after that, and at a copy that it parts from the original. */
static const uint64_t BREAKS_PER_REORDERED_CHUNK = 4;

struct context {
    const struct load *load;
    const struct loss_rules *rules;
    uint64_t messages_per_frame;
    uint64_t module_events; /* The most that one module has in a frame. */
    uint64_t margin_ns;     /* For delays on the way that the sender cannot see. */
    uint64_t settling_ns;   /* After this time the daemon has surely acted on a message. */
};

/* ---- Which frames are at risk ---- */

static bool may_time_out(const struct context *context, const struct send_entry *entry)
{
    return entry->wait_ns + context->margin_ns >= context->rules->timeout_ns;
}

/* The message in front either holds up the connection or, with "drop", forces frames out. On a
 * connection of its own it may wait, but not with any lead. */
static bool overruns_ring(const struct context *context, const struct send_entry *entry)
{
    const uint64_t lead = context->rules->drops ? entry->lag_ticks : entry->overtaken_ticks;
    return lead + 1 >= context->rules->ring || entry->lag_ticks >= MAX_LEAD_FRAMES / 2;
}

/* Frames go out without such pixels until the daemon has heard from them again. */
static bool may_be_unexpected(const struct context *context, const struct send_entry *entry)
{
    return entry->absent_ticks >= MIN(ABSENT_FRAMES, context->rules->ring) ||
           (may_time_out(context, entry) && entry->lag_ticks >= ABSENT_FRAMES);
}

/* Two runs are sent at once and the new one cannot wait, so the daemon may give up either. */
static bool has_competing_runs(const struct context *context, const struct send_entry *entry)
{
    return entry->follows_next_run ||
           (entry->begins_run && (context->rules->drops || context->load->free_running));
}

/* Says whether the entry puts frames at risk: itself, and those that begin up to *after_ns after
 * its last message. */
static bool risk_after_ns(const struct context *context, const struct send_entry *entry,
                          uint64_t *after_ns)
{
    const bool by_number = !context->load->free_running;
    *after_ns = context->settling_ns;
    if (has_competing_runs(context, entry)) {
        return true;
    }
    if (by_number && (may_be_unexpected(context, entry) || overruns_ring(context, entry))) {
        return true;
    }
    *after_ns = 0;
    return by_number && may_time_out(context, entry);
}

/* Competing runs also put at risk the frames before them that the daemon may not have read yet. */
static size_t find_competing_runs(const struct context *context, const struct send_entry *entries,
                                  size_t from, size_t n_entries)
{
    while (from < n_entries && !has_competing_runs(context, &entries[from])) {
        from++;
    }
    return from;
}

/* ---- What an entry may cost ---- */

static void allow_events(struct loss_bound *bound, uint64_t n_events)
{
    bound->most.value[EVENTS_LATE] += n_events;
    bound->most.value[EVENTS_DUPLICATE] += n_events;
    bound->most_events += n_events;
}

static void allow_unpublished(struct loss_bound *bound, uint64_t n_frames)
{
    bound->most.value[FRAMES_SKIPPED] += n_frames;
    bound->least_published -= MIN(n_frames, bound->least_published);
}

static void add_exact_cost(struct loss_bound *bound, const struct context *context,
                           const struct send_entry *entry)
{
    uint64_t *incomplete = &bound->most.value[FRAMES_INCOMPLETE];
    allow_events(bound, entry->copied_events);
    if (context->load->free_running) {
        *incomplete += entry->left_out + BREAKS_PER_REORDERED_CHUNK * entry->reordered;
        return;
    }
    /* A part that a later part has overtaken is refused. A whole message may come in any order. */
    const bool has_parts = context->load->parts > 1;
    const uint64_t n_missing = entry->left_out + (has_parts ? entry->reordered : 0);
    allow_events(bound, has_parts ? entry->reordered_events : 0);
    *incomplete += MIN(MIN(n_missing, entry->n_ticks), entry->messages);
    allow_unpublished(bound, entry->left_out / context->messages_per_frame);
}

/* One module's events may be late. If the others' were lost too, the frame has no message. */
static void add_stall_cost(struct loss_bound *bound, const struct context *context,
                           const struct send_entry *entry)
{
    const struct load *load = context->load;
    const uint64_t n_events = entry->n_ticks * context->module_events;
    bound->frames_stalled += entry->n_ticks;
    bound->most.value[EVENTS_LATE] += n_events;
    bound->most_events += n_events;
    bound->most.value[FRAMES_INCOMPLETE] += entry->n_ticks;
    allow_unpublished(bound, entry->left_out / MAX(context->messages_per_frame / load->modules, 1));
}

static void add_whole_cost(struct loss_bound *bound, const struct context *context,
                           const struct send_entry *entry)
{
    uint64_t *incomplete = &bound->most.value[FRAMES_INCOMPLETE];
    bound->frames_at_risk += entry->n_ticks;
    allow_events(bound, entry->events);
    bound->most.value[EVENTS_DROPPED] += entry->events;
    if (context->load->free_running) {
        *incomplete +=
            entry->messages + entry->left_out + BREAKS_PER_REORDERED_CHUNK * entry->reordered;
        return;
    }
    /* A module this far behind can pass for a restart. The verifier judges that frame by frame. */
    const bool may_repeat = entry->lag_ns + context->settling_ns >= RESTART_NS;
    bound->most_published += may_repeat ? entry->n_ticks * (context->load->modules - 1) : 0;
    *incomplete += entry->n_ticks;
    allow_unpublished(bound, entry->n_ticks);
}

/* Frames that begin before these times are at risk. */
struct risks {
    uint64_t newest_ns; /* The last message of the entries so far. */
    uint64_t until_ns, stall_until_ns;
    uint64_t restart_until_ns, restart_until_tick; /* It ends with the first of the two. */
    bool is_stalled;                               /* The entry before was. */
};

/* Where two stalls overlap, more than one module may be late. */
static void add_stall_risk(struct risks *risks, const struct context *context,
                           const struct send_entry *entry)
{
    const uint64_t before_ns = risks->stall_until_ns;
    if (entry->stalled_ns) {
        risks->stall_until_ns = MAX(before_ns, entry->stalled_ns + context->settling_ns + 1);
    }
    if (entry->stalled_events > entry->n_ticks * context->module_events) {
        risks->until_ns = MAX(risks->until_ns, risks->stall_until_ns);
    } else if (entry->stalled_ns && entry->first_ns < before_ns && !risks->is_stalled) {
        risks->until_ns = MAX(risks->until_ns, before_ns);
    }
    risks->is_stalled = entry->stalled_ns || (risks->is_stalled && entry->left_out);
}

static void add_risks(struct risks *risks, const struct context *context,
                      const struct send_entry *entry, uint64_t tick)
{
    const struct load *load = context->load;
    uint64_t after_ns;
    risks->newest_ns = MAX(risks->newest_ns, entry->last_ns);
    if (entry->messages && risk_after_ns(context, entry, &after_ns)) {
        risks->until_ns = MAX(risks->until_ns, risks->newest_ns + after_ns + 1);
    }
    add_stall_risk(risks, context, entry);
    if (entry->repeats_numbers) {
        const bool ends_with_run = load->run_frames && !load->run_ids; /* A new id is plain. */
        risks->restart_until_ns =
            risks->newest_ns + context->settling_ns + (load->free_running ? 0 : RESTART_NS) + 1;
        risks->restart_until_tick =
            ends_with_run ? tick + entry->n_ticks - 1 + load->run_frames : UINT64_MAX;
    }
}

static bool is_at_risk(const struct risks *risks, const struct send_entry *entry, uint64_t tick)
{
    return entry->first_ns < risks->until_ns ||
           (entry->first_ns < risks->restart_until_ns && tick < risks->restart_until_tick);
}

static void add_costs(struct loss_bound *bound, const struct context *context,
                      const struct send_entry *entries, size_t n_entries)
{
    struct risks risks = {0};
    uint64_t tick = 0;
    for (size_t i = 0, next = 0; i < n_entries; tick += entries[i++].n_ticks) {
        const struct send_entry *entry = &entries[i];
        add_risks(&risks, context, entry, tick);
        next = find_competing_runs(context, entries, MAX(next, i), n_entries);
        const bool may_be_unread =
            next < n_entries && entry->last_ns + context->settling_ns >= entries[next].first_ns;
        if (entry->messages && (is_at_risk(&risks, entry, tick) || may_be_unread)) {
            add_whole_cost(bound, context, entry);
            continue;
        }
        add_exact_cost(bound, context, entry);
        if (entry->messages && entry->first_ns < risks.stall_until_ns) {
            add_stall_cost(bound, context, entry);
        }
    }
}

struct loss_bound loss_bound_of(const struct load *load, const struct loss_rules *rules,
                                uint64_t n_frames, const struct send_entry *entries,
                                size_t n_entries)
{
    const struct context context = {
        .load = load,
        .rules = rules,
        .messages_per_frame = load_blocks(load, 0, load->modules, NULL) * load->parts,
        .module_events = howmany(load->pixel_count, load->modules) * load->scene.events,
        .margin_ns = rules->timeout_ns / 2,
        .settling_ns = rules->transit_ns + rules->timeout_ns / 2,
    };
    /* With the clock cut, the daemon decides how many frames there are. */
    struct loss_bound bound = {.least_published = load->free_running ? 1 : n_frames,
                               .most_published = load->free_running ? INT64_MAX : n_frames};
    add_costs(&bound, &context, entries, n_entries);
    return bound;
}

uint64_t loss_bound_events_lost(const struct counters *counted)
{
    const uint64_t *value = counted->value;
    return value[EVENTS_LATE] + value[EVENTS_DROPPED] + value[EVENTS_DUPLICATE];
}

bool loss_bound_allows_losses(const struct loss_bound *bound, const struct counters *counted)
{
    const uint64_t *value = counted->value;
    for (int i = 0; i < N_COUNTERS; i++) {
        if (COUNTERS[i].is_loss && value[i] > bound->most.value[i]) {
            return false;
        }
    }
    return loss_bound_events_lost(counted) <= bound->most_events;
}

bool loss_bound_allows_frames(const struct loss_bound *bound, const struct counters *counted)
{
    const uint64_t published = counted->value[FRAMES_PUBLISHED];
    return published >= bound->least_published && published <= bound->most_published &&
           counted->value[FRAMES_INCOMPLETE] <= bound->most.value[FRAMES_INCOMPLETE];
}
