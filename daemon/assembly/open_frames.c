#include "daemon/assembly/open_frames.h"

#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

bool lineup_init(struct lineup *lineup, const struct assembly_config *config, uint32_t max_open)
{
    *lineup = (struct lineup){
        .config = *config,
        .ring = ring_create(config->memory, config->n_slots + ASSEMBLY_SPARE_SLOTS,
                            config->slot_bytes, max_open, config->share.count),
        .coverage = coverage_create(config->share, config->period_ns != 0),
        .epochs = calloc(max_open + 1, sizeof(struct epoch)),
        .open = calloc(max_open, sizeof(struct frame *)),
    };
    return lineup->ring && lineup->coverage && lineup->epochs && lineup->open;
}

void lineup_clear(struct lineup *lineup)
{
    ring_destroy(lineup->ring);
    coverage_destroy(lineup->coverage);
    free(lineup->epochs);
    free(lineup->open);
}

void lineup_count(struct lineup *lineup, enum counter counter, uint64_t amount, const char *cause,
                  const struct pixhist_header *header)
{
    lineup->counters.value[counter] += amount;
    lineup->config.report(lineup->config.context, counter, cause, header);
}

struct epoch *lineup_epoch(const struct lineup *lineup, uint64_t run)
{
    for (uint32_t i = lineup->n_epochs; i > 0; i--) {
        if (lineup->epochs[i - 1].run == run) {
            return &lineup->epochs[i - 1];
        }
    }
    return NULL;
}

bool lineup_has_ended(const struct lineup *lineup, uint64_t run)
{
    for (uint64_t i = 0; i < MIN(lineup->n_ended, LINEUP_ENDED_RUNS); i++) {
        if (lineup->ended_runs[i] == run) {
            return true;
        }
    }
    return false;
}

struct epoch *lineup_begin_epoch(struct lineup *lineup, uint64_t run, uint64_t origin_ns)
{
    struct epoch *epoch = &lineup->epochs[lineup->n_epochs++];
    *epoch = (struct epoch){.serial = ++lineup->n_epochs_begun, .run = run, .origin_ns = origin_ns};
    return epoch;
}

/* How many open frames go out before such a one. */
static uint32_t rank_of(const struct lineup *lineup, uint64_t serial, uint64_t number)
{
    uint32_t rank = lineup->n_open;
    while (rank > 0) {
        const struct frame *other = lineup->open[rank - 1];
        if (other->epoch < serial || (other->epoch == serial && other->number < number)) {
            break;
        }
        rank--;
    }
    return rank;
}

struct frame *lineup_find(const struct lineup *lineup, const struct epoch *epoch, uint64_t number)
{
    const uint32_t rank = rank_of(lineup, epoch->serial, number);
    struct frame *frame = rank < lineup->n_open ? lineup->open[rank] : NULL;
    return frame && frame->epoch == epoch->serial && frame->number == number ? frame : NULL;
}

static void begin_breakaway(const struct lineup *lineup, struct epoch *epoch,
                            const struct frame *frame)
{
    epoch->breakaway =
        (struct breakaway){frame->opener, frame->lane, .since_ns = lineup->active_ns};
}

static void find_jump(struct lineup *lineup)
{
    struct epoch *head = &lineup->epochs[0];
    const uint64_t known = head->jump;
    head->jump = 0;
    for (uint32_t i = !head->started; i < lineup->n_open && !lineup->config.period_ns; i++) {
        const struct frame *frame = lineup->open[i];
        if (frame->epoch != head->serial) {
            return;
        }
        if (frame->number - (i ? lineup->open[i - 1]->number : head->out) >
            lineup->config.n_slots) {
            head->jump = frame->number;
            if (head->jump != known) {
                begin_breakaway(lineup, head, frame);
            }
            return;
        }
    }
}

void lineup_insert(struct lineup *lineup, struct epoch *epoch, struct frame *frame)
{
    const uint32_t rank = rank_of(lineup, epoch->serial, frame->number);
    memmove(&lineup->open[rank + 1], &lineup->open[rank],
            (lineup->n_open++ - rank) * sizeof(struct frame *));
    lineup->open[rank] = frame;
    frame->epoch = epoch->serial;
    epoch->newest = MAX(epoch->newest, frame->number);
    if (epoch->breakaway.opener.pixel_count == 0) {
        begin_breakaway(lineup, epoch, frame);
    }
    find_jump(lineup);
}

static struct frame *next_out(const struct lineup *lineup)
{
    const bool any = lineup->n_open > 0 && lineup->open[0]->epoch == lineup->epochs[0].serial;
    return any ? lineup->open[0] : NULL;
}

static bool is_in_window(const struct lineup *lineup, uint64_t number)
{
    const struct epoch *head = &lineup->epochs[0];
    const uint32_t size = lineup->config.n_slots;
    if (lineup->config.period_ns) {
        return true;
    }
    if (head->started) {
        return number - head->out <= size;
    }
    const struct frame *first = next_out(lineup);
    return !first || number < first->number || number - first->number < size;
}

bool lineup_is_far_ahead(const struct lineup *lineup, const struct epoch *epoch, uint64_t number)
{
    return !lineup->config.period_ns && number > epoch->newest &&
           number - epoch->newest > lineup->config.n_slots;
}

bool lineup_is_past_jump(const struct lineup *lineup, const struct epoch *epoch, uint64_t number)
{
    return epoch->jump && number > epoch->jump - lineup->config.n_slots;
}

bool lineup_has_place(const struct lineup *lineup, const struct epoch *epoch, uint64_t number,
                      uint32_t n_asides)
{
    const uint32_t size = lineup->config.n_slots;
    if (epoch == &lineup->epochs[0]) {
        if (is_in_window(lineup, number)) {
            return lineup->n_open < size;
        }
        if (!lineup_is_past_jump(lineup, epoch, number)) {
            return false;
        }
    }
    /* Frames after a jump or of a later epoch leave a slot to those that must go out first. */
    return lineup->n_open + n_asides < size - 1;
}

uint64_t lineup_expiry_ns(const struct lineup *lineup, uint64_t active_ns)
{
    const uint64_t elapsed_ns = lineup->active_ns - active_ns;
    if (elapsed_ns >= lineup->config.timeout_ns) {
        return lineup->now_ns;
    }
    return lineup->paused ? UINT64_MAX : lineup->now_ns + lineup->config.timeout_ns - elapsed_ns;
}

uint64_t lineup_deadline_ns(const struct lineup *lineup)
{
    const struct epoch *head = &lineup->epochs[0];
    const struct frame *frame = next_out(lineup);
    if (frame && lineup->config.period_ns) {
        return frame->due_ns;
    }
    if (frame) {
        const uint64_t active_ns = MAX(frame->active_ns, head->out_active_ns);
        const bool skips_waiter =
            head->started && frame->number - head->out > 1 && head->waited_for < frame->number;
        return lineup_expiry_ns(lineup, skips_waiter ? MAX(active_ns, head->waited_ns) : active_ns);
    }
    if (lineup->n_epochs < 2) {
        return UINT64_MAX;
    }
    return head->last_is_out ? lineup->now_ns
                             : lineup_expiry_ns(lineup, MAX(head->active_ns, head->waited_ns));
}

static void let_out(struct lineup *lineup, struct frame *frame)
{
    struct epoch *head = &lineup->epochs[0];
    if (head->started && !lineup->config.period_ns && frame->number - head->out > 1) {
        const struct pixhist_header skipped = {.run = head->run, .frame = head->out + 1};
        /* A jump can be of any size, and JSON's readers stop at 63 bits. */
        const uint64_t room = INT64_MAX - lineup->counters.value[FRAMES_SKIPPED];
        lineup_count(lineup, FRAMES_SKIPPED, MIN(frame->number - head->out - 1, room),
                     "no message came for it", &skipped);
    }
    if (head->jump && frame->number == head->jump) {
        lineup_count(lineup, RESTARTS, 1, "the frame number jumped ahead", &frame->opener);
    }
    head->started = true;
    head->out = frame->number;
    head->out_active_ns = MAX(head->out_active_ns, frame->active_ns);
    head->last_is_out = frame->last;
    memmove(&lineup->open[0], &lineup->open[1], --lineup->n_open * sizeof(struct frame *));
    find_jump(lineup);

    coverage_finish(lineup->coverage, frame);
    frame->finished_ns = lineup->now_ns;
    if (frame->batch.data) {
        ring_finish(lineup->ring, frame);
    } else {
        ring_abandon(lineup->ring, frame);
    }
}

void lineup_remove_epoch(struct lineup *lineup, uint32_t index)
{
    memmove(&lineup->epochs[index], &lineup->epochs[index + 1],
            (--lineup->n_epochs - index) * sizeof(struct epoch));
}

static void end_head(struct lineup *lineup)
{
    struct epoch *head = &lineup->epochs[0];
    const uint64_t active_ns = head->active_ns;
    lineup->ended_runs[lineup->n_ended++ % LINEUP_ENDED_RUNS] = head->run;
    lineup_remove_epoch(lineup, 0);
    /* A front end that was busy with the old run has not been silent. */
    head->out_active_ns = active_ns;
    head->active_ns = MAX(head->active_ns, active_ns);
    find_jump(lineup);
    /* A module that was dead may well be back for the new run. */
    coverage_expect_all(lineup->coverage);
}

bool lineup_force(struct lineup *lineup)
{
    struct frame *frame = next_out(lineup);
    if (frame) {
        let_out(lineup, frame);
    } else if (lineup->n_epochs > 1) {
        end_head(lineup);
    } else {
        return false;
    }
    struct epoch *head = &lineup->epochs[0];
    if (head->has_waiter) {
        head->has_waiter = false;
        head->waited_ns = lineup->active_ns;
        head->waited_for = head->waiting_for;
    }
    lineup->progress++;
    return true;
}

static bool next_is_ready(struct lineup *lineup)
{
    const struct epoch *head = &lineup->epochs[0];
    const struct frame *frame = next_out(lineup);
    return frame && !lineup->config.period_ns &&
           frame->number == (head->started ? head->out + 1 : 0) &&
           coverage_is_ready(lineup->coverage, frame);
}

void lineup_settle(struct lineup *lineup)
{
    while (next_is_ready(lineup) || lineup_deadline_ns(lineup) <= lineup->now_ns) {
        lineup_force(lineup);
    }
}
