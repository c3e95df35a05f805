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
    *numbering_get(numbering, serial) = (struct acquisition){
        run, sum ? sum : serial, .first = UINT64_MAX, .reuses_run = reuses_run};
    return serial;
}

static bool has_finished(const struct numbering *numbering, const struct track *track)
{
    const struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    return own->has_last && (numbering->config->period_ns || track->newest >= own->last);
}

/* Where one id serves run after run, whether a message begins the next although the one with LAST,
 * or the first after it, was lost. A later time shows that; without one, the numbers must. */
static bool starts_over_with_loss(const struct numbering *numbering, const struct track *track,
                                  const struct pixhist_header *header, uint64_t number)
{
    const struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    const struct acquisition *previous = numbering_get(numbering, track->at.acquisition - 1);
    const struct acquisition *ended = own->has_last ? own : previous;
    if (!own->reuses_run || previous->run != own->run || !ended->has_last ||
        number > track->newest || unwrap(numbering, number, track->newest) != number) {
        return false;
    }
    if (header->time_ns && track->time_ns) {
        return header->time_ns > track->time_ns;
    }
    return number < track->newest &&
           (has_finished(numbering, track)
                ? number == own->first + 1
                : number == track->first && track->newest + 1 == ended->last);
}

/* Whether a message with its own run's id begins another acquisition. Within the timeout, only a
 * return to the start does: anything else may be a repeat. */
static bool starts_over(const struct numbering *numbering, const struct track *track,
                        const struct pixhist_header *header)
{
    const uint64_t number = unwrap(numbering, header->frame, track->first);
    if (header->part == 0 && starts_over_with_loss(numbering, track, header, number)) {
        return true;
    }
    if (!has_finished(numbering, track) || header->part > 0) {
        return false;
    }
    const struct position position = {track->at.acquisition,
                                      unwrap(numbering, header->frame, track->newest)};
    const bool was_first =
        number == numbering_get(numbering, position.acquisition)->first && number < track->first &&
        numbering_is_late(numbering, (struct position){position.acquisition, number});
    if ((was_first && !track->went_back) || (number == track->first && number < track->newest)) {
        return true;
    }
    return position.number <= track->newest &&
           numbering->now_ns - track->since_ns >= numbering->config->timeout_ns;
}

/* Whether a number takes up the acquisition that its front end has just left, as when an old
 * connection and a new one are read in turn. One counter that runs through all runs does not. */
static bool resumes(const struct numbering *numbering, const struct track *track, uint64_t number)
{
    const struct acquisition *left = numbering_get(numbering, track->left.acquisition);
    const uint64_t first = unwrap(numbering, track->first, track->left.number);
    const bool counts_on = first > track->left.number && track->newest > track->first &&
                           number > first + (track->newest - track->first);
    return number <= left->newest || (!counts_on && (!left->has_last || number <= left->last));
}

/* Whether a message with the id of an earlier acquisition belongs to that one, and does not just
 * use the id again. Unless its front end owes that one data, it must fit in with the numbers. */
static bool goes_back(const struct numbering *numbering, const struct track *track, uint64_t serial,
                      const struct pixhist_header *header)
{
    const struct acquisition *earlier = numbering_get(numbering, serial);
    const uint64_t number = unwrap(numbering, header->frame, earlier->newest);
    const bool could_begin =
        header->part == 0 && (unwrap(numbering, header->frame, earlier->first) == earlier->first ||
                              number < MIN(earlier->first, acquisition_next(earlier)));
    const bool was_left = serial == track->left.acquisition;
    if (!numbering_get(numbering, numbering->current)->reuses_run &&
        ((earlier->owed & numbering_bit(numbering, header->first_pixel)) ||
         (earlier->owed && number < earlier->first) ||
         (was_left && !could_begin && resumes(numbering, track, number)))) {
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

void numbering_note_move(struct numbering *numbering, uint64_t from, uint64_t to,
                         const struct pixhist_header *header)
{
    const uint64_t low = MIN(from, to), high = to < from ? from : to - 1;
    const uint64_t bit = to - from <= 1 ? 0 : numbering_bit(numbering, header->first_pixel);
    for (uint64_t serial = MAX(low, oldest(numbering)); serial <= high; serial++) {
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
    track->left = (struct position){track->at.acquisition, track->newest};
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
        track->late_ns = numbering->now_ns;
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

/* If the daemon jumped over a late position, where that gap ends. Otherwise 0. */
static uint64_t end_of_gap(const struct numbering *numbering, struct position late)
{
    const struct acquisition *own = numbering_get(numbering, late.acquisition);
    if (late.acquisition != numbering->current) {
        return numbering->config->period_ns || !own->has_passed || late.number > own->passed
                   ? UINT64_MAX
                   : 0;
    }
    for (const struct gap *gap = numbering->gaps; gap < numbering->gaps + MAX_GAPS; gap++) {
        if (late.number >= gap->from && late.number < gap->to) {
            return gap->to;
        }
    }
    return 0;
}

/* Whether more pixels were left behind with this front end than are going on. */
static bool has_majority(const struct numbering *numbering, const struct track *track)
{
    const uint64_t own = track->at.acquisition;
    const struct position end = {own, end_of_gap(numbering, track->at)};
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

static bool most_went_back(const struct numbering *numbering)
{
    int64_t lead = 0;
    FOR_FRONT_ENDS (one, numbering->front_ends->all) {
        if (one->n_heard && front_end_is_live(one)) {
            lead += one->track.went_back ? one->count : -(int64_t)one->count;
        }
    }
    return lead > 0;
}

/* A late front end is in a restart if it fell back, or if the daemon followed others and it did
 * not. Returns the acquisition that it now belongs to, which may be new, or 0 if it is just late.
 */
static uint64_t find_restart(struct numbering *numbering, struct track *track, bool rises)
{
    const struct acquisition *own = numbering_get(numbering, track->at.acquisition);
    const bool was_in_gap = track->is_in_gap;
    track->is_in_gap = end_of_gap(numbering, track->at) != 0;
    const bool has_turned = track->fell_back || track->went_back;
    if (!has_turned && !track->is_in_gap) {
        return 0;
    }
    const uint64_t latest = find_back(numbering, own->run, numbering->newest);
    const bool has_later = latest > track->at.acquisition;
    const bool is_idle = numbering->now_ns - numbering->admitted_ns >= RESTART_AFTER_MS * NS_PER_MS;
    const bool may_join = latest <= numbering->current || is_idle || track->is_in_gap;
    if (has_later && may_join &&
        (numbering_get(numbering, latest)->sum == own->sum ||
         (has_turned && !has_finished(numbering, track)))) {
        return latest;
    }
    const bool is_long_late = numbering->now_ns - track->late_ns >= RESTART_AFTER_MS * NS_PER_MS;
    const bool is_due =
        (rises && is_idle && is_long_late && (!track->went_back || most_went_back(numbering))) ||
        (track->is_in_gap && !was_in_gap && !own->has_last && !has_later &&
         has_majority(numbering, track));
    return is_due ? begin(numbering, own->run, own->sum) : 0;
}

static void start_judging(const struct numbering *numbering, struct track *track)
{
    track->judged_ns = numbering->now_ns;
    track->n_begun = numbering->n_begun;
    track->n_out = numbering->n_out;
}

/* Where ids come again or counters wrap, a front end that has been away looks like one with a
 * backlog. But a backlog catches up. One that does not is read afresh, by where the daemon is. */
static void check_progress(const struct numbering *numbering, struct track *track,
                           const struct pixhist_header *header)
{
    if (numbering->now_ns - track->judged_ns < RESTART_AFTER_MS * NS_PER_MS) {
        return;
    }
    if (track->n_begun > numbering->n_begun + 1 && track->n_out > numbering->n_out + 1) {
        start_judging(numbering, track);
        return;
    }
    const uint64_t serial =
        find(numbering, header->run, numbering->newest, MAX(numbering->current, 1), -1);
    if (serial && serial != track->at.acquisition) {
        enter(numbering, track, serial, header->frame);
    }
    if (serial && !numbering->config->period_ns) {
        track->at.number =
            unwrap(numbering, header->frame, numbering_get(numbering, serial)->passed);
    }
}

static bool follow_late(struct numbering *numbering, struct track *track, struct position before,
                        const struct pixhist_header *header)
{
    if (!track->is_late) {
        track->is_late = true;
        track->late_ns = numbering->now_ns;
        start_judging(numbering, track);
    }
    const bool rises = position_is_before(before, track->at);
    const uint64_t newest = numbering->newest;
    const uint64_t restart = find_restart(numbering, track, rises);
    track->n_begun += rises;
    track->n_out += rises;
    if (restart) {
        enter(numbering, track, restart, header->frame);
    } else {
        check_progress(numbering, track, header);
    }
    return numbering->newest > newest;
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
