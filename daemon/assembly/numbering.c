#include "daemon/assembly/numbering.h"

#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"

enum {
    RESTART_AFTER_MS = 500,
};

bool numbering_init(struct numbering *numbering, const struct assembly_config *config,
                    const struct front_ends *front_ends)
{
    *numbering = (struct numbering){
        config, front_ends, .history = calloc(MAX_ACQUISITIONS, sizeof(struct acquisition))};
    return numbering->history != NULL;
}

bool numbering_is_late(const struct numbering *numbering, struct position position)
{
    const struct acquisition *own = numbering_get(numbering, position.acquisition);
    return position.acquisition < MAX(numbering->current, 1) ||
           (!numbering->config->period_ns && own->has_passed && position.number <= own->passed);
}

/* The number nearest to `near` that the counter would show as `frame`. */
static uint64_t unwrap(const struct numbering *numbering, uint64_t frame, uint64_t near)
{
    const uint64_t mask = numbering->config->counter_mask;
    const uint64_t forward = (frame - near) & mask, back = (near - frame) & mask;
    return back < forward && back <= near ? near - back : near + forward;
}

/* ---- Which acquisition ---- */

/* The first with this id, going from one to another. 0 if there is none. */
static uint64_t find(const struct numbering *numbering, uint64_t run, uint64_t from, uint64_t to,
                     int step)
{
    if (run > numbering->highest_run) {
        return 0; /* Ids that count up cost no search. */
    }
    for (uint64_t serial = from; numbering_knows(numbering, serial) && serial != to + step;
         serial += step) {
        if (numbering_get(numbering, serial)->run == run) {
            return serial;
        }
    }
    return 0;
}

static uint64_t find_from(const struct numbering *numbering, uint64_t run, uint64_t from)
{
    return find(numbering, run, from, numbering->newest, 1);
}

static uint64_t find_back(const struct numbering *numbering, uint64_t run, uint64_t from)
{
    return find(numbering, run, from, 1, -1);
}

static uint64_t oldest(const struct numbering *numbering)
{
    return numbering->newest - MIN(numbering->newest, MAX_ACQUISITIONS / 2) + 1;
}

/* 0 if too many lie ahead already. `sum` is that of a restart, or 0. */
static uint64_t begin(struct numbering *numbering, uint64_t run, uint64_t sum)
{
    if (numbering->newest - numbering->current + 1 >= MAX_ACQUISITIONS / 2) {
        return 0;
    }
    const bool reuses_run = !sum && find_back(numbering, run, numbering->newest);
    const uint64_t serial = ++numbering->newest;
    numbering->highest_run = MAX(numbering->highest_run, run);
    *numbering_get(numbering, serial) = (struct acquisition){
        run, sum ? sum : serial, .first = UINT64_MAX, .reuses_run = reuses_run};
    return serial;
}

static bool has_finished(const struct numbering *numbering, const struct track *track)
{
    const struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    return own->has_last && (numbering->config->period_ns || track->newest >= own->last);
}

/* Whether an acquisition has the id of the one before, and is not just its restart. */
static bool repeats_id(const struct numbering *numbering, uint64_t serial)
{
    const struct acquisition *own = numbering_get(numbering, serial);
    return serial > 1 && serial <= numbering->newest && own->sum == serial &&
           own->run == numbering_get(numbering, serial - 1)->run;
}

/* Where one id serves run after run, whether a number that does not rise begins the next although
 * the front end has lost a message. A later time tells it from a repeat. */
static bool starts_over_with_loss(const struct numbering *numbering, const struct track *track,
                                  const struct pixhist_header *header)
{
    const uint64_t serial = track->at.acquisition;
    const struct acquisition *own = numbering_get(numbering, serial);
    const struct acquisition *ended = own->has_last ? own : numbering_get(numbering, serial - 1);
    if (!ended->has_last || !(repeats_id(numbering, serial) || repeats_id(numbering, serial + 1))) {
        return false;
    }
    const bool lacks_last = track->newest + 1 == ended->last;
    if (header->time_ns && track->time_ns) {
        return header->time_ns > track->time_ns && (own->has_last || lacks_last);
    }
    const uint64_t number = unwrap(numbering, header->frame, own->first);
    if (!has_finished(numbering, track)) {
        return number < track->newest && number == track->first && lacks_last;
    }
    return number < track->newest && number <= own->first + 1 &&
           numbering_is_late(numbering, (struct position){serial, number});
}

/* Whether a message with its own run's id begins another acquisition. Within the timeout, only a
 * return to the start does: anything else may be a repeat. */
static bool starts_over(const struct numbering *numbering, const struct track *track,
                        const struct pixhist_header *header)
{
    if (header->part > 0) {
        return false;
    }
    const bool rises = unwrap(numbering, header->frame, track->newest) > track->newest;
    const bool repeats_first = unwrap(numbering, header->frame, track->first) == track->first &&
                               track->first < track->newest;
    const bool has_paused = numbering->now_ns - track->since_ns >= numbering->config->timeout_ns;
    return (has_finished(numbering, track) && (repeats_first || (!rises && has_paused))) ||
           (!rises && starts_over_with_loss(numbering, track, header));
}

/* Whether a front end has one counter for all runs, and that has gone on from an earlier
 * acquisition through its present one. A single frame after the one it has just left may be stray.
 */
static bool counts_on(const struct numbering *numbering, const struct track *track, uint64_t serial,
                      uint64_t number)
{
    const uint64_t newest = numbering_get(numbering, serial)->newest;
    const uint64_t first = unwrap(numbering, track->first, newest);
    const uint64_t span = track->newest - track->first;
    return first > newest && number > first + span && (span || serial != track->left.acquisition);
}

/* Whether a message with the id of an earlier acquisition belongs to that one, and does not just
 * use the id again. */
static bool goes_back(const struct numbering *numbering, const struct track *track, uint64_t serial,
                      const struct pixhist_header *header)
{
    const struct acquisition *earlier = numbering_get(numbering, serial);
    const uint64_t number = unwrap(numbering, header->frame, earlier->newest);
    const bool could_begin =
        header->part == 0 && (unwrap(numbering, header->frame, earlier->first) == earlier->first ||
                              number < MIN(earlier->first, acquisition_next(earlier)));
    const bool was_left = serial == track->left.acquisition;
    const uint64_t reached = was_left ? track->left.number : earlier->newest;
    const bool resumes = !could_begin && (header->part > 0 || number > reached || track->is_late);
    const bool owes = (earlier->owed & numbering_bit(numbering, header->first_pixel)) ||
                      (earlier->owed && number < earlier->first);
    const bool fits = number <= earlier->newest ||
                      !(earlier->has_last || counts_on(numbering, track, serial, number));
    if ((owes || resumes) && fits && !numbering_get(numbering, numbering->current)->reuses_run) {
        return true;
    }
    if (serial < numbering->current &&
        numbering->now_ns - earlier->heard_ns >= numbering->config->timeout_ns) {
        return false;
    }
    const bool may_be_slip =
        was_left && (track->first == track->newest || earlier->newest > track->left.number);
    const uint64_t reach = may_be_slip ? numbering->config->n_slots : 1;
    return !could_begin && number <= (earlier->has_last ? earlier->last : earlier->newest + reach);
}

void numbering_note_move(struct numbering *numbering, uint64_t from, uint64_t to, uint64_t bit)
{
    const uint64_t low = MIN(from, to), high = to < from ? from : to - 1;
    for (uint64_t serial = MAX(low, oldest(numbering)); to - from > 1 && serial <= high; serial++) {
        numbering_get(numbering, serial)->owed |= bit;
    }
}

/* 0 for one that has yet to begin. */
static uint64_t choose(const struct numbering *numbering, const struct track *track,
                       const struct pixhist_header *header)
{
    const uint64_t own = track->at.acquisition, run = header->run;
    if (!numbering_knows(numbering, own)) {
        return find_from(numbering, run, oldest(numbering));
    }
    const bool is_same_run = numbering_get(numbering, own)->run == run;
    const bool stays = is_same_run && !starts_over(numbering, track, header);
    if (stays && (own <= numbering->current ||
                  unwrap(numbering, header->frame, track->at.number) + numbering->config->n_slots >=
                      track->first)) {
        return own;
    }
    const uint64_t later = stays ? 0 : find_from(numbering, run, own + 1);
    if (later || (is_same_run && !stays)) {
        return later;
    }
    const uint64_t earlier = find_back(numbering, run, own - 1);
    return earlier && goes_back(numbering, track, earlier, header) ? earlier : stays ? own : 0;
}

/* ---- Which number ---- */

/* A front end that carries on from its own last frame is read by that, however far behind it is.
 * One that has been away is read by where the daemon is. */
static uint64_t read_number(const struct numbering *numbering,
                            const struct acquisition *acquisition, uint64_t frame, uint64_t own)
{
    const struct assembly_config *config = numbering->config;
    const uint64_t number = unwrap(numbering, frame, own);
    const uint64_t reach = MIN(config->n_slots, config->counter_mask / 4);
    const bool carries_on = config->period_ns || MAX(number, own) - MIN(number, own) <= reach;
    return carries_on ? number : unwrap(numbering, frame, MAX(own, acquisition->passed));
}

static void enter(const struct numbering *numbering, struct track *track, uint64_t serial,
                  uint64_t frame)
{
    const struct acquisition *acquisition = numbering_get(numbering, serial);
    const bool is_first = acquisition->first > acquisition->newest || numbering->config->period_ns;
    const uint64_t number = is_first
                                ? frame & numbering->config->counter_mask
                                : read_number(numbering, acquisition, frame, acquisition->first);
    track->fell_back = false;
    track->went_back |= serial < track->at.acquisition;
    track->left = track->at;
    track->at = (struct position){serial, number};
    track->first = track->newest = number;
    track->since_ns = numbering->now_ns;
}

static void step(const struct numbering *numbering, struct track *track, uint64_t frame)
{
    const uint64_t before = track->at.number;
    const uint64_t number =
        read_number(numbering, numbering_get(numbering, track->at.acquisition), frame, before);
    if (number < before &&
        (before - number > numbering->config->n_slots || number <= track->first)) {
        track->fell_back = true;
        track->alone_ns = numbering->now_ns;
    }
    track->at.number = number;
    track->since_ns = number != before ? numbering->now_ns : track->since_ns;
    track->first = MIN(track->first, number);
    track->newest =
        before > number + numbering->config->n_slots ? number : MAX(track->newest, number);
}

/* ---- Late messages ---- */

void numbering_jump(struct numbering *numbering, struct position to)
{
    if (to.acquisition != numbering->current) {
        numbering->current = to.acquisition;
        memset(numbering->gaps, 0, sizeof(numbering->gaps));
        return;
    }
    struct gap *narrowest = numbering->gaps;
    for (struct gap *gap = numbering->gaps; gap < numbering->gaps + MAX_GAPS; gap++) {
        narrowest = gap->to - gap->from < narrowest->to - narrowest->from ? gap : narrowest;
    }
    *narrowest =
        (struct gap){acquisition_next(numbering_get(numbering, to.acquisition)), to.number};
}

/* The gap in which a late position lies, if the daemon jumped over it. Otherwise it is empty. */
static struct gap find_gap(const struct numbering *numbering, struct position late)
{
    const struct gap rest = {numbering->config->period_ns
                                 ? 0
                                 : acquisition_next(numbering_get(numbering, late.acquisition)),
                             UINT64_MAX};
    if (late.acquisition != numbering->current) {
        return late.number >= rest.from ? rest : (struct gap){0};
    }
    for (const struct gap *gap = numbering->gaps; gap < numbering->gaps + MAX_GAPS; gap++) {
        if (late.number >= gap->from && late.number < gap->to) {
            return *gap;
        }
    }
    return (struct gap){0};
}

/* Whether more pixels were left behind with this front end than are going on. */
static bool has_majority(const struct numbering *numbering, const struct track *track)
{
    const uint64_t own = track->at.acquisition;
    const struct position end = {own, find_gap(numbering, track->at).to};
    int64_t lead = 0;
    FOR_FRONT_ENDS (one, numbering->front_ends->all) {
        if (one->track.at.acquisition == own && position_is_before(one->track.at, end)) {
            lead += one->count;
        } else if (one->n_heard && front_end_is_live(one)) {
            lead -= one->count;
        }
    }
    return lead > 0;
}

/* Then none has a backlog, since nobody is ahead. */
static bool all_are_late(const struct numbering *numbering)
{
    FOR_FRONT_ENDS (one, numbering->front_ends->all) {
        if (one->n_heard && front_end_is_live(one) && !one->track.is_late) {
            return false;
        }
    }
    return true;
}

/* What was out before the gap, if there is one, stays out. */
static uint64_t begin_again(struct numbering *numbering, const struct track *track, uint64_t sum,
                            struct gap gap)
{
    const uint64_t serial =
        begin(numbering, numbering_get(numbering, track->at.acquisition)->run, sum);
    if (serial && gap.from) {
        struct acquisition *resumed = numbering_get(numbering, serial);
        resumed->first = resumed->newest = track->at.number;
        resumed->passed = gap.from - 1;
        resumed->has_passed = true;
    }
    return serial;
}

/* A late front end may be in a restart if it fell back, if the daemon followed others and it did
 * not, or if all are late. Returns the acquisition that it now belongs to, which may be new, or 0.
 */
static uint64_t find_restart(struct numbering *numbering, struct track *track, bool rises)
{
    const struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    const struct gap gap = find_gap(numbering, track->at);
    const bool enters_gap = gap.to && !track->is_in_gap;
    track->is_in_gap = gap.to != 0;
    const bool has_turned = track->fell_back || track->went_back;
    const bool goes_on_alone =
        rises && numbering->now_ns - track->alone_ns >= RESTART_AFTER_MS * NS_PER_MS &&
        (((track->fell_back || gap.to) && !track->went_back) || all_are_late(numbering));
    if (!has_turned && !gap.to && !goes_on_alone) {
        return 0;
    }
    const uint64_t latest = find_back(numbering, own->run, numbering->newest);
    if (latest > track->at.acquisition) {
        const bool may_join = latest <= numbering->current || gap.to;
        const bool belongs = numbering_get(numbering, latest)->sum == own->sum ||
                             (has_turned && !has_finished(numbering, track));
        return goes_on_alone || (may_join && belongs) ? latest : 0;
    }
    if (enters_gap && !own->has_last && has_majority(numbering, track)) {
        return begin_again(numbering, track, own->sum, gap);
    }
    /* To go on in an earlier run is to use its id again. */
    return goes_on_alone ? begin_again(numbering, track, track->went_back ? 0 : own->sum, gap) : 0;
}

static void start_judging(const struct numbering *numbering, struct track *track)
{
    track->judged_ns = numbering->now_ns;
    track->n_begun = numbering->n_begun;
    track->n_out = numbering->n_out;
}

/* The use of an id that is nearest to where the others are, which may be its next; or else 0. */
static uint64_t find_nearest(struct numbering *numbering, uint64_t run)
{
    const uint64_t latest = find_back(numbering, run, numbering->newest);
    if (latest >= numbering->current) {
        return latest;
    }
    const uint64_t before = find_back(numbering, run, latest - 1);
    return before && latest - before <= 2 * (numbering->newest - latest) ? begin(numbering, run, 0)
                                                                         : 0;
}

/* Where ids come again or counters wrap, a front end that has been away looks like one with a
 * backlog. But a backlog catches up. One that does not is read afresh, by where the daemon is. */
static void check_progress(struct numbering *numbering, struct track *track,
                           const struct pixhist_header *header)
{
    if (numbering->now_ns - track->judged_ns < RESTART_AFTER_MS * NS_PER_MS) {
        return;
    }
    if (track->n_begun > numbering->n_begun + 1 && track->n_out > numbering->n_out + 1) {
        start_judging(numbering, track);
        return;
    }
    const uint64_t serial = find_nearest(numbering, header->run);
    if (serial && serial != track->at.acquisition) {
        enter(numbering, track, serial, header->frame);
    }
    if (serial && !numbering->config->period_ns) {
        track->at.number =
            unwrap(numbering, header->frame, numbering_get(numbering, serial)->passed);
    }
}

/* Returns true if the message began a restart. */
static bool follow_late(struct numbering *numbering, struct track *track, struct position before,
                        const struct pixhist_header *header)
{
    if (!track->is_late || track->n_joined != numbering->n_joined) {
        track->n_joined = numbering->n_joined;
        track->alone_ns = numbering->now_ns;
    }
    const bool rises = position_is_before(before, track->at);
    track->n_begun += rises;
    track->n_out += rises;
    if (!track->is_late) {
        track->is_late = true;
        start_judging(numbering, track);
    }
    const uint64_t newest = numbering->newest;
    const uint64_t restart = find_restart(numbering, track, rises);
    if (restart) {
        enter(numbering, track, restart, header->frame);
    } else {
        check_progress(numbering, track, header);
    }
    return restart > newest;
}

bool numbering_follow(struct numbering *numbering, struct track *track,
                      const struct pixhist_header *header)
{
    const struct position before = track->at;
    uint64_t serial = choose(numbering, track, header);
    if (!serial && !(serial = begin(numbering, header->run, 0))) {
        *track = (struct track){0};
        return false;
    }
    if (serial == before.acquisition) {
        step(numbering, track, header->frame);
    } else {
        enter(numbering, track, serial, header->frame);
    }
    track->time_ns =
        serial == before.acquisition ? MAX(track->time_ns, header->time_ns) : header->time_ns;
    const bool restarts =
        numbering_is_late(numbering, track->at) && follow_late(numbering, track, before, header);

    struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    if (header->flags & PIXHIST_LAST) {
        own->has_last = true;
        own->last = track->at.number;
    }
    if (!numbering_is_late(numbering, track->at)) {
        track->is_late = track->is_in_gap = track->fell_back = track->went_back = false;
        numbering->n_begun += own->first > own->newest || track->at.number > own->newest;
        own->first = MIN(own->first, track->at.number);
        own->newest = MAX(own->newest, track->at.number);
        own->heard_ns = numbering->now_ns;
    }
    return restarts;
}
