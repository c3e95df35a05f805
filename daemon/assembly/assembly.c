#include "daemon/assembly/assembly.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/thread.h"

struct intake {
    pthread_mutex_t mutex;
    pthread_cond_t has_room, has_work;
    struct assembly *assembly;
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
    struct log_limit *limit = &((struct intake *)context)->limits[counter];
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

struct intake *intake_create(const struct assembly_config *config)
{
    struct intake *intake = calloc(1, sizeof(*intake));
    if (!intake) {
        return NULL;
    }
    /* It is held for microseconds, so a short spin beats a trip through the scheduler. */
    intake->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pthread_cond_init(&intake->has_room, NULL);
    pthread_cond_init(&intake->has_work, NULL);
    intake->n_slots = config->n_slots;

    struct assembly_config logged = *config;
    logged.report = report;
    logged.context = intake;
    intake->assembly = assembly_create(&logged);
    if (!intake->assembly) {
        free(intake);
        return NULL;
    }
    return intake;
}

void intake_destroy(struct intake *intake)
{
    if (intake) {
        assembly_destroy(intake->assembly);
        free(intake);
    }
}

static bool has_work(const struct intake *intake)
{
    return intake->poked || intake->closed || ring_can_take(assembly_ring(intake->assembly)) ||
           assembly_to_preload(intake->assembly);
}

/* Wakes whoever the last change to the assembly concerns. */
static void wake_others(struct intake *intake)
{
    if (intake->progress != assembly_progress(intake->assembly)) {
        intake->progress = assembly_progress(intake->assembly);
        pthread_cond_broadcast(&intake->has_room);
    }
    if (intake->wakes_ns &&
        (has_work(intake) || assembly_deadline_ns(intake->assembly) < intake->wakes_ns)) {
        intake->wakes_ns = 0;
        pthread_cond_signal(&intake->has_work);
    }
}

static void lock(struct intake *intake)
{
    pthread_mutex_lock(&intake->mutex);
}

static void unlock(struct intake *intake)
{
    wake_others(intake);
    pthread_mutex_unlock(&intake->mutex);
}

/* Offers messages until one must wait, and returns how many were settled. */
static size_t offer_all(struct intake *intake, const void *lane, const struct message *messages,
                        size_t n_messages, uint64_t received_ns, struct ticket *tickets,
                        bool *refused)
{
    struct counters *counters = assembly_counters(intake->assembly);
    assembly_advance(intake->assembly, clock_now_ns());
    for (size_t i = 0; i < n_messages; i++) {
        const struct pixhist_events *events = &messages[i].events;
        if (*refused || assembly_offer(intake->assembly, events, lane, received_ns, &tickets[i]) ==
                            VERDICT_WAIT) {
            if (!intake->unblocked) {
                return i;
            }
            *refused = true; /* The messages behind this one would look like a jump. */
            tickets[i].frame = NULL;
            assembly_refuse(intake->assembly, events, "the daemon is stopping and has no room");
        }
        counters->value[MESSAGES_RECEIVED]++;
        counters->value[BYTES_RECEIVED] += messages[i].bytes;
    }
    return n_messages;
}

static void copy_all(struct intake *intake, const struct message *messages, size_t n_messages,
                     const struct ticket *tickets)
{
    unlock(intake);
    for (size_t i = 0; i < n_messages; i++) {
        if (tickets[i].frame) {
            batch_store(&tickets[i].place, &messages[i].events);
        }
    }
    lock(intake);
    for (size_t i = 0; i < n_messages; i++) {
        if (tickets[i].frame) {
            assembly_commit(intake->assembly, &tickets[i]);
        }
    }
}

bool intake_deliver(struct intake *intake, const void *lane, const struct message *messages,
                    size_t n_messages, uint64_t received_ns)
{
    struct ticket tickets[INTAKE_MAX_MESSAGES];
    bool refused = false;
    lock(intake);
    while (n_messages > 0) {
        const size_t n_settled =
            offer_all(intake, lane, messages, n_messages, received_ns, tickets, &refused);
        if (n_settled > 0) {
            copy_all(intake, messages, n_settled, tickets);
            messages += n_settled;
            n_messages -= n_settled;
        } else {
            wake_others(intake);
            pthread_cond_wait(&intake->has_room, &intake->mutex);
        }
    }
    unlock(intake);
    return !refused;
}

int intake_take(struct intake *intake, struct frame **frame, struct batch_piece *piece)
{
    struct ring *ring = assembly_ring(intake->assembly);
    lock(intake);
    for (;;) {
        assembly_advance(intake->assembly, clock_now_ns());
        if (has_work(intake)) {
            break;
        }
        wake_others(intake);
        intake->wakes_ns = assembly_deadline_ns(intake->assembly);
        thread_wait_until(&intake->has_work, &intake->mutex, intake->wakes_ns);
        intake->wakes_ns = 0;
    }
    const struct frame *open = assembly_to_preload(intake->assembly);
    *piece = open ? ring_take_piece(ring, open) : (struct batch_piece){0};
    *frame = ring_take(ring);
    const int err = *frame || open ? 0 : intake->poked ? -EINTR : -ESHUTDOWN;
    intake->poked = false;
    unlock(intake);
    return err;
}

void intake_poke(struct intake *intake)
{
    lock(intake);
    intake->poked = true;
    unlock(intake);
}

void intake_release(struct intake *intake, const struct counters *outcome)
{
    lock(intake);
    intake->released_ns = clock_now_ns();
    /* First, so that time spent paused is not charged to the timeouts. */
    assembly_advance(intake->assembly, intake->released_ns);
    assembly_release(intake->assembly);
    counters_add(assembly_counters(intake->assembly), outcome);
    unlock(intake);
}

void intake_count(struct intake *intake, const struct counters *more)
{
    lock(intake);
    counters_add(assembly_counters(intake->assembly), more);
    unlock(intake);
}

void intake_set_mask(struct intake *intake, const uint8_t *mask)
{
    lock(intake);
    assembly_advance(intake->assembly, clock_now_ns());
    assembly_set_mask(intake->assembly, mask);
    unlock(intake);
}

void intake_observe(struct intake *intake, struct intake_state *state)
{
    lock(intake);
    const struct ring *ring = assembly_ring(intake->assembly);
    const struct frame *oldest = ring_oldest_finished(ring);
    *state = (struct intake_state){
        .counters = *assembly_counters(intake->assembly),
        .busy = !ring_is_empty(ring),
        .ring_used = MIN(ring_n_used_slots(ring), intake->n_slots),
        .ring_size = intake->n_slots,
        .stalled_ns = oldest ? clock_now_ns() - MAX(oldest->finished_ns, intake->released_ns) : 0,
    };
    unlock(intake);
}

void intake_unblock(struct intake *intake)
{
    lock(intake);
    intake->unblocked = true;
    pthread_cond_broadcast(&intake->has_room);
    unlock(intake);
}

void intake_close(struct intake *intake)
{
    lock(intake);
    assembly_flush(intake->assembly);
    intake->closed = true;
    unlock(intake);
}
