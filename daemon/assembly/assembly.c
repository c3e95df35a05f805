#include "daemon/assembly/assembly.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/thread.h"

struct assembly {
    pthread_mutex_t mutex;
    pthread_cond_t has_room, has_work;
    struct builder *builder;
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

    struct assembly_config logged = *config;
    logged.report = report;
    logged.context = assembly;
    assembly->builder = builder_create(&logged);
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

/* Offers messages until one must wait, and returns how many were settled. */
static size_t offer_all(struct assembly *assembly, const void *lane, const struct message *messages,
                        size_t n_messages, uint64_t received_ns, struct ticket *tickets,
                        bool *refused)
{
    struct counters *counters = builder_counters(assembly->builder);
    builder_advance(assembly->builder, clock_now_ns());
    for (size_t i = 0; i < n_messages; i++) {
        const struct pixhist_events *events = &messages[i].events;
        if (*refused || builder_offer(assembly->builder, events, lane, received_ns, &tickets[i]) ==
                            OFFER_WAIT) {
            if (!assembly->unblocked) {
                return i;
            }
            *refused = true; /* The messages behind this one would look like a jump. */
            tickets[i].frame = NULL;
            builder_refuse(assembly->builder, events, "the daemon is stopping and has no room");
        }
        counters->value[MESSAGES_RECEIVED]++;
        counters->value[BYTES_RECEIVED] += messages[i].bytes;
    }
    return n_messages;
}

static void copy_all(struct assembly *assembly, const struct message *messages, size_t n_messages,
                     const struct ticket *tickets)
{
    unlock(assembly);
    for (size_t i = 0; i < n_messages; i++) {
        if (tickets[i].frame) {
            batch_store(&tickets[i].place, &messages[i].events);
        }
    }
    lock(assembly);
    for (size_t i = 0; i < n_messages; i++) {
        if (tickets[i].frame) {
            builder_commit(assembly->builder, &tickets[i]);
        }
    }
}

bool assembly_deliver(struct assembly *assembly, const void *lane, const struct message *messages,
                      size_t n_messages, uint64_t received_ns)
{
    struct ticket tickets[ASSEMBLY_MAX_MESSAGES];
    bool refused = false;
    lock(assembly);
    while (n_messages > 0) {
        const size_t n_settled =
            offer_all(assembly, lane, messages, n_messages, received_ns, tickets, &refused);
        if (n_settled > 0) {
            copy_all(assembly, messages, n_settled, tickets);
            messages += n_settled;
            n_messages -= n_settled;
        } else {
            wake_others(assembly);
            pthread_cond_wait(&assembly->has_room, &assembly->mutex);
        }
    }
    unlock(assembly);
    return !refused;
}

int assembly_take(struct assembly *assembly, struct frame **frame, struct batch_piece *piece)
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
    *frame = ring_take(ring);
    const int err = *frame || open ? 0 : assembly->poked ? -EINTR : -ESHUTDOWN;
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
