/* thread_pool.h - runs the tasks of a loop on several threads, the caller's among them. */
#pragma once
#include <stdint.h>

#include "support/thread.h"

struct pool;

/* `worker` is below n_workers, and no two tasks run with the same one at once. */
typedef void pool_task(void *context, uint32_t task, uint32_t worker);

int pool_create(struct pool **out, uint32_t n_workers, struct core_list cores, struct error *error);
void pool_destroy(struct pool *pool); /* Accepts NULL. */

/* Returns when tasks 0 to n_tasks - 1 are done. One caller at a time. */
void pool_run(struct pool *pool, uint32_t n_tasks, pool_task *task, void *context);
