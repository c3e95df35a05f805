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

struct assembly {
    struct lineup lineup;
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

struct assembly *assembly_create(const struct assembly_config *config)
{
    struct assembly *assembly = calloc(1, sizeof(*assembly));
    if (!assembly) {
        return NULL;
    }
    assembly->max_asides = CLAMP(config->n_slots / 4, 1, MAX_ASIDES);
    assembly->streaks = streaks_create(config);
    if (!assembly->streaks ||
        !lineup_init(&assembly->lineup, config, config->n_slots + MAX_ASIDES + 1)) {
        assembly_destroy(assembly);
        return NULL;
    }
    return assembly;
}

void assembly_destroy(struct assembly *assembly)
{
    if (assembly) {
        lineup_clear(&assembly->lineup);
        streaks_destroy(assembly->streaks);
        free(assembly);
    }
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

/* ---- Messages that are not kept ---- */

static uint32_t own_events(const struct lineup *lineup, const struct pixhist_events *events)
{
    return pixhist_events_within(events, lineup->config.share.first, lineup->config.share.count);
}

/* Foreign comes first in the ledger, whatever else is wrong with the message. */
static void write_off(struct lineup *lineup, const struct pixhist_header *header,
                      uint32_t n_own_events, enum counter counter, const char *cause)
{
    lineup->counters.value[EVENTS_FOREIGN] += header->event_count - n_own_events;
    lineup_count(lineup, counter, n_own_events, cause, header);
}

static enum verdict reject(struct lineup *lineup, const struct offer *offer, enum counter counter,
                           const char *cause)
{
    write_off(lineup, offer->header, own_events(lineup, offer->events), counter, cause);
    return VERDICT_DONE;
}

void assembly_refuse(struct assembly *assembly, const struct pixhist_events *events,
                     const char *cause)
{
    struct lineup *lineup = &assembly->lineup;
    lineup->counters.value[EVENTS_RECEIVED] += events->header.event_count;
    write_off(lineup, &events->header, own_events(lineup, events), EVENTS_DROPPED, cause);
}

static struct frame *remove_aside(struct assembly *assembly, uint32_t index)
{
    struct frame *frame = assembly->asides[index].frame;
    memmove(&assembly->asides[index], &assembly->asides[index + 1],
            (--assembly->n_asides - index) * sizeof(struct aside));
    assembly->lineup.progress++;
    return frame;
}

static void write_off_aside(struct lineup *lineup, const struct frame *frame, const char *cause)
{
    write_off(lineup, &frame->opener, frame->opener.event_count - frame->n_foreign, EVENTS_DROPPED,
              cause);
}

static void drop_aside(struct assembly *assembly, uint32_t index)
{
    struct frame *frame = remove_aside(assembly, index);
    write_off_aside(&assembly->lineup, frame,
                    "it is a stray: no other message agrees with its run and frame");
    ring_abandon(assembly->lineup.ring, frame);
}

static void contradict_asides(struct assembly *assembly)
{
    for (uint32_t i = 0; i < assembly->n_asides; i++) {
        assembly->asides[i].contradicted = true;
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

static enum verdict verdict_of(const struct offer *offer)
{
    return offer->ticket->frame ? VERDICT_COPY : VERDICT_DONE;
}

static void stamp(const struct lineup *lineup, const struct offer *offer, struct frame *frame)
{
    const uint64_t time_ns = offer->header->time_ns;
    if (time_ns && (!frame->time_ns || time_ns < frame->time_ns)) {
        frame->time_ns = time_ns;
    }
    frame->last |= (offer->header->flags & PIXHIST_LAST) != 0;
    frame->last_ns = MAX(frame->last_ns, offer->received_ns);
    frame->active_ns = lineup->active_ns;
}

static void note_acceptance(struct assembly *assembly, struct epoch *epoch,
                            const struct frame *frame)
{
    epoch->active_ns = MAX(epoch->active_ns, frame->active_ns);
    epoch->has_last |= frame->last;
    streaks_end(assembly->streaks);
}

static const char *no_room_cause(const struct frame *frame)
{
    return frame->batch.data ? "its frame's slot is full; raise frames.slot_mib"
                             : "its frame was discarded because compute is behind";
}

static enum verdict join(struct assembly *assembly, const struct offer *offer, struct epoch *epoch,
                         struct frame *frame, bool has_duplicates)
{
    struct lineup *lineup = &assembly->lineup;
    const bool kept = reserve(offer, frame, has_duplicates ? lineup->config.share.count : 0);
    if (!kept) {
        reject(lineup, offer, EVENTS_DROPPED, no_room_cause(frame));
    } else if (!epoch->started || epoch->jump) {
        frame->n_foreign += offer->header->event_count - own_events(lineup, offer->events);
    }
    coverage_mark(lineup->coverage, frame, offer->header, !kept,
                  offer->ticket->frame ? &offer->ticket->place : NULL);
    stamp(lineup, offer, frame);
    note_acceptance(assembly, epoch, frame);
    breakaway_note_lane(lineup, epoch, frame->number, offer->lane);
    contradict_asides(assembly);
    return verdict_of(offer);
}

/* ---- Opening a frame ---- */

/* With ingest.overload = "drop": lets the oldest frame out early. False if there is none. */
static bool force_out(struct assembly *assembly)
{
    struct lineup *lineup = &assembly->lineup;
    const bool keeping_up = ring_n_finished(lineup->ring) <= lineup->config.n_slots / 2;
    if (!lineup->config.drop || !lineup_force(lineup)) {
        return false;
    }
    lineup_settle(lineup);
    assembly->making_room |= keeping_up && ring_n_finished(lineup->ring) > 0;
    return true;
}

enum room {
    ROOM_FOUND,
    ROOM_MADE, /* Something gave way, so the message must be looked at afresh. */
    ROOM_LACKING,
};

static enum room find_room(struct assembly *assembly, bool has_place)
{
    struct lineup *lineup = &assembly->lineup;
    const bool has_slot = ring_n_free_slots(lineup->ring) > 0;
    const bool slot_is_coming = ring_n_leaving(lineup->ring) > 0;
    if (has_place && !has_slot && !slot_is_coming && assembly->n_asides) {
        drop_aside(assembly, 0);
        return ROOM_MADE;
    }
    if (!has_place || (!has_slot && !slot_is_coming)) {
        return force_out(assembly) ? ROOM_MADE : ROOM_LACKING;
    }
    const bool is_behind = ring_n_finished(lineup->ring) > 0 && !assembly->making_room;
    if (has_slot || (lineup->config.drop && is_behind)) {
        return ROOM_FOUND;
    }
    lineup->paused = true;
    return ROOM_LACKING;
}

static struct frame *claim(struct lineup *lineup, const struct offer *offer, uint64_t number)
{
    struct frame *frame = ring_claim(lineup->ring);
    frame->run = offer->header->run;
    frame->number = number;
    frame->first_ns = offer->received_ns;
    frame->opener = *offer->header;
    frame->lane = offer->lane;
    return frame;
}

static void line_up(struct lineup *lineup, struct epoch *epoch, struct frame *frame)
{
    const uint64_t n_periods = frame->number - epoch->n_early + 1;
    frame->due_ns = epoch->origin_ns + n_periods * lineup->config.period_ns;
    lineup_insert(lineup, epoch, frame);
    if (!frame->batch.data) {
        lineup_count(lineup, FRAMES_DROPPED, 1, "compute is behind", &frame->opener);
    }
}

/* The frame that the message joins. A NULL epoch is one about to begin. */
static uint64_t number_for(const struct lineup *lineup, const struct epoch *epoch,
                           const struct pixhist_header *header)
{
    if (!lineup->config.period_ns) {
        return header->frame;
    }
    return epoch ? (lineup->now_ns - epoch->origin_ns) / lineup->config.period_ns + epoch->n_early
                 : 0;
}

/* ---- Messages set aside ---- */

static void follow_aside(struct assembly *assembly, uint32_t index)
{
    struct lineup *lineup = &assembly->lineup;
    const struct pixhist_header *header = &assembly->asides[index].frame->opener;
    struct epoch *epoch = lineup_epoch(lineup, header->run);
    const bool overtaken = epoch ? lineup->config.period_ns || header->frame <= epoch->newest
                                 : lineup_has_ended(lineup, header->run);
    if (overtaken) {
        drop_aside(assembly, index);
        return;
    }
    struct frame *frame = remove_aside(assembly, index);
    if (!epoch) {
        epoch = lineup_begin_epoch(lineup, header->run, frame->first_ns);
    }
    line_up(lineup, epoch, frame);
    if (!frame->batch.data) {
        write_off_aside(lineup, frame, no_room_cause(frame));
        frame->n_foreign = 0;
    }
    coverage_mark(lineup->coverage, frame, header, false, NULL);
    note_acceptance(assembly, epoch, frame);
}

static void decide_oldest_aside(struct assembly *assembly)
{
    if (assembly->asides[0].contradicted) {
        drop_aside(assembly, 0);
    } else {
        follow_aside(assembly, 0);
    }
}

/* Follows a message set aside that this one agrees with. False if there is none. One that is in
 * step agrees only from the same frame on, or the stream would confirm a stray by drawing near. */
static bool confirm_aside(struct assembly *assembly, const struct pixhist_header *header,
                          bool in_step)
{
    const struct assembly_config *config = &assembly->lineup.config;
    for (uint32_t i = 0; i < assembly->n_asides; i++) {
        const struct pixhist_header *other = &assembly->asides[i].frame->opener;
        if (other->run == header->run && (!in_step || header->frame >= other->frame) &&
            (config->period_ns || distance(other->frame, header->frame) <= config->n_slots)) {
            follow_aside(assembly, i);
            return true;
        }
    }
    return false;
}

/* ---- Routing. These return false if they changed things and the message must be routed anew. */

static bool lacks_room(enum room room, enum verdict *verdict)
{
    *verdict = VERDICT_WAIT;
    return room == ROOM_LACKING;
}

static bool set_aside(struct assembly *assembly, const struct offer *offer, enum verdict *verdict)
{
    struct lineup *lineup = &assembly->lineup;
    if (assembly->n_asides == assembly->max_asides) {
        drop_aside(assembly, 0);
    }
    /* It may take the spare slot, unless to follow it would leave the head without a place. */
    const bool has_place = lineup->n_epochs > 1
                               ? lineup_has_place(lineup, NULL, 0, assembly->n_asides)
                               : lineup->n_open <= lineup->config.n_slots;
    const enum room room = find_room(assembly, has_place);
    if (room != ROOM_FOUND) {
        return lacks_room(room, verdict);
    }
    struct frame *frame = claim(lineup, offer, number_for(lineup, NULL, offer->header));
    reserve(offer, frame, 0);
    stamp(lineup, offer, frame);
    frame->n_foreign = offer->header->event_count - own_events(lineup, offer->events);
    assembly->asides[assembly->n_asides++] = (struct aside){frame, false};
    *verdict = verdict_of(offer);
    return true;
}

/* Into a frame that is not open yet, of `epoch` or, if that is NULL, of a new one. */
static bool open_frame(struct assembly *assembly, const struct offer *offer, struct epoch *epoch,
                       bool has_duplicates, enum verdict *verdict)
{
    struct lineup *lineup = &assembly->lineup;
    const uint64_t number = number_for(lineup, epoch, offer->header);
    const enum room room =
        find_room(assembly, lineup_has_place(lineup, epoch, number, assembly->n_asides));
    if (room == ROOM_LACKING && epoch) {
        epoch->breakaway.held_back |= breakaway_holds(lineup, epoch, number);
        if (!lineup_is_past_jump(lineup, epoch, number)) {
            epoch->waiting_for = epoch->has_waiter ? MIN(epoch->waiting_for, number) : number;
            epoch->has_waiter = true;
        }
        contradict_asides(assembly);
    }
    if (room != ROOM_FOUND) {
        return lacks_room(room, verdict);
    }
    if (!epoch) {
        epoch = lineup_begin_epoch(lineup, offer->header->run, lineup->now_ns);
    }
    struct frame *frame = claim(lineup, offer, number);
    line_up(lineup, epoch, frame);
    *verdict = join(assembly, offer, epoch, frame, has_duplicates);
    if (!breakaway_holds(lineup, epoch, number)) {
        assembly->making_room = false;
        breakaway_overtake(lineup);
    }
    return true;
}

static bool accept(struct assembly *assembly, const struct offer *offer, struct epoch *epoch,
                   enum verdict *verdict)
{
    struct lineup *lineup = &assembly->lineup;
    const struct pixhist_header *header = offer->header;
    const struct pixel_range share = lineup->config.share;
    const uint64_t number = number_for(lineup, epoch, header);
    struct frame *frame = lineup_find(lineup, epoch, number);

    const uint32_t n_duplicates =
        coverage_n_duplicates(lineup->coverage, epoch->serial, frame, header);
    if (n_duplicates == pixel_overlap(share, header->first_pixel, header->pixel_count).count) {
        *verdict = reject(lineup, offer, EVENTS_DUPLICATE, "that part has come before");
        return true;
    }
    if (lineup->config.period_ns) {
        const bool is_full = frame && frame->batch.n_chunks > 0 &&
                             !batch_fits(&frame->batch, header, n_duplicates ? share.count : 0);
        if (is_full || (epoch->started && number <= epoch->out)) {
            if (frame) {
                frame->due_ns = lineup->now_ns;
            }
            epoch->n_early++;
            return false;
        }
    }
    if (!frame) {
        return open_frame(assembly, offer, epoch, n_duplicates > 0, verdict);
    }
    *verdict = join(assembly, offer, epoch, frame, n_duplicates > 0);
    return true;
}

static bool route_late(struct assembly *assembly, const struct offer *offer, const char *cause,
                       enum verdict *verdict)
{
    if (!streaks_show_restart(assembly->streaks, offer->header, assembly->lineup.active_ns)) {
        *verdict = reject(&assembly->lineup, offer, EVENTS_LATE, cause);
        return true;
    }
    const bool routed = open_frame(assembly, offer, NULL, false, verdict);
    if (routed && *verdict != VERDICT_WAIT) {
        lineup_count(&assembly->lineup, RESTARTS, 1, "the front end has restarted", offer->header);
    }
    return routed;
}

static bool route(struct assembly *assembly, const struct offer *offer, enum verdict *verdict)
{
    struct lineup *lineup = &assembly->lineup;
    const struct pixhist_header *header = offer->header;
    const bool by_number = !lineup->config.period_ns;
    struct epoch *epoch = lineup_epoch(lineup, header->run);

    if (!epoch && lineup_has_ended(lineup, header->run)) {
        return route_late(assembly, offer, "its run has ended", verdict);
    }
    if (epoch && by_number && epoch->started && header->frame <= epoch->out) {
        return route_late(assembly, offer, "its frame is already out", verdict);
    }
    const bool in_step = epoch && !lineup_is_far_ahead(lineup, epoch, header->frame);
    if (confirm_aside(assembly, header, in_step)) {
        return false;
    }
    if (in_step) {
        return accept(assembly, offer, epoch, verdict);
    }
    /* With no run before it, or one that has said LAST, a new run is no surprise. */
    if (!epoch && (lineup->n_epochs == 0 || lineup->epochs[lineup->n_epochs - 1].has_last)) {
        return open_frame(assembly, offer, NULL, false, verdict);
    }
    return set_aside(assembly, offer, verdict);
}

enum verdict assembly_offer(struct assembly *assembly, const struct pixhist_events *events,
                            const void *lane, uint64_t received_ns, struct ticket *ticket)
{
    struct lineup *lineup = &assembly->lineup;
    const struct pixhist_header *header = &events->header;
    const struct offer offer = {events, header, lane, received_ns, ticket};
    enum verdict verdict = VERDICT_DONE;
    ticket->frame = NULL;

    if (pixel_overlap(lineup->config.share, header->first_pixel, header->pixel_count).count == 0) {
        reject(lineup, &offer, EVENTS_FOREIGN, "none of its pixels is this daemon's");
    } else {
        /* Pixels that have broken away will send nothing for the frames that go out next. */
        if (!breakaway_is_ahead(lineup, header)) {
            coverage_hear(lineup->coverage, header);
        }
        bool routed;
        do {
            routed = route(assembly, &offer, &verdict);
            lineup_settle(lineup);
        } while (!routed);
    }
    if (verdict == VERDICT_WAIT) {
        coverage_promise(lineup->coverage, header);
    } else {
        lineup->counters.value[EVENTS_RECEIVED] += header->event_count;
    }
    return verdict;
}

/* Whoever still lacks a slot will pause the timeouts anew. */
static void note_free_slot(struct lineup *lineup)
{
    lineup->paused = false;
    lineup->progress++;
}

void assembly_commit(struct assembly *assembly, const struct ticket *ticket)
{
    if (ticket->frame->abandoned) {
        note_free_slot(&assembly->lineup);
    }
    ring_commit(assembly->lineup.ring, ticket->frame, &ticket->place);
}

/* ---- Time ---- */

static uint64_t aside_deadline_ns(const struct assembly *assembly)
{
    return assembly->n_asides
               ? lineup_expiry_ns(&assembly->lineup, assembly->asides[0].frame->active_ns)
               : UINT64_MAX;
}

void assembly_advance(struct assembly *assembly, uint64_t now_ns)
{
    struct lineup *lineup = &assembly->lineup;
    if (!lineup->paused) {
        lineup->active_ns += now_ns - lineup->now_ns;
    }
    lineup->now_ns = now_ns;
    while (aside_deadline_ns(assembly) <= now_ns) {
        decide_oldest_aside(assembly);
    }
    lineup_settle(lineup);
}

uint64_t assembly_deadline_ns(const struct assembly *assembly)
{
    return MIN(aside_deadline_ns(assembly), lineup_deadline_ns(&assembly->lineup));
}

void assembly_flush(struct assembly *assembly)
{
    while (assembly->n_asides) {
        decide_oldest_aside(assembly);
    }
    while (lineup_force(&assembly->lineup)) {
    }
}

void assembly_release(struct assembly *assembly)
{
    ring_release(assembly->lineup.ring);
    note_free_slot(&assembly->lineup);
    assembly->making_room &= ring_n_finished(assembly->lineup.ring) > 0;
}

void assembly_set_mask(struct assembly *assembly, const uint8_t *mask)
{
    coverage_set_mask(assembly->lineup.coverage, mask);
    lineup_settle(&assembly->lineup);
}

uint64_t assembly_progress(const struct assembly *assembly)
{
    return assembly->lineup.progress;
}

struct ring *assembly_ring(const struct assembly *assembly)
{
    return assembly->lineup.ring;
}

const struct frame *assembly_to_preload(const struct assembly *assembly)
{
    const struct lineup *lineup = &assembly->lineup;
    if (!lineup->config.piece_bytes || lineup->n_open == 0 || ring_n_finished(lineup->ring) > 0) {
        return NULL;
    }
    const struct frame *frame = lineup->open[0];
    return ring_next_piece(lineup->ring, frame).bytes >= lineup->config.piece_bytes ? frame : NULL;
}

struct counters *assembly_counters(struct assembly *assembly)
{
    return &assembly->lineup.counters;
}
