/* The rules for a message that arrives. Those for a frame that leaves are in lineup.c. */
#include "daemon/assembly/builder.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/assembly/breakaway.h"
#include "daemon/assembly/streaks.h"
#include "support/numbers.h"

enum {
    MAX_ASIDES = 4,
};

/* A message of a new run or from far ahead. It lies in a frame of its own, outside the lineup,
 * until it is known whether to follow it. */
struct aside {
    struct frame *frame;
    bool contradicted; /* The stream has gone on without it. */
};

struct builder {
    struct open_frames frames;
    struct aside asides[MAX_ASIDES]; /* Oldest first. */
    uint32_t n_asides, max_asides;
    struct streaks *streaks;
    bool making_room; /* Frames were forced out, and compute should be given time to free a slot. */
};

/* A message on its way in. */
struct offer {
    const struct pixhist_events *events;
    const struct pixhist_header *header;
    const void *lane;
    uint64_t received_ns;
    struct ticket *ticket;
};

struct builder *builder_create(const struct assembly_config *config, builder_report *report,
                               void *context)
{
    struct builder *builder = calloc(1, sizeof(*builder));
    if (!builder) {
        return NULL;
    }
    builder->max_asides = CLAMP(config->n_slots / 4, 1, MAX_ASIDES);
    builder->streaks = streaks_create(config);
    if (!builder->streaks ||
        !open_frames_init(&builder->frames, config, config->n_slots + MAX_ASIDES + 1)) {
        builder_destroy(builder);
        return NULL;
    }
    builder->frames.report = report;
    builder->frames.context = context;
    return builder;
}

void builder_destroy(struct builder *builder)
{
    if (builder) {
        open_frames_clear(&builder->frames);
        streaks_destroy(builder->streaks);
        free(builder);
    }
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

/* ---- Messages that are not kept ---- */

static uint32_t own_events(const struct open_frames *frames, const struct pixhist_events *events)
{
    return pixhist_events_within(events, frames->config.shard.first, frames->config.shard.count);
}

/* Foreign comes first in the ledger, whatever else is wrong with the message. */
static void write_off(struct open_frames *frames, const struct pixhist_header *header,
                      uint32_t n_own_events, enum counter counter, const char *cause)
{
    frames->counters.value[EVENTS_FOREIGN] += header->event_count - n_own_events;
    open_frames_count(frames, counter, n_own_events, cause, header);
}

static enum offer_answer reject(struct open_frames *frames, const struct offer *offer,
                                enum counter counter, const char *cause)
{
    write_off(frames, offer->header, own_events(frames, offer->events), counter, cause);
    return OFFER_DONE;
}

void builder_refuse(struct builder *builder, const struct pixhist_events *events, const char *cause)
{
    struct open_frames *frames = &builder->frames;
    frames->counters.value[EVENTS_RECEIVED] += events->header.event_count;
    write_off(frames, &events->header, own_events(frames, events), EVENTS_DROPPED, cause);
}

static struct frame *remove_aside(struct builder *builder, uint32_t index)
{
    struct frame *frame = builder->asides[index].frame;
    memmove(&builder->asides[index], &builder->asides[index + 1],
            (--builder->n_asides - index) * sizeof(struct aside));
    builder->frames.progress++;
    return frame;
}

static void write_off_aside(struct open_frames *frames, const struct frame *frame,
                            const char *cause)
{
    write_off(frames, &frame->opener, frame->opener.event_count - frame->n_foreign, EVENTS_DROPPED,
              cause);
}

static void drop_aside(struct builder *builder, uint32_t index)
{
    struct frame *frame = remove_aside(builder, index);
    write_off_aside(&builder->frames, frame,
                    "it is a stray: no other message agrees with its run and frame");
    ring_abandon(builder->frames.ring, frame);
}

static void contradict_asides(struct builder *builder)
{
    for (uint32_t i = 0; i < builder->n_asides; i++) {
        builder->asides[i].contradicted = true;
    }
}

/* ---- Putting a message into a frame ---- */

/* Reserves room for its events. Returns false if they are lost for want of it. */
static bool reserve(const struct offer *offer, struct frame *frame, uint32_t n_skippable)
{
    if (offer->header->event_count == 0) {
        return true;
    }
    if (!batch_reserve(&frame->batch, offer->header, n_skippable, &offer->ticket->place)) {
        return false;
    }
    offer->ticket->frame = frame;
    frame->n_writers++;
    return true;
}

static enum offer_answer answer_to(const struct offer *offer)
{
    return offer->ticket->frame ? OFFER_COPY : OFFER_DONE;
}

static void stamp(const struct open_frames *frames, const struct offer *offer, struct frame *frame)
{
    const uint64_t time_ns = offer->header->time_ns;
    if (time_ns && (!frame->time_ns || time_ns < frame->time_ns)) {
        frame->time_ns = time_ns;
    }
    frame->last |= (offer->header->flags & PIXHIST_LAST) != 0;
    frame->last_ns = MAX(frame->last_ns, offer->received_ns);
    frame->active_ns = frames->active_ns;
}

static void note_acceptance(struct builder *builder, struct epoch *epoch, const struct frame *frame)
{
    epoch->active_ns = MAX(epoch->active_ns, frame->active_ns);
    epoch->has_last |= frame->last;
    streaks_end(builder->streaks);
}

static const char *no_room_cause(const struct frame *frame)
{
    return frame->batch.data ? "its frame's slot is full; raise frames.slot_mib"
                             : "its frame was discarded because compute is behind";
}

static enum offer_answer join(struct builder *builder, const struct offer *offer,
                              struct epoch *epoch, struct frame *frame, bool has_duplicates)
{
    struct open_frames *frames = &builder->frames;
    const bool kept = reserve(offer, frame, has_duplicates ? frames->config.shard.count : 0);
    if (!kept) {
        reject(frames, offer, EVENTS_DROPPED, no_room_cause(frame));
    } else if (!epoch->started || epoch->jump) {
        frame->n_foreign += offer->header->event_count - own_events(frames, offer->events);
    }
    coverage_mark(frames->coverage, frame, offer->header, !kept,
                  offer->ticket->frame ? &offer->ticket->place : NULL);
    stamp(frames, offer, frame);
    note_acceptance(builder, epoch, frame);
    breakaway_note_lane(frames, epoch, frame->number, offer->lane);
    contradict_asides(builder);
    return answer_to(offer);
}

/* ---- Opening a frame ---- */

/* With ingest.overload = "drop": lets the oldest frame out early. False if there is none. */
static bool force_out(struct builder *builder)
{
    struct open_frames *frames = &builder->frames;
    const bool keeping_up = ring_n_finished(frames->ring) <= frames->config.n_slots / 2;
    if (!frames->config.drop || !open_frames_force(frames)) {
        return false;
    }
    open_frames_settle(frames);
    builder->making_room |= keeping_up && ring_n_finished(frames->ring) > 0;
    return true;
}

enum room {
    ROOM_FOUND,
    ROOM_MADE, /* Something gave way, so the message must be looked at afresh. */
    ROOM_LACKING,
};

static enum room find_room(struct builder *builder, bool has_place)
{
    struct open_frames *frames = &builder->frames;
    const bool has_slot = ring_n_free_slots(frames->ring) > 0;
    const bool slot_is_coming = ring_n_leaving(frames->ring) > 0;
    if (has_place && !has_slot && !slot_is_coming && builder->n_asides) {
        drop_aside(builder, 0);
        return ROOM_MADE;
    }
    if (!has_place || (!has_slot && !slot_is_coming)) {
        return force_out(builder) ? ROOM_MADE : ROOM_LACKING;
    }
    const bool is_behind = ring_n_finished(frames->ring) > 0 && !builder->making_room;
    if (has_slot || (frames->config.drop && is_behind)) {
        return ROOM_FOUND;
    }
    frames->paused = true;
    return ROOM_LACKING;
}

static struct frame *claim(struct open_frames *frames, const struct offer *offer, uint64_t number)
{
    struct frame *frame = ring_claim(frames->ring);
    frame->run = offer->header->run;
    frame->number = number;
    frame->first_ns = offer->received_ns;
    frame->opener = *offer->header;
    frame->lane = offer->lane;
    return frame;
}

static void line_up(struct open_frames *frames, struct epoch *epoch, struct frame *frame)
{
    const uint64_t n_periods = frame->number - epoch->n_early + 1;
    frame->due_ns = epoch->origin_ns + n_periods * frames->config.period_ns;
    open_frames_insert(frames, epoch, frame);
    if (!frame->batch.data) {
        open_frames_count(frames, FRAMES_DROPPED, 1, "compute is behind", &frame->opener);
    }
}

/* The frame that the message joins. A NULL epoch is one about to begin. */
static uint64_t number_for(const struct open_frames *frames, const struct epoch *epoch,
                           const struct pixhist_header *header)
{
    if (!frames->config.period_ns) {
        return header->frame;
    }
    return epoch ? (frames->now_ns - epoch->origin_ns) / frames->config.period_ns + epoch->n_early
                 : 0;
}

/* ---- Messages set aside ---- */

static void follow_aside(struct builder *builder, uint32_t index)
{
    struct open_frames *frames = &builder->frames;
    const struct pixhist_header *header = &builder->asides[index].frame->opener;
    struct epoch *epoch = open_frames_epoch(frames, header->run);
    const bool overtaken = epoch ? frames->config.period_ns || header->frame <= epoch->newest
                                 : open_frames_has_ended(frames, header->run);
    if (overtaken) {
        drop_aside(builder, index);
        return;
    }
    struct frame *frame = remove_aside(builder, index);
    if (!epoch) {
        epoch = open_frames_begin_epoch(frames, header->run, frame->first_ns);
    }
    line_up(frames, epoch, frame);
    if (!frame->batch.data) {
        write_off_aside(frames, frame, no_room_cause(frame));
        frame->n_foreign = 0;
    }
    coverage_mark(frames->coverage, frame, header, false, NULL);
    note_acceptance(builder, epoch, frame);
}

static void decide_oldest_aside(struct builder *builder)
{
    if (builder->asides[0].contradicted) {
        drop_aside(builder, 0);
    } else {
        follow_aside(builder, 0);
    }
}

/* Follows a message set aside that this one agrees with. False if there is none. One that is in
 * step agrees only from the same frame on, or the stream would confirm a stray by drawing near. */
static bool confirm_aside(struct builder *builder, const struct pixhist_header *header,
                          bool in_step)
{
    const struct assembly_config *config = &builder->frames.config;
    for (uint32_t i = 0; i < builder->n_asides; i++) {
        const struct pixhist_header *other = &builder->asides[i].frame->opener;
        if (other->run == header->run && (!in_step || header->frame >= other->frame) &&
            (config->period_ns || distance(other->frame, header->frame) <= config->n_slots)) {
            follow_aside(builder, i);
            return true;
        }
    }
    return false;
}

/* ---- Routing. These return false if they changed things and the message must be routed anew. */

static bool lacks_room(enum room room, enum offer_answer *answer)
{
    *answer = OFFER_WAIT;
    return room == ROOM_LACKING;
}

static bool set_aside(struct builder *builder, const struct offer *offer, enum offer_answer *answer)
{
    struct open_frames *frames = &builder->frames;
    if (builder->n_asides == builder->max_asides) {
        drop_aside(builder, 0);
    }
    /* It may take the spare slot, unless to follow it would leave the head without a place. */
    const bool has_place = frames->n_epochs > 1
                               ? open_frames_has_place(frames, NULL, 0, builder->n_asides)
                               : frames->n_open <= frames->config.n_slots;
    const enum room room = find_room(builder, has_place);
    if (room != ROOM_FOUND) {
        return lacks_room(room, answer);
    }
    struct frame *frame = claim(frames, offer, number_for(frames, NULL, offer->header));
    reserve(offer, frame, 0);
    stamp(frames, offer, frame);
    frame->n_foreign = offer->header->event_count - own_events(frames, offer->events);
    builder->asides[builder->n_asides++] = (struct aside){frame, false};
    *answer = answer_to(offer);
    return true;
}

/* Into a frame that is not open yet, of `epoch` or, if that is NULL, of a new one. */
static bool open_frame(struct builder *builder, const struct offer *offer, struct epoch *epoch,
                       bool has_duplicates, enum offer_answer *answer)
{
    struct open_frames *frames = &builder->frames;
    const uint64_t number = number_for(frames, epoch, offer->header);
    const enum room room =
        find_room(builder, open_frames_has_place(frames, epoch, number, builder->n_asides));
    if (room == ROOM_LACKING && epoch) {
        epoch->breakaway.held_back |= breakaway_holds(frames, epoch, number);
        if (!open_frames_is_past_jump(frames, epoch, number)) {
            epoch->waiting_for = epoch->has_waiter ? MIN(epoch->waiting_for, number) : number;
            epoch->has_waiter = true;
        }
        contradict_asides(builder);
    }
    if (room != ROOM_FOUND) {
        return lacks_room(room, answer);
    }
    if (!epoch) {
        epoch = open_frames_begin_epoch(frames, offer->header->run, frames->now_ns);
    }
    struct frame *frame = claim(frames, offer, number);
    line_up(frames, epoch, frame);
    *answer = join(builder, offer, epoch, frame, has_duplicates);
    if (!breakaway_holds(frames, epoch, number)) {
        builder->making_room = false;
        breakaway_overtake(frames);
    }
    return true;
}

static bool accept(struct builder *builder, const struct offer *offer, struct epoch *epoch,
                   enum offer_answer *answer)
{
    struct open_frames *frames = &builder->frames;
    const struct pixhist_header *header = offer->header;
    const struct pixel_range shard = frames->config.shard;
    const uint64_t number = number_for(frames, epoch, header);
    struct frame *frame = open_frames_find(frames, epoch, number);

    const uint32_t n_duplicates =
        coverage_n_duplicates(frames->coverage, epoch->serial, frame, header);
    if (n_duplicates == pixel_overlap(shard, header->first_pixel, header->pixel_count).count) {
        *answer = reject(frames, offer, EVENTS_DUPLICATE, "that part has come before");
        return true;
    }
    if (frames->config.period_ns) {
        const bool is_full = frame && frame->batch.n_segments > 0 &&
                             !batch_fits(&frame->batch, header, n_duplicates ? shard.count : 0);
        if (is_full || (epoch->started && number <= epoch->out)) {
            if (frame) {
                frame->due_ns = frames->now_ns;
            }
            epoch->n_early++;
            return false;
        }
    }
    if (!frame) {
        return open_frame(builder, offer, epoch, n_duplicates > 0, answer);
    }
    *answer = join(builder, offer, epoch, frame, n_duplicates > 0);
    return true;
}

static bool route_late(struct builder *builder, const struct offer *offer, const char *cause,
                       enum offer_answer *answer)
{
    if (!streaks_show_restart(builder->streaks, offer->header, builder->frames.active_ns)) {
        *answer = reject(&builder->frames, offer, EVENTS_LATE, cause);
        return true;
    }
    const bool routed = open_frame(builder, offer, NULL, false, answer);
    if (routed && *answer != OFFER_WAIT) {
        open_frames_count(&builder->frames, RESTARTS, 1, "the front end has restarted",
                          offer->header);
    }
    return routed;
}

static bool route(struct builder *builder, const struct offer *offer, enum offer_answer *answer)
{
    struct open_frames *frames = &builder->frames;
    const struct pixhist_header *header = offer->header;
    const bool by_number = !frames->config.period_ns;
    struct epoch *epoch = open_frames_epoch(frames, header->run);

    if (!epoch && open_frames_has_ended(frames, header->run)) {
        return route_late(builder, offer, "its run has ended", answer);
    }
    if (epoch && by_number && epoch->started && header->frame <= epoch->out) {
        return route_late(builder, offer, "its frame is already out", answer);
    }
    const bool in_step = epoch && !open_frames_is_far_ahead(frames, epoch, header->frame);
    if (confirm_aside(builder, header, in_step)) {
        return false;
    }
    if (in_step) {
        return accept(builder, offer, epoch, answer);
    }
    /* With no run before it, or one that has said LAST, a new run is no surprise. */
    if (!epoch && (frames->n_epochs == 0 || frames->epochs[frames->n_epochs - 1].has_last)) {
        return open_frame(builder, offer, NULL, false, answer);
    }
    return set_aside(builder, offer, answer);
}

enum offer_answer builder_offer(struct builder *builder, const struct pixhist_events *events,
                                const void *lane, uint64_t received_ns, struct ticket *ticket)
{
    struct open_frames *frames = &builder->frames;
    const struct pixhist_header *header = &events->header;
    const struct offer offer = {events, header, lane, received_ns, ticket};
    enum offer_answer answer = OFFER_DONE;
    ticket->frame = NULL;

    if (pixel_overlap(frames->config.shard, header->first_pixel, header->pixel_count).count == 0) {
        reject(frames, &offer, EVENTS_FOREIGN, "none of its pixels is this daemon's");
    } else {
        /* Pixels that have broken away will send nothing for the frames that go out next. */
        if (!breakaway_is_ahead(frames, header)) {
            coverage_hear(frames->coverage, header);
        }
        bool routed;
        do {
            routed = route(builder, &offer, &answer);
            open_frames_settle(frames);
        } while (!routed);
    }
    if (answer == OFFER_WAIT) {
        coverage_promise(frames->coverage, header);
    } else {
        frames->counters.value[EVENTS_RECEIVED] += header->event_count;
    }
    return answer;
}

/* Whoever still lacks a slot will pause the timeouts anew. */
static void note_free_slot(struct open_frames *frames)
{
    frames->paused = false;
    frames->progress++;
}

void builder_commit(struct builder *builder, const struct ticket *ticket)
{
    if (ticket->frame->abandoned) {
        note_free_slot(&builder->frames);
    }
    ring_commit(builder->frames.ring, ticket->frame, &ticket->place);
}

/* ---- Time ---- */

static uint64_t aside_deadline_ns(const struct builder *builder)
{
    return builder->n_asides
               ? open_frames_expiry_ns(&builder->frames, builder->asides[0].frame->active_ns)
               : UINT64_MAX;
}

void builder_advance(struct builder *builder, uint64_t now_ns)
{
    struct open_frames *frames = &builder->frames;
    if (!frames->paused) {
        frames->active_ns += now_ns - frames->now_ns;
    }
    frames->now_ns = now_ns;
    while (aside_deadline_ns(builder) <= now_ns) {
        decide_oldest_aside(builder);
    }
    open_frames_settle(frames);
}

uint64_t builder_deadline_ns(const struct builder *builder)
{
    return MIN(aside_deadline_ns(builder), open_frames_deadline_ns(&builder->frames));
}

void builder_flush(struct builder *builder)
{
    while (builder->n_asides) {
        decide_oldest_aside(builder);
    }
    while (open_frames_force(&builder->frames)) {
    }
}

void builder_release(struct builder *builder)
{
    ring_release(builder->frames.ring);
    note_free_slot(&builder->frames);
    builder->making_room &= ring_n_finished(builder->frames.ring) > 0;
}

void builder_set_mask(struct builder *builder, const uint8_t *mask)
{
    coverage_set_mask(builder->frames.coverage, mask);
    open_frames_settle(&builder->frames);
}

uint64_t builder_progress(const struct builder *builder)
{
    return builder->frames.progress;
}

struct ring *builder_ring(const struct builder *builder)
{
    return builder->frames.ring;
}

const struct frame *builder_to_preload(const struct builder *builder)
{
    const struct open_frames *frames = &builder->frames;
    if (!frames->config.piece_bytes || frames->n_open == 0 || ring_n_finished(frames->ring) > 0) {
        return NULL;
    }
    const struct frame *frame = frames->open[0];
    return ring_next_piece(frames->ring, frame).bytes >= frames->config.piece_bytes ? frame : NULL;
}

struct counters *builder_counters(struct builder *builder)
{
    return &builder->frames.counters;
}
