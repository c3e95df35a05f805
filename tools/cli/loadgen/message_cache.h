/* message_cache.h - supplies the messages of some blocks to the one thread that sends them.
 * If the scene repeats (scene.cycle), the messages are generated beforehand and lent to ZeroMQ
 * without a copy, and only their headers are rewritten. A buffer that ZeroMQ still holds is copied
 * and not touched. If the scene does not repeat, each message is generated when it is taken. */
#pragma once
#include <zmq.h>

#include "tools/cli/loadgen/load.h"

struct message_cache;

/* The load must outlive the cache. Returns 0 or -ENOMEM. */
int message_cache_create(struct message_cache **out, const struct load *load,
                         const struct block *blocks, size_t n_blocks);

/* ZeroMQ must have released every message, so end its context first. Accepts NULL. */
void message_cache_destroy(struct message_cache *cache);

/* Initialises `message` with the header and its events. The header must come from load_header() for
 * blocks[block]. Returns 0 or -ENOMEM. */
int message_cache_take(struct message_cache *cache, size_t block,
                       const struct pixhist_header *header, zmq_msg_t *message);
