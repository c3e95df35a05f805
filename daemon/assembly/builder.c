#include "daemon/assembly/builder.h"

#include <string.h>

#include "daemon/assembly/out_of_step.h"
#include "support/numbers.h"

bool builder_init(struct builder *builder, const struct assembly_config *config,
                  loss_report *report, void *context)
{
    builder->n_tickets = 0;
    return open_frames_init(&builder->frames, config, report, context);
}

void builder_clear(struct builder *builder)
{
    open_frames_clear(&builder->frames);
}

/* The events are counted at the commit, when it is known how many of them are the shard's. */
static void write_off(struct open_frames *frames, const struct pixhist_header *header,
                      struct ticket *ticket, enum counter counter, const char *cause)
{
    ticket->loss = counter;
    frames->report(frames->context, counter, cause, header);
}

/* ---- A message arrives ---- */

static void split(struct open_frames *frames, uint32_t pixel)
{
    const uint32_t first = front_ends_split(&frames->front_ends, pixel);
    for (uint32_t i = 0; first < pixel && i < frames->config.n_slots; i++) {
        if (frames->open[i]) {
            frames->open[i]->marks[pixel] = frames->open[i]->marks[first];
        }
    }
}

/* Finds the message's position, and moves its front ends there. Of several, the one heard last
 * speaks for all. Returns false if it is late. */
static bool locate(struct open_frames *frames, struct held *message, struct lane_id lane)
{
    const struct pixhist_header *header = &message->events.header;
    const struct front_end_span span = front_ends_of(&frames->front_ends, header);
    split(frames, (uint32_t)(span.begin - frames->front_ends.all.begin));
    split(frames, (uint32_t)(span.end - frames->front_ends.all.begin));
    const struct front_end *latest = span.begin;
    FOR_FRONT_ENDS (one, span) {
        latest = one->n_heard > latest->n_heard ? one : latest;
    }
    struct track track = latest->track;
    /* While its lane was held back, a front end did not pause. */
    const uint64_t blocked_ns = frames->blocked_ns[lane.index];
    track.since_ns += latest->lane == lane.index ? blocked_ns - latest->blocked_ns : 0;
    const uint64_t newest = frames->numbering.newest, from = track.at.acquisition;
    const uint64_t bit = numbering_bit(&frames->numbering, header->first_pixel);
    if (numbering_follow(&frames->numbering, &track, header)) {
        open_frames_count(frames, RESTARTS, 1, "the front end has restarted", header);
    } else if (track.at.acquisition > from) {
        out_of_step_order(frames, &track, from, frames->numbering.newest > newest, bit);
    }
    numbering_note_move(&frames->numbering, from, track.at.acquisition, bit);
    if (!frames->config.period_ns && !open_frames_are_pending(frames)) {
        front_ends_merge(&frames->front_ends, span);
        frames->cursor = frames->front_ends.all.begin;
    }
    message->position =
        (struct position){track.at.acquisition, frames->config.period_ns ? 0 : track.at.number};
    message->n_heard = ++frames->n_heard;
    message->opens =
        !open_frames_reach(frames, message->position) &&
        (!latest->n_held || memcmp(&track.at, &latest->track.at, sizeof(track.at)) != 0);
    const bool is_late = numbering_is_late(&frames->numbering, track.at);
    FOR_FRONT_ENDS (one, span) {
        if (one->n_held && position_turns_back(one->track.at, track.at, frames->config.n_slots)) {
            frames->has_doubts = true;
            one->turned_at = message->n_heard;
            one->n_held_frames = 0;
        }
        one->track = track;
        one->n_heard = message->n_heard;
        one->lane = lane.index;
        one->blocked_ns = blocked_ns;
        one->is_gone = false;
        one->n_absent = is_late ? 0 : one->n_absent; /* It may be about to catch up. */
    }
    return !is_late;
}

/* ---- It joins its frame ---- */

static void stamp(struct frame *frame, const struct held *message)
{
    const uint64_t time_ns = message->events.header.time_ns;
    if (time_ns && (!frame->time_ns || time_ns < frame->time_ns)) {
        frame->time_ns = time_ns;
    }
    frame->last |= (message->events.header.flags & PIXHIST_LAST) != 0;
    frame->first_ns = MIN(frame->first_ns, message->received_ns);
    frame->last_ns = MAX(frame->last_ns, message->received_ns);
    frame->heard_ns = MAX(frame->heard_ns, message->heard_ns);
}

static const char *cause_of_loss(const struct frame *frame, const struct held *message)
{
    if (message->is_aborted) {
        return "it broke off after its header";
    }
    return frame->batch.data ? "its frame's slot is full; raise frames.slot_mib"
                             : "its frame was discarded because compute is behind";
}

/* For a message within the ring. Returns false if its frame has to wait for a slot. */
static bool join(struct open_frames *frames, const struct held *message, struct ticket *ticket)
{
    const struct pixhist_header *header = &message->events.header;
    const struct front_end_span span = front_ends_of(&frames->front_ends, header);
    const uint32_t n_duplicates = coverage_n_duplicates(&frames->config, &frames->front_ends,
                                                        open_frames_find(frames, message), message);
    if (n_duplicates == span.end - span.begin) {
        write_off(frames, header, ticket, EVENTS_DUPLICATE, "that part has come before");
        return true;
    }
    const uint32_t n_skippable = n_duplicates ? frames->config.shard.count : 0;
    struct frame *frame = open_frames_open(frames, message, n_skippable);
    if (!frame) {
        return false;
    }
    const bool is_lost =
        message->is_aborted ||
        (header->event_count && !batch_reserve(&frame->batch, header, n_skippable, &ticket->place));
    if (is_lost) {
        write_off(frames, header, ticket, EVENTS_DROPPED, cause_of_loss(frame, message));
    } else if (header->event_count) {
        ticket->frame = frame;
        frame->n_writers++;
    }
    coverage_mark(&frames->config, &frames->front_ends, frame, message, is_lost,
                  ticket->frame ? &ticket->place : NULL);
    stamp(frame, message);
    frames->numbering.n_joined++;
    FOR_FRONT_ENDS (one, span) {
        one->n_absent = 0;
        one->held_ns = frames->numbering.now_ns;
        one->is_astray = false;
    }
    return true;
}

/* A front end's messages join their frames in the order in which it sent them. */
static bool is_behind_its_own(const struct open_frames *frames, const struct held *message)
{
    const struct held *first = backlog_first(&frames->backlog);
    const struct front_end_span span = front_ends_of(&frames->front_ends, &message->events.header);
    if (first && !position_is_before(message->position, first->position)) {
        FOR_FRONT_ENDS (one, span) {
            if (one->n_held > 1) {
                return true;
            }
        }
    }
    return false;
}

/* ---- Or it is early ---- */

/* Whether the frames need something that lies further back in this lane. Pixels that have never
 * sent may be on any lane with several connections. The answer is mostly the front end that it was
 * last time or the next one, which saves a search among thousands for each small message. */
static bool is_needed(struct open_frames *frames, struct lane_id lane)
{
    const struct front_end_span all = frames->front_ends.all;
    const uint32_t latest = frames->needed[lane.index];
    struct front_end *start = all.begin + (frames->front_ends.is_first[latest] ? latest : 0);
    const struct front_end_span spans[] = {{start, all.end}, {all.begin, start}};
    for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
        FOR_FRONT_ENDS (one, spans[i]) {
            const bool is_here =
                one->lane == lane.index || (one->lane == NO_LANE && lane.is_shared);
            if (is_here && open_frames_await(frames, one, NULL)) {
                frames->needed[lane.index] = (uint32_t)(one - all.begin);
                return true;
            }
        }
    }
    return false;
}

/* For a message beyond the ring. Returns false if it has to wait in its lane. */
static bool hold(struct open_frames *frames, struct held *message, struct lane_id lane,
                 struct ticket *ticket)
{
    struct front_end *own = front_ends_of(&frames->front_ends, &message->events.header).begin;
    const bool is_within_lead = !front_end_is_past_ring(own, frames->config.n_slots);
    if (!is_within_lead && !frames->config.drop && !is_needed(frames, lane)) {
        return false;
    }
    ticket->copy = backlog_add(&frames->backlog, message);
    if (ticket->copy) {
        ticket->copy->heard_ns = frames->numbering.now_ns;
        return true;
    }
    if (frames->config.drop || (own->n_absent > 0 && !is_within_lead)) {
        write_off(frames, &message->events.header, ticket, EVENTS_DROPPED,
                  "it is too far ahead of the other front ends for ingest.backlog_mib");
        frames->has_doubts = true;
        return true;
    }
    return false;
}

static bool place(struct open_frames *frames, struct held *message, struct lane_id lane,
                  struct ticket *ticket)
{
    if (frames->config.drop) {
        open_frames_make_room(frames, message);
    }
    if (out_of_step(frames, message)) {
        write_off(frames, &message->events.header, ticket, out_of_step_counter(frames, message),
                  OUT_OF_STEP);
        frames->has_doubts = true;
        return true;
    }
    if (!open_frames_reach(frames, message->position)) {
        return hold(frames, message, lane, ticket);
    }
    struct held fresh = *message; /* A lane that had to wait was not silent. */
    fresh.heard_ns = frames->numbering.now_ns;
    return !is_behind_its_own(frames, message) && join(frames, &fresh, ticket);
}

static void issue(struct builder *builder, const struct pixhist_header *header)
{
    builder->frames.counters.value[EVENTS_RECEIVED] += header->event_count;
    builder->n_tickets++;
}

bool builder_offer(struct builder *builder, const struct pixhist_events *events,
                   struct lane_id lane, uint64_t received_ns, struct ticket *ticket)
{
    struct open_frames *frames = &builder->frames;
    const struct pixhist_header *header = &events->header;
    const uint64_t bit = UINT64_C(1) << lane.index;
    struct held *message = &frames->in_lane[lane.index];
    *ticket = (struct ticket){.n_events = header->event_count, .n_own = header->event_count};
    if (!(frames->waiting_lanes & bit)) {
        *message = (struct held){*events, .received_ns = received_ns,
                                 .heard_ns = frames->numbering.now_ns};
        if (pixel_overlap(frames->config.shard, header->first_pixel, header->pixel_count).count ==
            0) {
            write_off(frames, header, ticket, EVENTS_FOREIGN,
                      "none of its pixels is this daemon's");
        } else if (!locate(frames, message, lane)) {
            const bool is_over = message->position.acquisition != frames->numbering.current;
            write_off(frames, header, ticket, EVENTS_LATE,
                      is_over ? "its run has ended" : "its frame is already out");
            open_frames_count_held(frames, message, 0);
        } else {
            frames->waiting_lanes |= bit;
            open_frames_count_held(frames, message, 1);
            open_frames_settle(frames);
        }
    }
    if (frames->waiting_lanes & bit) {
        if (!place(frames, message, lane, ticket)) {
            return false;
        }
        frames->waiting_lanes &= ~bit;
        frames->blocked_ns[lane.index] += frames->numbering.now_ns - message->heard_ns;
        open_frames_count_held(frames, message, ticket->copy ? 0 : -1);
        open_frames_settle(frames);
    }
    issue(builder, header);
    return true;
}

void builder_refuse(struct builder *builder, const struct pixhist_events *events,
                    struct lane_id lane, struct ticket *ticket)
{
    struct open_frames *frames = &builder->frames;
    if (frames->waiting_lanes >> lane.index & 1) {
        frames->waiting_lanes ^= UINT64_C(1) << lane.index;
        open_frames_count_held(frames, &frames->in_lane[lane.index], -1);
    }
    *ticket = (struct ticket){.n_events = events->header.event_count};
    write_off(frames, &events->header, ticket, EVENTS_DROPPED,
              "the daemon is stopping and has no room");
    issue(builder, &events->header);
}

/* ---- Tickets ---- */

bool builder_can_move(const struct builder *builder)
{
    const struct held *first = backlog_first(&builder->frames.backlog);
    return first && first->is_stored && open_frames_reach(&builder->frames, first->position) &&
           open_frames_can_open(&builder->frames, first);
}

const struct pixhist_events *builder_move(struct builder *builder, struct ticket *ticket)
{
    struct open_frames *frames = &builder->frames;
    if (!builder_can_move(builder)) {
        return NULL;
    }
    struct held *first = backlog_first(&frames->backlog);
    *ticket = (struct ticket){
        .source = first, .n_events = first->events.header.event_count, .n_own = first->n_own};
    if (!join(frames, first, ticket)) {
        return NULL;
    }
    backlog_take_first(&frames->backlog);
    open_frames_count_held(frames, first, -1);
    open_frames_settle(frames);
    builder->n_tickets++;
    frames->progress++;
    return &first->events;
}

void builder_store(struct ticket *ticket, const struct pixhist_events *events,
                   struct pixel_range shard)
{
    if (ticket->frame) {
        batch_store(&ticket->place, events);
    } else if (!ticket->source) {
        ticket->n_own = pixhist_events_within(events, shard.first, shard.count);
    }
    if (ticket->copy && ticket->n_events) {
        const struct pixhist_events *copy = &ticket->copy->events;
        memcpy((void *)copy->table, events->table, pixhist_table_bytes(&events->header));
        memcpy((void *)copy->words, events->words, pixhist_words_bytes(&events->header));
    }
}

void builder_commit(struct builder *builder, const struct ticket *ticket)
{
    struct open_frames *frames = &builder->frames;
    if (ticket->frame) {
        ring_commit(ticket->frame, &ticket->place);
    } else if (ticket->copy) {
        ticket->copy->n_own = ticket->n_own;
        ticket->copy->is_aborted = ticket->is_aborted;
        ticket->copy->is_stored = true;
    } else if (ticket->n_events) { /* Foreign comes first in the ledger, whatever else is wrong. */
        frames->counters.value[EVENTS_FOREIGN] += ticket->n_events - ticket->n_own;
        frames->counters.value[ticket->loss] += ticket->n_own;
    }
    if (ticket->source) {
        backlog_free(&frames->backlog, ticket->source);
        frames->progress++;
    }
    builder->n_tickets--;
}

/* ---- Senders that leave ---- */

static struct acquisition *acquisition_of(const struct numbering *numbering,
                                          const struct front_end *one)
{
    const uint64_t serial = one->track.at.acquisition;
    return numbering_knows(numbering, serial) ? numbering_get(numbering, serial) : NULL;
}

bool builder_lane_left(struct builder *builder, struct lane_id lane, bool is_empty)
{
    struct open_frames *frames = &builder->frames;
    bool has_finished = false;
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        struct acquisition *own = acquisition_of(&frames->numbering, one);
        if (own) {
            has_finished |= one->lane == lane.index && !one->is_gone && own->has_last;
            one->is_gone |= one->lane == lane.index && is_empty;
            own->attended_at = one->is_gone ? own->attended_at : frames->n_heard + 1;
        }
    }
    FOR_FRONT_ENDS (one, frames->front_ends.all) {
        struct acquisition *own = acquisition_of(&frames->numbering, one);
        if (own && own->attended_at <= frames->n_heard && !own->has_last && !own->is_unfinished) {
            own->is_unfinished = true;
            open_frames_count(
                frames, RUNS_UNFINISHED, 1,
                "its senders have left without LAST; what they had yet to send may be lost",
                &(struct pixhist_header){.run = own->run, .frame = own->newest});
        }
    }
    frames->n_heard++;
    return has_finished;
}

bool builder_is_idle(const struct builder *builder)
{
    return builder->n_tickets == 0 && !open_frames_are_pending(&builder->frames) &&
           ring_is_empty(builder->frames.ring);
}
