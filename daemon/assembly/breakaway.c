#include "daemon/assembly/breakaway.h"

#include "support/clock.h"
#include "support/numbers.h"

bool breakaway_holds(const struct lineup *lineup, const struct epoch *epoch, uint64_t number)
{
    return epoch != lineup->epochs || lineup_is_past_jump(lineup, epoch, number);
}

bool breakaway_is_ahead(const struct lineup *lineup, const struct pixhist_header *header)
{
    const struct epoch *epoch = lineup_epoch(lineup, header->run);
    if (!epoch) {
        return !lineup_has_ended(lineup, header->run);
    }
    return breakaway_holds(lineup, epoch, header->frame) ||
           lineup_is_far_ahead(lineup, epoch, header->frame);
}

void breakaway_note_lane(struct lineup *lineup, const struct epoch *epoch, uint64_t number,
                         const void *lane)
{
    for (uint32_t i = 0; i < lineup->n_epochs && !breakaway_holds(lineup, epoch, number); i++) {
        lineup->epochs[i].breakaway.shares_lane |= lineup->epochs[i].breakaway.lane == lane;
    }
}

static bool is_part(const struct lineup *lineup, const struct epoch *epoch,
                    const struct frame *frame)
{
    return frame->epoch == epoch->serial && breakaway_holds(lineup, epoch, frame->number);
}

static void drop(struct lineup *lineup, uint32_t index)
{
    struct epoch *epoch = &lineup->epochs[index];
    uint64_t n_events = 0;
    uint32_t n_kept = 0;
    epoch->newest = epoch->out;
    for (uint32_t i = 0; i < lineup->n_open; i++) {
        struct frame *frame = lineup->open[i];
        if (is_part(lineup, epoch, frame)) {
            lineup->counters.value[EVENTS_FOREIGN] += frame->n_foreign;
            n_events += frame->batch.n_events - frame->n_foreign;
            ring_abandon(lineup->ring, frame);
        } else {
            epoch->newest = frame->epoch == epoch->serial ? frame->number : epoch->newest;
            lineup->open[n_kept++] = frame;
        }
    }
    lineup->n_open = n_kept;
    lineup_count(lineup, EVENTS_DROPPED, n_events,
                 "it is out of step: the other front ends did not follow its run and frame",
                 &epoch->breakaway.opener);
    epoch->jump = 0;
    if (index > 0) {
        lineup_remove_epoch(lineup, index);
        lineup->run_dropped_ns = lineup->active_ns;
    }
    lineup->progress++;
}

/* Lets out all that lies before it. */
static void follow(struct lineup *lineup, const struct epoch *epoch)
{
    const struct epoch *head = lineup->epochs;
    if (epoch == head) {
        for (const uint64_t jump = head->jump; !head->started || head->out < jump;) {
            lineup_force(lineup);
        }
        return;
    }
    for (const uint64_t serial = epoch->serial; head->serial != serial;) {
        lineup_force(lineup);
    }
}

static bool can_wait(const struct lineup *lineup, const struct epoch *epoch)
{
    const struct assembly_config *config = &lineup->config;
    const struct breakaway *breakaway = &epoch->breakaway;
    if (breakaway->n_overtakes < BREAKAWAY_OVERTAKES) {
        return true;
    }
    /* With the clock cut, frames open whether or not the others have anything more to send. */
    if (!config->period_ns && (config->drop || breakaway->shares_lane)) {
        return false;
    }
    if (epoch == lineup->epochs) {
        return epoch->jump - lineup->open[0]->number <= BREAKAWAY_MAX_LEAD;
    }
    /* What has queued up behind one that was dropped must not wait as long again. */
    const uint64_t patience_ns = MAX(BREAKAWAY_PATIENCE_MS * NS_PER_MS, config->timeout_ns);
    const bool recurs =
        lineup->run_dropped_ns && lineup->active_ns - lineup->run_dropped_ns < patience_ns;
    return !recurs && lineup->active_ns - breakaway->since_ns < patience_ns;
}

/* The majority wins, if it is still sending. Returns whether the breakaway has. */
static bool decide(struct lineup *lineup, uint32_t index)
{
    const struct epoch *epoch = &lineup->epochs[index];
    uint32_t widest = 0;
    uint64_t active_ns = 0;
    for (uint32_t i = 0; i < lineup->n_open; i++) {
        if (is_part(lineup, epoch, lineup->open[i])) {
            widest = MAX(widest, lineup->open[i]->n_covered);
            active_ns = MAX(active_ns, lineup->open[i]->active_ns);
        }
    }
    /* A clock frame need not have a chunk of every pixel, so it tells nothing of their number. */
    const bool is_minority = !lineup->config.period_ns && widest <= lineup->config.share.count / 2;
    if (!is_minority && epoch->breakaway.held_back) {
        follow(lineup, epoch);
        return true;
    }
    if (is_minority || lineup_expiry_ns(lineup, active_ns) <= lineup->now_ns) {
        drop(lineup, index);
    }
    return false;
}

void breakaway_overtake(struct lineup *lineup)
{
    for (uint32_t index = lineup->n_epochs; index-- > (lineup->epochs[0].jump ? 0 : 1);) {
        lineup->epochs[index].breakaway.n_overtakes++;
        if (!can_wait(lineup, &lineup->epochs[index]) && decide(lineup, index)) {
            return;
        }
    }
}
