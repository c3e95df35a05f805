/* shm_pool.h - what all shm:// lanes draw on: memory to share with senders, and the assembly's
 * spare lane numbers. It outlives the lanes, since frames that are still to be computed may have
 * messages in that memory. Any thread may call these functions. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/error.h"

struct shm_pool_config {
    size_t ring_bytes; /* For all senders together. */
    uint32_t n_lanes;  /* The numbers below this are the endpoints' own. */

    /* Let the back end read whole pages in place, and end that. */
    int (*share)(void *context, void *memory, size_t bytes, struct error *error);
    void (*unshare)(void *context, void *memory);
    void *context;
};

struct shm_pool;

struct shm_pool *shm_pool_create(const struct shm_pool_config *config); /* NULL without memory. */
void shm_pool_destroy(struct shm_pool *pool); /* Once no job runs any more. Accepts NULL. */
const struct shm_pool_config *shm_pool_config(const struct shm_pool *pool);

/* An endpoint's own number if that is free, or else a spare one, or else -1. */
int shm_pool_take_lane(struct shm_pool *pool, uint8_t own);
void shm_pool_return_lane(struct shm_pool *pool, uint8_t index);

/* Returns as much of `bytes` as is left. */
size_t shm_pool_take_bytes(struct shm_pool *pool, size_t bytes);
void shm_pool_return_bytes(struct shm_pool *pool, size_t bytes);

/* The first member of something that is left for shm_pool_destroy() to dispose of. */
struct shm_leftover {
    struct shm_leftover *next;
    void (*dispose)(struct shm_leftover *leftover);
};

void shm_pool_leave(struct shm_pool *pool, struct shm_leftover *leftover);
