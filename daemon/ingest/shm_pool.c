#include "daemon/ingest/shm_pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "proto/limits.h"
#include "support/numbers.h"

struct shm_pool {
    struct shm_pool_config config;
    pthread_mutex_t mutex;
    bool is_taken[MAX_LANES];
    size_t left_bytes;
    struct shm_leftover *leftovers;
};

struct shm_pool *shm_pool_create(const struct shm_pool_config *config)
{
    struct shm_pool *pool = malloc(sizeof(*pool));
    if (pool) {
        *pool =
            (struct shm_pool){*config, PTHREAD_MUTEX_INITIALIZER, .left_bytes = config->ring_bytes};
    }
    return pool;
}

void shm_pool_destroy(struct shm_pool *pool)
{
    while (pool && pool->leftovers) {
        struct shm_leftover *first = pool->leftovers;
        pool->leftovers = first->next;
        first->dispose(first);
    }
    free(pool);
}

const struct shm_pool_config *shm_pool_config(const struct shm_pool *pool)
{
    return &pool->config;
}

int shm_pool_take_lane(struct shm_pool *pool, uint8_t own)
{
    pthread_mutex_lock(&pool->mutex);
    uint32_t index = pool->is_taken[own] ? pool->config.n_lanes : own;
    while (index < MAX_LANES && pool->is_taken[index]) {
        index++;
    }
    if (index < MAX_LANES) {
        pool->is_taken[index] = true;
    }
    pthread_mutex_unlock(&pool->mutex);
    return index < MAX_LANES ? (int)index : -1;
}

void shm_pool_return_lane(struct shm_pool *pool, uint8_t index)
{
    pthread_mutex_lock(&pool->mutex);
    pool->is_taken[index] = false;
    pthread_mutex_unlock(&pool->mutex);
}

size_t shm_pool_take_bytes(struct shm_pool *pool, size_t bytes)
{
    pthread_mutex_lock(&pool->mutex);
    bytes = MIN(bytes, pool->left_bytes);
    pool->left_bytes -= bytes;
    pthread_mutex_unlock(&pool->mutex);
    return bytes;
}

void shm_pool_return_bytes(struct shm_pool *pool, size_t bytes)
{
    pthread_mutex_lock(&pool->mutex);
    pool->left_bytes += bytes;
    pthread_mutex_unlock(&pool->mutex);
}

void shm_pool_leave(struct shm_pool *pool, struct shm_leftover *leftover)
{
    pthread_mutex_lock(&pool->mutex);
    leftover->next = pool->leftovers;
    pool->leftovers = leftover;
    pthread_mutex_unlock(&pool->mutex);
}
