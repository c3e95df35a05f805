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

struct assembly {
    pthread_mutex_t mutex;
    pthread_cond_t has_room, has_work;
    struct builder *builder;
    struct pixel_range shard;
    uint32_t n_slots;
    uint64_t progress;    /* The assembly's, when the lanes were last woken. */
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
    assembly->n_slots = config->n_slots;

    assembly->shard = config->shard;
    assembly->builder = builder_create(config, report, assembly);
    if (!assembly->builder) {
        free(assembly);
        return NULL;
    }
    return assembly;
}

void assembly_destroy(struct assembly *assembly)
{
    if (assembly) {
        builder_destroy(assembly->builder);
        free(assembly);
    }
}

static bool has_work(const struct assembly *assembly)
{
    return assembly->poked || assembly->closed || ring_can_take(builder_ring(assembly->builder)) ||
           builder_to_preload(assembly->builder);
}

/* Wakes whoever the last change to the assembly concerns. */
static void wake_others(struct assembly *assembly)
{
    if (assembly->progress != builder_progress(assembly->builder)) {
        assembly->progress = builder_progress(assembly->builder);
        pthread_cond_broadcast(&assembly->has_room);
    }
    if (assembly->wakes_ns &&
        (has_work(assembly) || builder_deadline_ns(assembly->builder) < assembly->wakes_ns)) {
        assembly->wakes_ns = 0;
        pthread_cond_signal(&assembly->has_work);
    }
}

static void lock(struct assembly *assembly)
{
    pthread_mutex_lock(&assembly->mutex);
}

static void unlock(struct assembly *assembly)
{
    wake_others(assembly);
    pthread_mutex_unlock(&assembly->mutex);
}

static void count_received(struct assembly *assembly, const struct message *messages,
                           size_t n_messages)
{
    struct counters *counters = builder_counters(assembly->builder);
    counters->value[MESSAGES_RECEIVED] += n_messages;
    for (size_t i = 0; i < n_messages; i++) {
        counters->value[BYTES_RECEIVED] += messages[i].bytes;
    }
}

size_t assembly_reserve(struct assembly *assembly, const void *lane, const struct message *messages,
                        size_t n_messages, uint64_t received_ns, struct ticket *tickets)
{
    size_t n_reserved = 0;
    lock(assembly);
    for (;;) {
        builder_advance(assembly->builder, clock_now_ns());
        while (n_reserved < n_messages &&
               builder_offer(assembly->builder, &messages[n_reserved].events, lane, received_ns,
                             &tickets[n_reserved]) != OFFER_WAIT) {
            n_reserved++;
        }
        if (n_reserved > 0 || assembly->unblocked) {
            break;
        }
        wake_others(assembly);
        pthread_cond_wait(&assembly->has_room, &assembly->mutex);
    }
    /* All or none, since the messages behind a refused one would look like a jump. */
    for (size_t i = 0; n_reserved == 0 && i < n_messages; i++) {
        builder_refuse(assembly->builder, &messages[i].events,
                       "the daemon is stopping and has no room");
    }
    count_received(assembly, messages, n_reserved ? n_reserved : n_messages);
    unlock(assembly);
    return n_reserved;
}

void assembly_store(const struct ticket *ticket, const struct pixhist_events *events)
{
    if (ticket->frame) {
        batch_store(&ticket->place, events);
    }
}

void assembly_commit(struct assembly *assembly, const struct ticket *tickets, size_t n_tickets)
{
    lock(assembly);
    for (size_t i = 0; i < n_tickets; i++) {
        if (tickets[i].frame) {
            builder_commit(assembly->builder, &tickets[i]);
        }
    }
    unlock(assembly);
}

/* The events are counted when their frame is taken, since it may yet be dropped as a whole. */
void assembly_abort(struct assembly *assembly, const struct ticket *ticket,
                    const struct pixhist_header *header)
{
    if (ticket->frame) {
        batch_cancel(&ticket->place, header);
    }
    assembly_commit(assembly, ticket, 1);
}

static struct assembled_frame hand_over(struct assembly *assembly, struct frame *frame)
{
    for (struct segment lost; batch_take_cancelled(&frame->batch, &lost);) {
        const struct pixel_range pixels =
            pixel_overlap(assembly->shard, lost.first_pixel, lost.pixel_count);
        memset(frame->flags + pixels.first, PIXHIST_MISSING, pixels.count);
        builder_counters(assembly->builder)->value[EVENTS_DROPPED] += lost.event_count;
        report(assembly, EVENTS_DROPPED, "a message broke off after its header",
               &(struct pixhist_header){.run = frame->run, .frame = frame->number});
    }
    return (struct assembled_frame){frame->run,     frame->number, frame->time_ns, frame->first_ns,
                                    frame->last_ns, frame->last,   &frame->batch,  frame->flags};
}

int assembly_take(struct assembly *assembly, struct assembled_frame *frame,
                  struct batch_piece *piece)
{
    struct ring *ring = builder_ring(assembly->builder);
    lock(assembly);
    for (;;) {
        builder_advance(assembly->builder, clock_now_ns());
        if (has_work(assembly)) {
            break;
        }
        wake_others(assembly);
        assembly->wakes_ns = builder_deadline_ns(assembly->builder);
        thread_wait_until(&assembly->has_work, &assembly->mutex, assembly->wakes_ns);
        assembly->wakes_ns = 0;
    }
    const struct frame *open = builder_to_preload(assembly->builder);
    *piece = open ? ring_take_piece(ring, open) : (struct batch_piece){0};
    struct frame *finished = ring_take(ring);
    *frame = finished ? hand_over(assembly, finished) : (struct assembled_frame){0};
    const int err = finished || open ? 0 : assembly->poked ? -EINTR : -ESHUTDOWN;
    assembly->poked = false;
    unlock(assembly);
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
    assembly->released_ns = clock_now_ns();
    /* First, so that time spent paused is not charged to the timeouts. */
    builder_advance(assembly->builder, assembly->released_ns);
    builder_release(assembly->builder);
    counters_add(builder_counters(assembly->builder), outcome);
    unlock(assembly);
}

void assembly_count(struct assembly *assembly, const struct counters *more)
{
    lock(assembly);
    counters_add(builder_counters(assembly->builder), more);
    unlock(assembly);
}

void assembly_set_mask(struct assembly *assembly, const uint8_t *mask)
{
    lock(assembly);
    builder_advance(assembly->builder, clock_now_ns());
    builder_set_mask(assembly->builder, mask);
    unlock(assembly);
}

void assembly_observe(struct assembly *assembly, struct assembly_state *state)
{
    lock(assembly);
    const struct ring *ring = builder_ring(assembly->builder);
    const struct frame *oldest = ring_oldest_finished(ring);
    *state = (struct assembly_state){
        .counters = *builder_counters(assembly->builder),
        .busy = !ring_is_empty(ring),
        .ring_used = MIN(ring_n_used_slots(ring), assembly->n_slots),
        .ring_size = assembly->n_slots,
        .stalled_ns = oldest ? clock_now_ns() - MAX(oldest->finished_ns, assembly->released_ns) : 0,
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
    builder_flush(assembly->builder);
    assembly->closed = true;
    unlock(assembly);
}
