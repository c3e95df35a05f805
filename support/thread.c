#include "support/thread.h"

#include <sched.h>
#include <string.h>

#include "support/clock.h"

enum {
    STACK_BYTES = 4 << 20, /* Ample, and the same whatever `ulimit -s` says. */
};

int thread_start(struct thread *thread, const char *name, struct core_list cores,
                 void *(*run)(void *), void *argument, struct error *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (cores.n_cores) {
        cpu_set_t set;
        CPU_ZERO(&set);
        for (size_t i = 0; i < cores.n_cores; i++) {
            CPU_SET(cores.cores[i], &set);
        }
        pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
    }
    const int errnum = pthread_create(&thread->handle, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    if (errnum) {
        return error_set(error, errnum, "cannot start the %s thread: %s", name, strerror(errnum));
    }
    pthread_setname_np(thread->handle, name);
    thread->started = true;
    return 0;
}

void thread_join(struct thread *thread)
{
    if (thread->started) {
        pthread_join(thread->handle, NULL);
        thread->started = false;
    }
}

void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    if (deadline_ns == UINT64_MAX) {
        pthread_cond_wait(condition, mutex);
        return;
    }
    const struct timespec deadline = clock_timespec(deadline_ns);
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}
