#include "daemon/assembly/open_frames.h"

#include <stdlib.h>

#include "daemon/assembly/out_of_step.h"

bool open_frames_init(struct open_frames *frames, const struct assembly_config *config,
                      loss_report *report, void *context)
{
    *frames = (struct open_frames){
        *config,
        report,
        context,
        .ring = ring_create(config->memory, config->n_slots + ASSEMBLY_SPARE_SLOTS,
                            config->slot_bytes, config->n_slots, config->shard.count),
        .open = (struct frame **)calloc(config->n_slots, sizeof(struct frame *)),
        .backlog.capacity_bytes = config->backlog_bytes,
        .last_is_out = true,
    };
    const bool has_memory =
        front_ends_init(&frames->front_ends, config->shard) &&
        numbering_init(&frames->numbering, &frames->config, &frames->front_ends);
    frames->cursor = frames->front_ends.all.begin;
    return has_memory && frames->ring && frames->open;
}

void open_frames_clear(struct open_frames *frames)
{
    ring_destroy(frames->ring);
    front_ends_clear(&frames->front_ends);
    backlog_clear(&frames->backlog);
    free(frames->numbering.history);
    free((void *)frames->open);
}

void open_frames_count(struct open_frames *frames, enum counter counter, uint64_t amount,
                       const char *cause, const struct pixhist_header *header)
{
    /* A jump can be of any size, and JSON's readers stop at 63 bits. */
    frames->counters.value[counter] += MIN(amount, INT64_MAX - frames->counters.value[counter]);
    frames->report(frames->context, counter, cause, header);
}

static struct acquisition *current(const struct open_frames *frames)
{
    return numbering_get(&frames->numbering, frames->numbering.current);
}

bool open_frames_reach(const struct open_frames *frames, struct position position)
{
    const struct position next = open_frames_next(frames);
    return position.acquisition == next.acquisition &&
           position.number - next.number < frames->config.n_slots;
}

bool open_frames_are_pending(const struct open_frames *frames)
{
    return frames->n_open || frames->backlog.count || frames->waiting_lanes;
}

static struct frame **place_of(const struct open_frames *frames, uint64_t number)
{
    return &frames->open[frames->config.period_ns ? 0 : number % frames->config.n_slots];
}

static struct frame *earliest_open(const struct open_frames *frames)
{
    struct frame *frame = NULL;
    for (uint64_t number = open_frames_next(frames).number; frames->n_open && !frame; number++) {
        frame = *place_of(frames, number);
    }
    return frame;
}

static const struct held *earliest_held(const struct open_frames *frames)
{
    const struct held *earliest = backlog_first(&frames->backlog);
    for (uint64_t rest = frames->waiting_lanes; rest; rest &= rest - 1) {
        const struct held *held = &frames->in_lane[__builtin_ctzll(rest)];
        earliest =
            !earliest || position_is_before(held->position, earliest->position) ? held : earliest;
    }
    return earliest;
}

/* ---- Whom a frame waits for ---- */

bool open_frames_await(const struct open_frames *frames, const struct front_end *one,
                       const struct frame *frame)
{
    const uint32_t mark = frame ? frame->marks[one - frames->front_ends.all.begin] : 0;
    const bool calls_roll =
        !current(frames)->has_begun && frames->numbering.now_ns >= frames->roll_call_ns;
    const bool is_expected =
        mark || front_end_is_live(one) || calls_roll || frames->config.period_ns;
    const bool has_gone_by = front_end_is_past_ring(one, frames->config.n_slots) &&
                             position_is_before(open_frames_next(frames), one->track.at);
    return is_expected && !has_gone_by && !one->is_masked && !coverage_is_final(mark);
}

/* Once LAST is out, nobody waits for a front end that has begun a later acquisition. */
static bool awaits_anyone(struct open_frames *frames, const struct frame *frame)
{
    const uint64_t ended = frames->last_is_out && !frame ? frames->numbering.current : UINT64_MAX;
    while (frames->cursor < frames->front_ends.all.end &&
           (!open_frames_await(frames, frames->cursor, frame) ||
            frames->cursor->track.at.acquisition > ended)) {
        frames->cursor += frames->cursor->count;
    }
    return frames->cursor < frames->front_ends.all.end;
}

void open_frames_count_held(struct open_frames *frames, const struct held *message, int change)
{
    const struct frame *next = *place_of(frames, open_frames_next(frames).number);
    const struct front_end_span span = front_ends_of(&frames->front_ends, &message->events.header);
    numbering_get(&frames->numbering, message->position.acquisition)->n_held += change;
    FOR_FRONT_ENDS (one, span) {
        one->held_ns =
            one->n_held == 0 && !one->is_astray ? frames->numbering.now_ns : one->held_ns;
        one->n_held += change;
        one->n_held_frames += message->opens && message->n_heard >= one->turned_at ? change : 0;
        if (one < frames->cursor && open_frames_await(frames, one, next)) {
            frames->cursor = one;
        }
    }
}

/* ---- Going out ---- */

static void moved_on(struct open_frames *frames)
{
    frames->cursor = frames->front_ends.all.begin;
    frames->progress++;
}

/* Leaves out the numbers before this one. */
static void skip_to(struct open_frames *frames, uint64_t number)
{
    struct acquisition *own = current(frames);
    const uint64_t next = acquisition_next(own);
    if (own->has_begun && !frames->config.period_ns && number > next) {
        open_frames_count(frames, FRAMES_SKIPPED, number - next, "no message came for it",
                          &(struct pixhist_header){.run = own->run, .frame = next});
    }
    if (number > next) {
        own->passed = number - 1;
        own->has_passed = true;
    }
    moved_on(frames);
}

static void let_out(struct open_frames *frames, struct frame *frame)
{
    struct acquisition *own = current(frames);
    /* A timeout for each run would hold a scan to one ring of frames a timeout. */
    if (!own->has_begun && awaits_anyone(frames, frame) && !front_end_is_live(frames->cursor)) {
        frames->roll_call_ns = frames->numbering.now_ns + out_of_step_patience_ns(frames);
    }
    skip_to(frames, frame->number);
    own->passed = frame->number;
    own->has_passed = own->has_begun = true;
    *place_of(frames, frame->number) = NULL;
    frames->n_open--;
    frames->numbering.n_out++;
    frames->heard_ns = MAX(frames->heard_ns, frame->heard_ns);
    frames->last_is_out = frame->last;
    frame->finished_ns = frames->real_ns;
    coverage_finish(&frames->config, &frames->front_ends, frame);
    ring_finish(frames->ring, frame);
    if (frames->backlog.count || frames->waiting_lanes) {
        out_of_step_judge(frames);
    }
}

/* Goes on to a message beyond the ring: to the start of its acquisition, or else to its frame. */
static void jump_to(struct open_frames *frames, const struct held *message)
{
    const struct position from = open_frames_next(frames), to = message->position;
    frames->is_overruled = frames->last_is_out = false;
    numbering_jump(&frames->numbering, to);
    if (to.acquisition != from.acquisition) {
        frames->origin_ns = message->received_ns;
        frames->n_early = 0;
        moved_on(frames);
        return;
    }
    if (current(frames)->has_begun) {
        open_frames_count(frames, RESTARTS, 1, "the frame number jumped ahead",
                          &message->events.header);
    }
    skip_to(frames, to.number);
}

/* Whether the wait for what comes before a message is over. If it is not, sets `due_ns`. */
static bool has_timed_out(struct open_frames *frames, uint64_t heard_ns, uint64_t wait_ns)
{
    frames->due_ns = MAX(frames->heard_ns, heard_ns) + wait_ns;
    return frames->is_flushing || frames->is_overruled ||
           frames->due_ns <= frames->numbering.now_ns;
}

/* Unless its id is the next one, front ends that lag may yet bring a run that goes before it. */
static bool follows_last(const struct open_frames *frames, const struct held *message)
{
    const uint64_t from = frames->numbering.current;
    return frames->last_is_out && message->position.acquisition != from &&
           (from == 0 || message->events.header.run - current(frames)->run <= 1);
}

static bool may_jump(struct open_frames *frames, const struct held *message)
{
    const uint64_t now_ns = frames->numbering.now_ns;
    frames->due_ns = UINT64_MAX;
    if (out_of_step_is_disowned(frames, message) || out_of_step(frames, message)) {
        frames->has_doubts = true;
        return false;
    }
    if (follows_last(frames, message) || !awaits_anyone(frames, NULL)) {
        return true;
    }
    if (!has_timed_out(frames, message->heard_ns, frames->config.timeout_ns)) {
        return false;
    }
    if (now_ns >= frames->vote_ns) {
        if (out_of_step_most_have_reached(frames, message->position)) {
            return true;
        }
        frames->vote_ns = now_ns + open_frames_look_ns(frames);
    }
    return has_timed_out(frames, message->heard_ns, out_of_step_patience_ns(frames));
}

static uint64_t closes_ns(const struct open_frames *frames, const struct frame *frame)
{
    return frames->origin_ns + (frame->number - frames->n_early + 1) * frames->config.period_ns;
}

static bool is_due(struct open_frames *frames, const struct frame *frame)
{
    if (frames->config.period_ns) {
        return frames->is_flushing || closes_ns(frames, frame) <= frames->real_ns;
    }
    const bool is_next = frame->number == open_frames_next(frames).number;
    return !awaits_anyone(frames, is_next ? frame : NULL) ||
           has_timed_out(frames, frame->heard_ns, frames->config.timeout_ns);
}

/* Returns false if nothing is due. */
static bool take_step(struct open_frames *frames)
{
    const struct held *held = earliest_held(frames);
    struct frame *frame = earliest_open(frames);
    frames->due_ns = UINT64_MAX;
    if (held && open_frames_reach(frames, held->position) &&
        (!frame || held->position.number <= frame->number)) {
        return false; /* It joins first. */
    }
    if (frame ? !is_due(frames, frame) : !held || !may_jump(frames, held)) {
        return false;
    }
    if (!frame) {
        jump_to(frames, held);
    } else if (frame->number > open_frames_next(frames).number && !frames->config.period_ns) {
        skip_to(frames, frame->number);
    } else {
        let_out(frames, frame);
    }
    return true;
}

void open_frames_settle(struct open_frames *frames)
{
    while (take_step(frames)) {
    }
}

void open_frames_make_room(struct open_frames *frames, const struct held *message)
{
    const struct front_end *own = front_ends_of(&frames->front_ends, &message->events.header).begin;
    while (front_end_is_past_ring(own, frames->config.n_slots) &&
           !open_frames_reach(frames, message->position)) {
        struct frame *frame = earliest_open(frames);
        const struct held *held = earliest_held(frames);
        if (!frame || !frame->marks[own - frames->front_ends.all.begin] ||
            open_frames_reach(frames, held->position)) {
            return;
        }
        let_out(frames, frame);
        open_frames_settle(frames);
    }
}

/* ---- Opening ---- */

struct frame *open_frames_find(const struct open_frames *frames, const struct held *message)
{
    return *place_of(frames, message->position.number);
}

/* A frame that waited for a lost message goes out with all those behind it, and they fill the ring
 * however fast compute is. So compute gets as long for a frame as that frame was open. */
static bool is_behind(const struct open_frames *frames)
{
    const struct frame *oldest = ring_oldest_finished(frames->ring);
    return oldest &&
           frames->real_ns - oldest->finished_ns >= oldest->finished_ns - oldest->first_ns;
}

/* With "drop", a frame may open without a slot, to be discarded. What is in the backlog is safe. */
static bool has_room(const struct open_frames *frames, const struct held *message)
{
    return ring_n_free_slots(frames->ring) || frames->is_flushing ||
           (frames->config.drop && !message->is_stored && is_behind(frames));
}

bool open_frames_can_open(const struct open_frames *frames, const struct held *message)
{
    return open_frames_find(frames, message) || has_room(frames, message);
}

/* The clock cut: closes the open frame if it is over or full, and returns the message's number. */
static uint64_t cut(struct open_frames *frames, const struct held *message, uint32_t n_skippable)
{
    struct frame *frame = frames->open[0];
    const uint64_t came_ns =
        message->is_stored ? MAX(message->received_ns, frames->origin_ns) : frames->real_ns;
    const uint64_t n_periods = (came_ns - frames->origin_ns) / frames->config.period_ns;
    const bool is_over = frame && frame->number < n_periods + frames->n_early;
    if (is_over || (frame && frame->batch.n_segments &&
                    !batch_fits(&frame->batch, &message->events.header, n_skippable))) {
        frames->n_early += !is_over;
        let_out(frames, frame);
    }
    return MAX(n_periods + frames->n_early, acquisition_next(current(frames)));
}

struct frame *open_frames_open(struct open_frames *frames, const struct held *message,
                               uint32_t n_skippable)
{
    const uint64_t number =
        frames->config.period_ns ? cut(frames, message, n_skippable) : message->position.number;
    struct frame **place = place_of(frames, number);
    if (*place || !has_room(frames, message)) {
        return *place;
    }
    struct frame *frame = *place = ring_claim(frames->ring);
    frame->acquisition = frames->numbering.current;
    frame->sum = current(frames)->sum;
    frame->run = current(frames)->run;
    frame->number = number;
    frame->first_ns = message->received_ns;
    frames->n_open++;
    if (!frame->batch.data) {
        open_frames_count(frames, FRAMES_DROPPED, 1, "compute is behind", &message->events.header);
    }
    return frame;
}

/* ---- Time ---- */

/* While a message waits only for a slot or to be copied, the timeouts stand still. */
static bool is_daemons_turn(const struct open_frames *frames)
{
    const struct held *held = earliest_held(frames);
    return held && open_frames_reach(frames, held->position);
}

void open_frames_advance(struct open_frames *frames, uint64_t now_ns)
{
    const uint64_t elapsed_ns = now_ns - frames->real_ns;
    frames->real_ns = now_ns;
    if (!open_frames_are_pending(frames)) {
        frames->numbering.now_ns += elapsed_ns;
    } else if (!is_daemons_turn(frames)) {
        frames->numbering.now_ns += MIN(elapsed_ns, 2 * open_frames_look_ns(frames));
    }
    if (frames->has_doubts &&
        (frames->numbering.now_ns >= frames->sift_ns || frames->is_flushing)) {
        out_of_step_sift(frames);
    }
    open_frames_settle(frames);
}

uint64_t open_frames_deadline_ns(const struct open_frames *frames)
{
    if (!open_frames_are_pending(frames)) {
        return UINT64_MAX;
    }
    const uint64_t left_ns =
        is_daemons_turn(frames) ? UINT64_MAX : frames->due_ns - frames->numbering.now_ns;
    const uint64_t deadline_ns = frames->real_ns + MIN(left_ns, open_frames_look_ns(frames));
    const struct frame *frame = frames->config.period_ns ? frames->open[0] : NULL;
    return frame && closes_ns(frames, frame) > frames->real_ns
               ? MIN(deadline_ns, closes_ns(frames, frame))
               : deadline_ns;
}

void open_frames_flush(struct open_frames *frames)
{
    frames->is_flushing = true;
    out_of_step_sift(frames);
    open_frames_settle(frames);
}

void open_frames_set_mask(struct open_frames *frames, const uint8_t *mask)
{
    front_ends_set_mask(&frames->front_ends, mask);
    moved_on(frames);
    open_frames_settle(frames);
}

void open_frames_release(struct open_frames *frames)
{
    ring_release(frames->ring);
    frames->progress++;
}

const struct frame *open_frames_to_preload(const struct open_frames *frames)
{
    const size_t least = frames->config.piece_bytes;
    const struct frame *frame =
        least && !ring_n_finished(frames->ring) ? earliest_open(frames) : NULL;
    return frame && ring_next_piece(frames->ring, frame).bytes >= least ? frame : NULL;
}
