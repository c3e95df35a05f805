/* message_cache.h - supplies the messages of some blocks to the one thread that sends them.
 * If the scene repeats (scene.cycle), the messages are generated beforehand and lent to the socket
 * without a copy, and only their headers are rewritten. A buffer that is still out is copied
 * and not touched. If the scene does not repeat, each message is generated when it is taken. */
#pragma once
#include "tools/cli/loadgen/load.h"
#include "tools/cli/push_socket.h"

struct message_cache;

/* The load must outlive the cache. Returns 0 or -ENOMEM. */
int message_cache_create(struct message_cache **out, const struct load *load,
                         const struct block *blocks, size_t n_blocks);

/* Every message must have been released, so close the socket first. Accepts NULL. */
void message_cache_destroy(struct message_cache *cache);

/* Fills `message` with the header and its events. The header must come from load_header() for
 * blocks[block]. Returns 0 or -ENOMEM. */
int message_cache_take(struct message_cache *cache, size_t block,
                       const struct pixhist_header *header, struct lent_message *message);

/* The same for any header without a payload. */
int message_cache_make_empty(const struct pixhist_header *header, struct lent_message *message);
