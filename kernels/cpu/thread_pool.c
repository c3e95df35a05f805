#include "kernels/cpu/thread_pool.h"

#include <errno.h>
#include <stdlib.h>

struct thread_pool {
    pthread_mutex_t mutex; /* Guards all below. Tasks are long, so it is rarely contended. */
    pthread_cond_t has_tasks, is_done;
    thread_pool_task *task;
    void *context;
    uint32_t n_tasks, n_started, n_done;
    uint32_t n_joined; /* Gives each thread its worker number; the caller's is 0. */
    bool stopping;

    uint32_t n_threads;
    struct thread threads[];
};

static void run_tasks_locked(struct thread_pool *threads, uint32_t worker)
{
    while (threads->n_started < threads->n_tasks) {
        const uint32_t index = threads->n_started++;
        pthread_mutex_unlock(&threads->mutex);
        threads->task(threads->context, index, worker);
        pthread_mutex_lock(&threads->mutex);
        if (++threads->n_done == threads->n_tasks) {
            pthread_cond_signal(&threads->is_done);
        }
    }
}

static void *serve(void *argument)
{
    struct thread_pool *threads = argument;
    pthread_mutex_lock(&threads->mutex);
    const uint32_t worker = ++threads->n_joined;
    while (!threads->stopping) {
        run_tasks_locked(threads, worker);
        if (!threads->stopping) {
            pthread_cond_wait(&threads->has_tasks, &threads->mutex);
        }
    }
    pthread_mutex_unlock(&threads->mutex);
    return NULL;
}

int thread_pool_create(struct thread_pool **out, uint32_t n_workers, struct core_list cores,
                       struct error *error)
{
    struct thread_pool *threads = calloc(1, sizeof(*threads) + n_workers * sizeof(struct thread));
    if (!threads) {
        return error_set(error, ENOMEM, "no memory for the compute threads");
    }
    pthread_mutex_init(&threads->mutex, NULL);
    pthread_cond_init(&threads->has_tasks, NULL);
    pthread_cond_init(&threads->is_done, NULL);
    threads->n_threads = n_workers - 1;
    for (uint32_t i = 0; i < threads->n_threads; i++) {
        const int err = thread_start(&threads->threads[i], "compute", cores, serve, threads, error);
        if (err) {
            thread_pool_destroy(threads);
            return err;
        }
    }
    *out = threads;
    return 0;
}

void thread_pool_destroy(struct thread_pool *threads)
{
    if (!threads) {
        return;
    }
    pthread_mutex_lock(&threads->mutex);
    threads->stopping = true;
    pthread_cond_broadcast(&threads->has_tasks);
    pthread_mutex_unlock(&threads->mutex);
    for (uint32_t i = 0; i < threads->n_threads; i++) {
        thread_join(&threads->threads[i]);
    }
    free(threads);
}

void thread_pool_run(struct thread_pool *threads, uint32_t n_tasks, thread_pool_task *task,
                     void *context)
{
    pthread_mutex_lock(&threads->mutex);
    threads->task = task;
    threads->context = context;
    threads->n_tasks = n_tasks;
    threads->n_started = threads->n_done = 0;
    if (n_tasks > 1) {
        pthread_cond_broadcast(&threads->has_tasks);
    }
    run_tasks_locked(threads, 0);
    while (threads->n_done < n_tasks) {
        pthread_cond_wait(&threads->is_done, &threads->mutex);
    }
    pthread_mutex_unlock(&threads->mutex);
}
