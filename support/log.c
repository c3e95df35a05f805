#include "support/log.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/thread.h"

enum {
    LINE_BYTES = 1200,
    LIMIT_PERIOD_S = 5,
    QUEUE_LINES = 256,
};

struct entry {
    int priority;
    const char *counter;
    uint64_t n_lost_after; /* Lines that a full queue lost between this one and the next. */
    char line[LINE_BYTES];
};

static atomic_bool is_queued;
static struct entry entries[QUEUE_LINES];

static struct {
    pthread_mutex_t mutex; /* Never held while the sink runs. */
    pthread_cond_t changed;
    uint64_t n_added, n_written; /* Modulo QUEUE_LINES, indices into the entries. */
} queue = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_to_stderr(int priority, const char *counter, const char *line)
{
    (void)counter;
    const char *level = priority <= LOG_ERR       ? "error: "
                        : priority == LOG_WARNING ? "warning: "
                                                  : "";
    /* Not through stdio: exit() may wait for the lock of a stream that is blocked. */
    char text[LINE_BYTES + 100];
    snprintf(text, sizeof(text), "%.80s: %s%s\n", program_invocation_short_name, level, line);
    TEMP_FAILURE_RETRY(write(STDERR_FILENO, text, strlen(text)));
}

static log_sink *current_sink = write_to_stderr;

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

static void *write_queue(void *unused)
{
    pthread_mutex_lock(&queue.mutex);
    for (;;) {
        while (queue.n_written == queue.n_added) {
            pthread_cond_wait(&queue.changed, &queue.mutex);
        }
        /* Others change only the two newest entries of a full queue, so never this one. */
        struct entry *entry = &entries[queue.n_written % QUEUE_LINES];
        pthread_mutex_unlock(&queue.mutex);
        current_sink(entry->priority, entry->counter, entry->line);
        if (entry->n_lost_after) {
            snprintf(entry->line, sizeof(entry->line),
                     "%" PRIu64 " lines were lost here, as the log was blocked",
                     entry->n_lost_after);
            current_sink(LOG_WARNING, NULL, entry->line);
        }
        pthread_mutex_lock(&queue.mutex);
        queue.n_written++;
        pthread_cond_broadcast(&queue.changed);
    }
    return unused;
}

int log_start(struct error *error)
{
    static struct thread thread;
    const int result =
        thread_start(&thread, "log", (struct core_list){0}, write_queue, NULL, error);
    is_queued = result == 0;
    return result;
}

void log_flush(unsigned limit_ms)
{
    const uint64_t deadline_ns = clock_now_ns() + limit_ms * NS_PER_MS;
    pthread_mutex_lock(&queue.mutex);
    while (queue.n_written < queue.n_added && clock_now_ns() < deadline_ns) {
        thread_wait_until(&queue.changed, &queue.mutex, deadline_ns);
    }
    pthread_mutex_unlock(&queue.mutex);
}

static void enqueue(int priority, const char *counter, const char *line)
{
    pthread_mutex_lock(&queue.mutex);
    /* An error may be the last words, so the newest line gives up its place. */
    if (queue.n_added - queue.n_written == QUEUE_LINES && priority <= LOG_ERR) {
        const struct entry *newest = &entries[--queue.n_added % QUEUE_LINES];
        entries[(queue.n_added - 1) % QUEUE_LINES].n_lost_after += 1 + newest->n_lost_after;
    }
    if (queue.n_added - queue.n_written == QUEUE_LINES) {
        entries[(queue.n_added - 1) % QUEUE_LINES].n_lost_after++;
    } else {
        struct entry *entry = &entries[queue.n_added++ % QUEUE_LINES];
        *entry = (struct entry){.priority = priority, .counter = counter};
        snprintf(entry->line, sizeof(entry->line), "%s", line);
        pthread_cond_broadcast(&queue.changed);
    }
    pthread_mutex_unlock(&queue.mutex);
}

static void emit(int priority, const char *counter, char *line)
{
    for (char *c = line; *c; c++) {
        if (iscntrl((unsigned char)*c)) {
            *c = '?';
        }
    }
    (is_queued ? enqueue : current_sink)(priority, counter, line);
}

void log_line(int priority, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    emit(priority, NULL, line);
}

void log_limited_as(int priority, struct log_limit *limit, const char *counter, const char *format,
                    ...)
{
    const uint64_t now_ns = clock_now_ns();
    uint64_t next_ns = limit->next_ns;
    if (now_ns < next_ns || !atomic_compare_exchange_strong(&limit->next_ns, &next_ns,
                                                            now_ns + LIMIT_PERIOD_S * NS_PER_S)) {
        limit->n_held_back++;
        return;
    }
    char cause[LINE_BYTES - 200];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);

    char more[64] = "";
    const uint64_t n_held_back = atomic_exchange(&limit->n_held_back, 0);
    if (n_held_back) {
        snprintf(more, sizeof(more), " (and %" PRIu64 " more since the last report)", n_held_back);
    }
    char line[LINE_BYTES];
    snprintf(line, sizeof(line), "%s: %s%s", counter, cause, more);
    emit(priority, counter, line);
}
