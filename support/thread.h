/* thread.h - named threads that may be pinned to cores, and waits on the monotonic clock. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/error.h"

/* The cores that a thread may run on. An empty list leaves it to the scheduler. */
struct core_list {
    const uint32_t *cores;
    size_t n_cores;
};

/* Starts zeroed. */
struct thread {
    pthread_t handle;
    bool started;
};

int thread_start(struct thread *thread, const char *name, struct core_list cores,
                 void *(*run)(void *), void *argument, struct error *error);
void thread_join(struct thread *thread); /* Accepts one that never started. */

/* Waits for a signal, or until clock_now_ns() reaches the deadline; UINT64_MAX means never. */
void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns);
