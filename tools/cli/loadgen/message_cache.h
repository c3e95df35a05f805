/* message_cache.h - the messages of some blocks, for one thread to send.
 * With a cycle, they are drawn beforehand and lent to ZeroMQ without a copy; only the header is
 * written anew. A buffer that ZeroMQ still holds is never touched: it is copied instead.
 * With no cycle, each is drawn when it is taken. */
#pragma once
#include <zmq.h>

#include "tools/cli/loadgen/load.h"

struct message_cache;

/* Borrows the load. Returns 0 or -ENOMEM. */
int message_cache_create(struct message_cache **out, const struct load *load,
                         const struct block *blocks, size_t n_blocks);

/* Only after ZeroMQ has let go of every message: end its context first. Accepts NULL. */
void message_cache_destroy(struct message_cache *cache);

/* Initialises `message` for a header from load_header() for blocks[block]. Returns 0 or -ENOMEM. */
int message_cache_take(struct message_cache *cache, size_t block,
                       const struct pixhist_header *header, zmq_msg_t *message);
