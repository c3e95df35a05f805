#include "tools/cli/loadgen/message_cache.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum {
    ALIGNMENT = 16,
};

struct stock {
    const struct load *load;
    size_t n_messages; /* In a frame. */
    size_t *offset;    /* Of each within a frame; the last entry is the frame's size. */
    char *memory;
    atomic_bool *lent; /* [cycle][n_messages] */
};

static struct pixhist_header header_of(const struct load *load, const struct block *blocks,
                                       size_t index)
{
    return load_header(load, blocks[index / load->parts], index % load->parts);
}

static char *buffer_of(const struct stock *stock, uint64_t slot, size_t index)
{
    return stock->memory + slot * stock->offset[stock->n_messages] + stock->offset[index];
}

static int draw_cycle(struct stock *stock, const struct block *blocks)
{
    const struct load *load = stock->load;
    stock->offset = calloc(stock->n_messages + 1, sizeof(*stock->offset));
    stock->lent = calloc(load->scene.cycle * stock->n_messages, sizeof(*stock->lent));
    if (!stock->offset || !stock->lent) {
        return -ENOMEM;
    }
    for (size_t i = 0; i < stock->n_messages; i++) {
        const struct pixhist_header header = header_of(load, blocks, i);
        stock->offset[i + 1] =
            stock->offset[i] + roundup(pixhist_message_bytes(&header), ALIGNMENT);
    }
    stock->memory = reallocarray(NULL, load->scene.cycle, stock->offset[stock->n_messages]);
    if (!stock->memory) {
        return -ENOMEM;
    }
    for (uint64_t slot = 0; slot < load->scene.cycle; slot++) {
        for (size_t i = 0; i < stock->n_messages; i++) {
            struct pixhist_header header = header_of(load, blocks, i);
            header.frame = slot;
            load_fill(load, &header, buffer_of(stock, slot, i) + PIXHIST_HEADER_BYTES);
        }
    }
    return 0;
}

int stock_create(struct stock **out, const struct load *load, const struct block *blocks,
                 size_t n_blocks)
{
    struct stock *stock = calloc(1, sizeof(*stock));
    if (!stock) {
        return -ENOMEM;
    }
    stock->load = load;
    stock->n_messages = n_blocks * load->parts;
    if (load->scene.cycle && draw_cycle(stock, blocks)) {
        stock_destroy(stock);
        return -ENOMEM;
    }
    *out = stock;
    return 0;
}

void stock_destroy(struct stock *stock)
{
    if (stock) {
        free(stock->offset);
        free(stock->memory);
        free((void *)stock->lent);
        free(stock);
    }
}

/* ZeroMQ's I/O thread. Pairs with the acquire in stock_take(), which then rewrites the header. */
static void give_back(void *buffer, void *lent)
{
    (void)buffer;
    atomic_store_explicit((atomic_bool *)lent, false, memory_order_release);
}

/* `drawn` is a message with the same payload, or NULL. */
static int make_anew(const struct stock *stock, const struct pixhist_header *header,
                     const char *drawn, zmq_msg_t *message)
{
    const size_t bytes = pixhist_message_bytes(header);
    if (zmq_msg_init_size(message, bytes)) {
        return -ENOMEM;
    }
    void *payload = pixhist_header_encode(zmq_msg_data(message), header);
    if (drawn) {
        memcpy(payload, drawn + PIXHIST_HEADER_BYTES, bytes - PIXHIST_HEADER_BYTES);
    } else {
        load_fill(stock->load, header, payload);
    }
    return 0;
}

int stock_take(struct stock *stock, size_t block, const struct pixhist_header *header,
               zmq_msg_t *message)
{
    const struct load *load = stock->load;
    if (!load->scene.cycle) {
        return make_anew(stock, header, NULL, message);
    }
    const uint64_t slot = header->frame % load->scene.cycle;
    const size_t index = block * load->parts + header->part;
    char *buffer = buffer_of(stock, slot, index);
    atomic_bool *lent = &stock->lent[slot * stock->n_messages + index];
    if (atomic_load_explicit(lent, memory_order_acquire)) {
        return make_anew(stock, header, buffer, message);
    }
    atomic_store_explicit(lent, true, memory_order_relaxed);
    pixhist_header_encode(buffer, header);
    const size_t bytes = pixhist_message_bytes(header);
    return zmq_msg_init_data(message, buffer, bytes, give_back, (void *)lent) ? -ENOMEM : 0;
}
