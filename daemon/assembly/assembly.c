#include "daemon/assembly/assembly.h"

#include <errno.h>
#include <inttypes.h>
#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/assembly/builder.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/thread.h"

enum {
    LANE_WAIT_MS = 5,
};

struct assembly {
    pthread_mutex_t mutex;
    pthread_cond_t has_room, has_work;
    struct builder builder;
    struct open_frames *frames; /* The builder's. */
    uint64_t progress;          /* Theirs, when the lanes were last woken. */
    uint64_t wakes_ns;    /* When the submitting thread will wake by itself; 0 while it is awake. */
    uint64_t released_ns; /* When a frame last went out. */
    bool poked, unblocked, closed;
    struct log_limit limits[N_COUNTERS];
};

static void report(void *context, enum counter counter, const char *cause,
                   const struct pixhist_header *header)
{
    struct log_limit *limit = &((struct assembly *)context)->limits[counter];
    const char *name = COUNTERS[counter].name;
    if (header->pixel_count == 0) {
        log_limited(limit, name, "run %" PRIu64 ", frame %" PRIu64 ": %s", header->run,
                    header->frame, cause);
        return;
    }
    log_limited(limit, name,
                "the message for pixels %" PRIu32 "-%" PRIu64 ", run %" PRIu64 ", frame %" PRIu64
                ", part %u: %s",
                header->first_pixel, (uint64_t)header->first_pixel + header->pixel_count - 1,
                header->run, header->frame, header->part, cause);
}

struct assembly *assembly_create(const struct assembly_config *config)
{
    struct assembly *assembly = calloc(1, sizeof(*assembly));
    if (!assembly) {
        return NULL;
    }
    /* It is held for microseconds, so a short spin beats a trip through the scheduler. */
    assembly->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pthread_cond_init(&assembly->has_room, NULL);
    pthread_cond_init(&assembly->has_work, NULL);
    assembly->frames = &assembly->builder.frames;
    if (!builder_init(&assembly->builder, config, report, assembly)) {
        assembly_destroy(assembly);
        return NULL;
    }
    return assembly;
}

void assembly_destroy(struct assembly *assembly)
{
    if (assembly) {
        builder_clear(&assembly->builder);
        free(assembly);
    }
}

static bool has_work(const struct assembly *assembly)
{
    return assembly->poked || assembly->closed || ring_can_take(assembly->frames->ring) ||
           open_frames_to_preload(assembly->frames);
}

/* Wakes whoever the last change concerns. */
static void wake_others(struct assembly *assembly)
{
    if (assembly->progress != assembly->frames->progress) {
        assembly->progress = assembly->frames->progress;
        pthread_cond_broadcast(&assembly->has_room);
    }
    if (assembly->wakes_ns && (has_work(assembly) || builder_can_move(&assembly->builder) ||
                               open_frames_deadline_ns(assembly->frames) < assembly->wakes_ns)) {
        assembly->wakes_ns = 0;
        pthread_cond_signal(&assembly->has_work);
    }
}

/* Time moves first, so that what has passed is judged by how things stood. */
static void lock(struct assembly *assembly)
{
    pthread_mutex_lock(&assembly->mutex);
    open_frames_advance(assembly->frames, clock_now_ns());
}

static void unlock(struct assembly *assembly)
{
    wake_others(assembly);
    pthread_mutex_unlock(&assembly->mutex);
}

static void wait_until(struct assembly *assembly, pthread_cond_t *condition, uint64_t deadline_ns)
{
    thread_wait_until(condition, &assembly->mutex, deadline_ns);
    open_frames_advance(assembly->frames, clock_now_ns());
}

/* Copies the backlog's next message into its frame, if its turn has come. The lanes and the
 * submitting thread share this work. */
static bool move_from_backlog(struct assembly *assembly)
{
    struct ticket ticket;
    const struct pixhist_events *events = builder_move(&assembly->builder, &ticket);
    if (events) {
        unlock(assembly);
        assembly_store(assembly, &ticket, events);
        lock(assembly);
        builder_commit(&assembly->builder, &ticket);
    }
    return events != NULL;
}

static void commit(struct assembly *assembly, const struct ticket *ticket)
{
    if (ticket->loan) {
        ticket->loan->next = ticket->frame->loans;
        ticket->frame->loans = ticket->loan;
    }
    builder_commit(&assembly->builder, ticket);
    assembly->frames->counters.value[MESSAGES_RECEIVED]++;
    assembly->frames->counters.value[BYTES_RECEIVED] += ticket->bytes;
}

/* All or none, since the messages behind a refused one would look like a jump. */
static int refuse(struct assembly *assembly, struct lane_id lane, const struct message *messages,
                  size_t n_messages)
{
    for (size_t i = 0; i < n_messages; i++) {
        struct ticket ticket;
        builder_refuse(&assembly->builder, &messages[i].events, lane, &ticket);
        ticket.bytes = messages[i].bytes;
        assembly_store(assembly, &ticket, &messages[i].events);
        commit(assembly, &ticket);
    }
    return -ESHUTDOWN;
}

int assembly_reserve(struct assembly *assembly, struct lane_id lane, const struct message *messages,
                     size_t n_messages, uint64_t received_ns, struct ticket *tickets)
{
    int n_reserved = 0;
    lock(assembly);
    const uint64_t until_ns = assembly->frames->real_ns + LANE_WAIT_MS * NS_PER_MS;
    while (n_reserved == 0 && assembly->frames->real_ns < until_ns) {
        for (size_t i = 0; i < n_messages && builder_offer(&assembly->builder, &messages[i].events,
                                                           lane, received_ns, &tickets[i]);
             i++) {
            tickets[n_reserved++].bytes = messages[i].bytes;
        }
        if (n_reserved > 0 || move_from_backlog(assembly)) {
            continue;
        }
        if (assembly->unblocked) {
            n_reserved = refuse(assembly, lane, messages, n_messages);
        } else {
            wake_others(assembly);
            wait_until(assembly, &assembly->has_room, until_ns);
        }
    }
    unlock(assembly);
    return n_reserved;
}

void assembly_store(const struct assembly *assembly, struct ticket *ticket,
                    const struct pixhist_events *events)
{
    builder_store(ticket, events, assembly->frames->config.shard);
}

bool assembly_can_lend(const struct ticket *ticket)
{
    return ticket->frame != NULL;
}

void assembly_lend(struct ticket *ticket, const struct pixhist_events *events, struct loan *loan)
{
    batch_lend(&ticket->place, events);
    ticket->loan = loan;
}

void assembly_commit(struct assembly *assembly, const struct ticket *tickets, size_t n_tickets)
{
    lock(assembly);
    for (size_t i = 0; i < n_tickets; i++) {
        commit(assembly, &tickets[i]);
    }
    unlock(assembly);
}

void assembly_abort(struct assembly *assembly, struct ticket *ticket,
                    const struct pixhist_header *header)
{
    ticket->is_aborted = true;
    if (ticket->frame) {
        batch_cancel(&ticket->place, header);
    }
    assembly_commit(assembly, ticket, 1);
}

bool assembly_lane_left(struct assembly *assembly, struct lane_id lane, bool is_empty)
{
    lock(assembly);
    const bool has_finished = builder_lane_left(&assembly->builder, lane, is_empty);
    unlock(assembly);
    return has_finished;
}

/* Without the lock: the frame is this thread's alone by now. */
static struct assembled_frame hand_over(struct assembly *assembly, struct frame *frame)
{
    const struct pixel_range shard = assembly->frames->config.shard;
    coverage_write_flags(frame, shard.count);
    for (struct segment lost; batch_take_cancelled(&frame->batch, &lost);) {
        const struct pixel_range pixels = pixel_overlap(shard, lost.first_pixel, lost.pixel_count);
        memset(frame->flags + pixels.first, PIXHIST_MISSING, pixels.count);
        assembly_count(assembly, &(struct counters){.value[EVENTS_DROPPED] = lost.event_count});
        report(assembly, EVENTS_DROPPED, "a message broke off after its header",
               &(struct pixhist_header){.run = frame->run, .frame = frame->number});
    }
    return (struct assembled_frame){frame->sum,     frame->run,      frame->number,
                                    frame->time_ns, frame->first_ns, frame->last_ns,
                                    frame->last,    &frame->batch,   frame->flags};
}

int assembly_take(struct assembly *assembly, uint64_t until_ns, struct assembled_frame *frame,
                  struct batch_piece *piece)
{
    struct ring *ring = assembly->frames->ring;
    lock(assembly);
    while (!ring_can_take(ring) && (move_from_backlog(assembly) || !has_work(assembly))) {
        if (!has_work(assembly) && !builder_can_move(&assembly->builder)) {
            wake_others(assembly);
            assembly->wakes_ns = MIN(open_frames_deadline_ns(assembly->frames), until_ns);
            wait_until(assembly, &assembly->has_work, assembly->wakes_ns);
            assembly->poked |= clock_now_ns() >= until_ns;
            assembly->wakes_ns = 0;
        }
    }
    const struct frame *open = open_frames_to_preload(assembly->frames);
    *piece = open ? ring_take_piece(ring, open) : (struct batch_piece){0};
    struct frame *finished = ring_take(ring);
    const int err = finished || open ? 0 : assembly->poked ? -EINTR : -ESHUTDOWN;
    assembly->poked = false;
    unlock(assembly);
    *frame = finished ? hand_over(assembly, finished) : (struct assembled_frame){0};
    return err;
}

void assembly_poke(struct assembly *assembly)
{
    lock(assembly);
    assembly->poked = true;
    unlock(assembly);
}

void assembly_release(struct assembly *assembly, const struct counters *outcome)
{
    lock(assembly);
    assembly->released_ns = assembly->frames->real_ns;
    struct loan *loan = ring_oldest_finished(assembly->frames->ring)->loans;
    open_frames_release(assembly->frames);
    counters_add(&assembly->frames->counters, outcome);
    unlock(assembly);
    while (loan) {
        struct loan *next = loan->next;
        loan->give_back(loan);
        loan = next;
    }
}

void assembly_count(struct assembly *assembly, const struct counters *more)
{
    lock(assembly);
    counters_add(&assembly->frames->counters, more);
    unlock(assembly);
}

void assembly_set_mask(struct assembly *assembly, const uint8_t *mask)
{
    lock(assembly);
    open_frames_set_mask(assembly->frames, mask);
    unlock(assembly);
}

void assembly_observe(struct assembly *assembly, struct assembly_state *state)
{
    lock(assembly);
    const struct open_frames *frames = assembly->frames;
    const struct frame *oldest = ring_oldest_finished(frames->ring);
    *state = (struct assembly_state){
        .counters = frames->counters,
        .busy = !builder_is_idle(&assembly->builder),
        .ring_used = MIN(ring_n_used_slots(frames->ring), frames->config.n_slots),
        .ring_size = frames->config.n_slots,
        .stalled_ns =
            oldest ? frames->real_ns - MAX(oldest->finished_ns, assembly->released_ns) : 0,
    };
    unlock(assembly);
}

void assembly_unblock(struct assembly *assembly)
{
    lock(assembly);
    assembly->unblocked = true;
    pthread_cond_broadcast(&assembly->has_room);
    unlock(assembly);
}

void assembly_close(struct assembly *assembly)
{
    lock(assembly);
    open_frames_flush(assembly->frames);
    assembly->closed = true;
    unlock(assembly);
}
