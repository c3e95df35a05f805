/* handoff.h - passes numbered buffers from one thread to another, in order. Each side waits for the
 * other:  free -claim-> producer -commit-> ready -take-> consumer -release-> free */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

struct handoff {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    size_t n_buffers, n_committed, n_released;
    bool is_closed;
};

#define HANDOFF_INITIALIZER(count)                                                                 \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER,                   \
        .n_buffers = (count)                                                                       \
    }

size_t handoff_claim(struct handoff *handoff); /* Returns the buffer's number. */
void handoff_commit(struct handoff *handoff);
void handoff_close(struct handoff *handoff); /* The producer has no more. */

/* Returns false once it is closed and all have been taken. */
bool handoff_take(struct handoff *handoff, size_t *number);
void handoff_release(struct handoff *handoff);
