#include "tools/cli/loadgen/send_log.h"

#include <pthread.h>
#include <stdlib.h>

#include "support/numbers.h"

struct send_log {
    pthread_mutex_t mutex;
    uint64_t n_ticks; /* One more than the highest tick that was noted. */
    uint64_t ticks_per_entry;
    struct send_entry entries[SEND_LOG_ENTRIES];

    /* When the newest ticks began. These are never merged, so that a lag stays exact. */
    uint64_t n_begun;
    uint64_t begun_ns[SEND_LOG_ENTRIES];
};

struct send_log *send_log_create(void)
{
    struct send_log *log = calloc(1, sizeof(*log));
    if (log) {
        pthread_mutex_init(&log->mutex, NULL);
        log->ticks_per_entry = 1;
    }
    return log;
}

void send_log_destroy(struct send_log *log)
{
    if (log) {
        pthread_mutex_destroy(&log->mutex);
        free(log);
    }
}

static void merge(struct send_entry *sum, const struct send_entry *more)
{
    if (more->messages) {
        sum->first_ns = sum->messages ? MIN(sum->first_ns, more->first_ns) : more->first_ns;
    }
    sum->last_ns = MAX(sum->last_ns, more->last_ns);
    sum->stalled_ns = MAX(sum->stalled_ns, more->stalled_ns);
    sum->messages += more->messages;
    sum->events += more->events;
    sum->left_out += more->left_out;
    sum->copied_events += more->copied_events;
    sum->stalled_events += more->stalled_events;
    sum->reordered += more->reordered;
    sum->reordered_events += more->reordered_events;
    sum->lag_ns = MAX(sum->lag_ns, more->lag_ns);
    sum->wait_ns = MAX(sum->wait_ns, more->wait_ns);
    sum->lag_ticks = MAX(sum->lag_ticks, more->lag_ticks);
    sum->overtaken_ticks = MAX(sum->overtaken_ticks, more->overtaken_ticks);
    sum->absent_ticks = MAX(sum->absent_ticks, more->absent_ticks);
    sum->begins_run |= more->begins_run;
    sum->repeats_numbers |= more->repeats_numbers;
    sum->follows_next_run |= more->follows_next_run;
}

static void merge_pairs(struct send_log *log)
{
    for (size_t i = 1; i < SEND_LOG_ENTRIES; i++) {
        merge(&log->entries[i / 2], &log->entries[i]);
        log->entries[i] = (struct send_entry){0};
    }
    log->ticks_per_entry *= 2;
}

static void add(struct send_log *log, uint64_t tick, const struct send_entry *entry)
{
    while (tick / log->ticks_per_entry >= SEND_LOG_ENTRIES) {
        merge_pairs(log);
    }
    merge(&log->entries[tick / log->ticks_per_entry], entry);
    log->n_ticks = MAX(log->n_ticks, tick + 1);
}

/* A tick begins with its own first message or that of a later tick: either starts the daemon's
 * timeout for it. One too old to remember counts as having begun at time 0. */
static uint64_t begin_tick(struct send_log *log, const struct sent_message *message)
{
    while (log->n_begun <= message->tick) {
        log->begun_ns[log->n_begun++ % SEND_LOG_ENTRIES] = message->begin_ns;
    }
    if (log->n_begun - message->tick > SEND_LOG_ENTRIES) {
        return 0;
    }
    return MIN(log->begun_ns[message->tick % SEND_LOG_ENTRIES], message->begin_ns);
}

void send_log_sent(struct send_log *log, const struct sent_message *message)
{
    if (!log) {
        return;
    }
    pthread_mutex_lock(&log->mutex);
    const bool is_first = message->tick >= log->n_begun;
    const uint64_t begun_ns = begin_tick(log, message);
    const uint64_t lag_ns = is_first || message->is_copy ? 0 : message->end_ns - begun_ns;
    const struct send_entry amounts = {
        .first_ns = begun_ns,
        .stalled_ns = message->is_stalled ? message->end_ns : 0,
        .messages = 1,
        .events = message->events,
        .copied_events = message->is_copy ? message->events : 0,
        .stalled_events = message->is_stalled && !message->is_copy ? message->events : 0,
        .reordered = message->is_reordered,
        .reordered_events = message->is_reordered ? message->events : 0,
    };
    const struct send_entry timing = {
        .last_ns = message->end_ns,
        .lag_ns = lag_ns,
        .wait_ns = MIN(lag_ns, message->end_ns - message->queue_full_ns),
        .lag_ticks = log->n_begun - 1 - message->tick,
        .overtaken_ticks = message->overtaken_ticks,
        .absent_ticks = message->absent_ticks,
        .begins_run = message->begins_run,
        .repeats_numbers = message->repeats_numbers,
        .follows_next_run = message->follows_next_run,
    };
    add(log, message->tick, &amounts);
    if (!message->is_stalled) { /* A stall must put no other module's events at risk. */
        add(log, message->tick, &timing);
    }
    pthread_mutex_unlock(&log->mutex);
}

void send_log_left_out(struct send_log *log, uint64_t tick, uint64_t n_messages)
{
    if (log) {
        pthread_mutex_lock(&log->mutex);
        add(log, tick, &(struct send_entry){.left_out = n_messages});
        pthread_mutex_unlock(&log->mutex);
    }
}

size_t send_log_entries(struct send_log *log, const struct send_entry **entries)
{
    if (!log) {
        *entries = NULL;
        return 0;
    }
    const size_t n_entries = howmany(log->n_ticks, log->ticks_per_entry);
    for (size_t i = 0; i < n_entries; i++) {
        log->entries[i].n_ticks =
            MIN(log->ticks_per_entry, log->n_ticks - i * log->ticks_per_entry);
    }
    *entries = log->entries;
    return n_entries;
}
