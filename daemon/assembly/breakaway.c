#include "daemon/assembly/breakaway.h"

#include "support/clock.h"
#include "support/numbers.h"

bool breakaway_holds(const struct open_frames *frames, const struct epoch *epoch, uint64_t number)
{
    return epoch != frames->epochs || open_frames_is_past_jump(frames, epoch, number);
}

bool breakaway_is_ahead(const struct open_frames *frames, const struct pixhist_header *header)
{
    const struct epoch *epoch = open_frames_epoch(frames, header->run);
    if (!epoch) {
        return !open_frames_has_ended(frames, header->run);
    }
    return breakaway_holds(frames, epoch, header->frame) ||
           open_frames_is_far_ahead(frames, epoch, header->frame);
}

void breakaway_note_lane(struct open_frames *frames, const struct epoch *epoch, uint64_t number,
                         const void *lane)
{
    for (uint32_t i = 0; i < frames->n_epochs && !breakaway_holds(frames, epoch, number); i++) {
        frames->epochs[i].breakaway.shares_lane |= frames->epochs[i].breakaway.lane == lane;
    }
}

static bool is_part(const struct open_frames *frames, const struct epoch *epoch,
                    const struct frame *frame)
{
    return frame->epoch == epoch->serial && breakaway_holds(frames, epoch, frame->number);
}

static void drop(struct open_frames *frames, uint32_t index)
{
    struct epoch *epoch = &frames->epochs[index];
    uint64_t n_events = 0;
    uint32_t n_kept = 0;
    epoch->newest = epoch->out;
    for (uint32_t i = 0; i < frames->n_open; i++) {
        struct frame *frame = frames->open[i];
        if (is_part(frames, epoch, frame)) {
            frames->counters.value[EVENTS_FOREIGN] += frame->n_foreign;
            n_events += frame->batch.n_events - frame->n_foreign;
            ring_abandon(frames->ring, frame);
        } else {
            epoch->newest = frame->epoch == epoch->serial ? frame->number : epoch->newest;
            frames->open[n_kept++] = frame;
        }
    }
    frames->n_open = n_kept;
    open_frames_count(frames, EVENTS_DROPPED, n_events,
                      "it is out of step: the other front ends did not follow its run and frame",
                      &epoch->breakaway.opener);
    epoch->jump = 0;
    if (index > 0) {
        open_frames_remove_epoch(frames, index);
        frames->run_dropped_ns = frames->active_ns;
    }
    frames->progress++;
}

/* Lets out all that lies before it. */
static void follow(struct open_frames *frames, const struct epoch *epoch)
{
    const struct epoch *head = frames->epochs;
    if (epoch == head) {
        for (const uint64_t jump = head->jump; !head->started || head->out < jump;) {
            open_frames_force(frames);
        }
        return;
    }
    for (const uint64_t serial = epoch->serial; head->serial != serial;) {
        open_frames_force(frames);
    }
}

static bool can_wait(const struct open_frames *frames, const struct epoch *epoch)
{
    const struct assembly_config *config = &frames->config;
    const struct breakaway *breakaway = &epoch->breakaway;
    if (breakaway->n_overtakes < BREAKAWAY_OVERTAKES) {
        return true;
    }
    /* With the clock cut, frames open whether or not the others have anything more to send. */
    if (!config->period_ns && (config->drop || breakaway->shares_lane)) {
        return false;
    }
    if (epoch == frames->epochs) {
        return epoch->jump - frames->open[0]->number <= BREAKAWAY_MAX_LEAD;
    }
    /* What has queued up behind one that was dropped must not wait as long again. */
    const uint64_t patience_ns = MAX(BREAKAWAY_PATIENCE_MS * NS_PER_MS, config->timeout_ns);
    const bool recurs =
        frames->run_dropped_ns && frames->active_ns - frames->run_dropped_ns < patience_ns;
    return !recurs && frames->active_ns - breakaway->since_ns < patience_ns;
}

/* The majority wins, if it is still sending. Returns whether the breakaway has. */
static bool decide(struct open_frames *frames, uint32_t index)
{
    const struct epoch *epoch = &frames->epochs[index];
    uint32_t widest = 0;
    uint64_t active_ns = 0;
    for (uint32_t i = 0; i < frames->n_open; i++) {
        if (is_part(frames, epoch, frames->open[i])) {
            widest = MAX(widest, frames->open[i]->n_covered);
            active_ns = MAX(active_ns, frames->open[i]->active_ns);
        }
    }
    /* A clock frame need not have a chunk of every pixel, so it tells nothing of their number. */
    const bool is_minority = !frames->config.period_ns && widest <= frames->config.shard.count / 2;
    if (!is_minority && epoch->breakaway.held_back) {
        follow(frames, epoch);
        return true;
    }
    if (is_minority || open_frames_expiry_ns(frames, active_ns) <= frames->now_ns) {
        drop(frames, index);
    }
    return false;
}

void breakaway_overtake(struct open_frames *frames)
{
    for (uint32_t index = frames->n_epochs; index-- > (frames->epochs[0].jump ? 0 : 1);) {
        frames->epochs[index].breakaway.n_overtakes++;
        if (!can_wait(frames, &frames->epochs[index]) && decide(frames, index)) {
            return;
        }
    }
}
