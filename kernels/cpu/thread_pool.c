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

static void run_tasks_locked(struct thread_pool *pool, uint32_t worker)
{
    while (pool->n_started < pool->n_tasks) {
        const uint32_t index = pool->n_started++;
        pthread_mutex_unlock(&pool->mutex);
        pool->task(pool->context, index, worker);
        pthread_mutex_lock(&pool->mutex);
        if (++pool->n_done == pool->n_tasks) {
            pthread_cond_signal(&pool->is_done);
        }
    }
}

static void *serve(void *argument)
{
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->mutex);
    const uint32_t worker = ++pool->n_joined;
    while (!pool->stopping) {
        run_tasks_locked(pool, worker);
        if (!pool->stopping) {
            pthread_cond_wait(&pool->has_tasks, &pool->mutex);
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

int thread_pool_create(struct thread_pool **out, uint32_t n_workers, struct core_list cores,
                       struct error *error)
{
    struct thread_pool *pool = calloc(1, sizeof(*pool) + n_workers * sizeof(struct thread));
    if (!pool) {
        return error_set(error, ENOMEM, "no memory for the compute threads");
    }
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->has_tasks, NULL);
    pthread_cond_init(&pool->is_done, NULL);
    pool->n_threads = n_workers - 1;
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        const int err = thread_start(&pool->threads[i], "compute", cores, serve, pool, error);
        if (err) {
            thread_pool_destroy(pool);
            return err;
        }
    }
    *out = pool;
    return 0;
}

void thread_pool_destroy(struct thread_pool *pool)
{
    if (!pool) {
        return;
    }
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_tasks);
    pthread_mutex_unlock(&pool->mutex);
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        thread_join(&pool->threads[i]);
    }
    free(pool);
}

void thread_pool_run(struct thread_pool *pool, uint32_t n_tasks, thread_pool_task *task,
                     void *context)
{
    pthread_mutex_lock(&pool->mutex);
    pool->task = task;
    pool->context = context;
    pool->n_tasks = n_tasks;
    pool->n_started = pool->n_done = 0;
    if (n_tasks > 1) {
        pthread_cond_broadcast(&pool->has_tasks);
    }
    run_tasks_locked(pool, 0);
    while (pool->n_done < n_tasks) {
        pthread_cond_wait(&pool->is_done, &pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
}
