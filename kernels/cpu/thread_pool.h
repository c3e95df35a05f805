/* thread_pool.h - runs the tasks of a loop on several threads, the caller's among them. */
#pragma once
#include <stdint.h>

#include "support/thread.h"

struct thread_pool;

/* `worker` is below n_workers, and no two tasks run with the same one at once. */
typedef void thread_pool_task(void *context, uint32_t task, uint32_t worker);

int thread_pool_create(struct thread_pool **out, uint32_t n_workers, struct core_list cores,
                       struct error *error);
void thread_pool_destroy(struct thread_pool *pool); /* Accepts NULL. */

/* Returns when tasks 0 to n_tasks - 1 are done. One caller at a time. */
void thread_pool_run(struct thread_pool *pool, uint32_t n_tasks, thread_pool_task *task,
                     void *context);
