#include "daemon/assembly/out_of_step.h"

#include "support/clock.h"
#include "support/numbers.h"

enum {
    PATIENCE_MS = 1000,
    MAX_LEAD = 10000, /* Frames by which one may be ahead in its run, and wait for ever. */
};

uint64_t out_of_step_patience_ns(const struct open_frames *frames)
{
    return MAX(frames->config.timeout_ns, PATIENCE_MS * NS_PER_MS);
}

bool out_of_step_is_disowned(const struct open_frames *frames, const struct held *message)
{
    const struct position at =
        front_ends_of(&frames->front_ends, &message->events.header).begin->track.at;
    return position_turns_back(message->position, at, frames->config.n_slots);
}

bool out_of_step(const struct open_frames *frames, const struct held *message)
{
    const struct front_end *own = front_ends_of(&frames->front_ends, &message->events.header).begin;
    const bool has_waited = frames->is_flushing || frames->numbering.now_ns - message->heard_ns >=
                                                       frames->config.timeout_ns;
    const bool is_overtaken = own->is_astray && message->n_heard <= frames->astray_up_to;
    return !open_frames_reach(frames, message->position) &&
           (is_overtaken || (has_waited && out_of_step_is_disowned(frames, message)));
}

enum counter out_of_step_counter(const struct open_frames *frames, const struct held *message)
{
    const struct numbering *numbering = &frames->numbering;
    const struct acquisition *own = numbering_get(numbering, message->position.acquisition);
    const bool is_current = own->run == numbering_get(numbering, numbering->current)->run;
    return own->reuses_run && !is_current ? EVENTS_LATE : EVENTS_DROPPED;
}

static bool drops(void *context, struct held *message)
{
    struct open_frames *frames = context;
    const struct pixhist_header *header = &message->events.header;
    if (!message->is_stored || !out_of_step(frames, message)) {
        frames->has_doubts |= out_of_step_is_disowned(frames, message);
        return false;
    }
    frames->counters.value[EVENTS_FOREIGN] += header->event_count - message->n_own;
    open_frames_count(frames, out_of_step_counter(frames, message), message->n_own, OUT_OF_STEP,
                      header);
    open_frames_count_held(frames, message, -1);
    return true;
}

/* For a front end that is to be read afresh, from where the daemon is. */
static struct track fresh_track(const struct open_frames *frames)
{
    return (struct track){.at = open_frames_next(frames), .fell_back = true};
}

void out_of_step_sift(struct open_frames *frames)
{
    struct numbering *numbering = &frames->numbering;
    frames->has_doubts = false;
    frames->sift_ns = numbering->now_ns + open_frames_look_ns(frames);
    frames->progress++;
    backlog_sift(&frames->backlog, drops, frames);
    while (numbering->newest > numbering->current &&
           !numbering_get(numbering, numbering->newest)->n_held) {
        numbering->newest--;
    }
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        if (one->track.at.acquisition > numbering->newest) {
            one->track = fresh_track(frames);
        }
    }
}

void out_of_step_judge(struct open_frames *frames)
{
    const struct position next = open_frames_next(frames);
    int64_t lead = 0;
    bool is_due = false;
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        const struct position at = one->track.at;
        const bool is_elsewhere = one->n_held && one->n_absent &&
                                  (at.acquisition > next.acquisition ||
                                   (at.number > next.number && at.number - next.number > MAX_LEAD &&
                                    !frames->config.period_ns));
        one->is_astray = is_elsewhere && !front_end_is_live(one) &&
                         frames->numbering.now_ns - one->held_ns >= out_of_step_patience_ns(frames);
        is_due |= one->is_astray;
        lead += is_elsewhere                             ? one->count
                : one->n_heard && front_end_is_live(one) ? -(int64_t)one->count
                                                         : 0;
    }
    frames->is_overruled |= is_due && lead > 0;
    if (!is_due || frames->is_overruled) {
        return;
    }
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        one->track = one->is_astray ? fresh_track(frames) : one->track;
    }
    frames->astray_up_to = frames->n_heard;
    out_of_step_sift(frames);
}

/* Where an acquisition belongs among those that wait after `from`. Ids that lie close together are
 * taken to count up, perhaps in a cycle. Others say nothing, and then what most pixels have reached
 * stays. */
static uint64_t find_place(const struct open_frames *frames, uint64_t from, uint64_t own,
                           bool is_new)
{
    const struct numbering *numbering = &frames->numbering;
    const uint64_t first = MAX(from, numbering->current) + 1;
    const uint64_t run = numbering_get(numbering, own)->run;
    const uint64_t base = numbering_get(numbering, first - 1)->run;
    for (uint64_t place = first; from && place < own; place++) {
        const uint64_t other = numbering_get(numbering, place)->run;
        const bool counts = run != base && MIN(run - other, other - run) < MAX_ACQUISITIONS;
        if (counts ? run - base < other - base : is_new) {
            const struct position start = {place == first ? from + 1 : place, 0};
            const bool may_go_first =
                (counts && is_new) || !out_of_step_most_have_reached(frames, start);
            return may_go_first ? place : own;
        }
    }
    return own;
}

static void renumber(uint64_t *serial, uint64_t own, uint64_t place)
{
    *serial = *serial == own ? place : *serial + (*serial >= place && *serial < own);
}

void out_of_step_order(struct open_frames *frames, struct track *track, uint64_t from, bool is_new,
                       uint64_t bit)
{
    struct numbering *numbering = &frames->numbering;
    const uint64_t own = track->at.acquisition, run = numbering_get(numbering, own)->run;
    /* Where a front end has gone back and forth, the order of its messages says nothing. */
    const uint64_t owed =
        numbering_get(numbering, from)->owed | numbering_get(numbering, from - 1)->owed;
    while (is_new && owed & bit && from > numbering->current &&
           numbering_get(numbering, from)->run - run - 1 < MAX_ACQUISITIONS) {
        from--;
    }
    const uint64_t place = find_place(frames, from, own, is_new);
    if (place == own) {
        return;
    }
    struct acquisition moved = *numbering_get(numbering, own);
    for (uint64_t serial = own; serial > place; serial--) {
        *numbering_get(numbering, serial) = *numbering_get(numbering, serial - 1);
    }
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        renumber(&one->track.at.acquisition, own, place);
        renumber(&one->track.left.acquisition, own, place);
        if (one->track.at.acquisition > place) {
            const uint32_t pixel = (uint32_t)(one - frames->front_ends.all.begin);
            moved.owed |= numbering_bit(numbering, frames->config.shard.first + pixel);
        }
    }
    *numbering_get(numbering, place) = moved;
    for (uint64_t serial = place; serial <= numbering->newest; serial++) {
        renumber(&numbering_get(numbering, serial)->sum, own, place);
    }
    for (size_t i = 0; i < frames->backlog.count; i++) {
        renumber(&frames->backlog.heap[i]->position.acquisition, own, place);
    }
    backlog_sift(&frames->backlog, NULL, NULL);
    for (uint64_t rest = frames->waiting_lanes; rest; rest &= rest - 1) {
        renumber(&frames->in_lane[__builtin_ctzll(rest)].position.acquisition, own, place);
    }
    track->at.acquisition = place;
}

bool out_of_step_most_have_reached(const struct open_frames *frames, struct position position)
{
    int64_t lead = 0;
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        if (one->n_heard && !one->track.is_late && (one->n_held || front_end_is_live(one))) {
            lead += position_is_before(one->track.at, position) ? -(int64_t)one->count : one->count;
        }
    }
    return lead > 0;
}
