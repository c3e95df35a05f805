/* message_cache.h - the messages of some blocks, for one thread to send.
 * With a cycle, they are drawn beforehand and lent to ZeroMQ without a copy; only the header is
 * written anew. A buffer that ZeroMQ still holds is never touched: it is copied instead.
 * With no cycle, each is drawn when it is taken. */
#pragma once
#include <zmq.h>

#include "tools/cli/loadgen/load.h"

struct stock;

/* Borrows the load. Returns 0 or -ENOMEM. */
int stock_create(struct stock **out, const struct load *load, const struct block *blocks,
                 size_t n_blocks);

/* Only after ZeroMQ has let go of every message: end its context first. Accepts NULL. */
void stock_destroy(struct stock *stock);

/* Initialises `message` for a header from load_header() for blocks[block]. Returns 0 or -ENOMEM. */
int stock_take(struct stock *stock, size_t block, const struct pixhist_header *header,
               zmq_msg_t *message);
