#include "tools/cli/loadgen/message_cache.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum {
    ALIGNMENT = 16,
};

struct message_cache {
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

static char *buffer_of(const struct message_cache *cache, uint64_t slot, size_t index)
{
    return cache->memory + slot * cache->offset[cache->n_messages] + cache->offset[index];
}

static int draw_cycle(struct message_cache *cache, const struct block *blocks)
{
    const struct load *load = cache->load;
    cache->offset = calloc(cache->n_messages + 1, sizeof(*cache->offset));
    cache->lent = calloc(load->scene.cycle * cache->n_messages, sizeof(*cache->lent));
    if (!cache->offset || !cache->lent) {
        return -ENOMEM;
    }
    for (size_t i = 0; i < cache->n_messages; i++) {
        const struct pixhist_header header = header_of(load, blocks, i);
        cache->offset[i + 1] =
            cache->offset[i] + roundup(pixhist_message_bytes(&header), ALIGNMENT);
    }
    cache->memory = reallocarray(NULL, load->scene.cycle, cache->offset[cache->n_messages]);
    if (!cache->memory) {
        return -ENOMEM;
    }
    for (uint64_t slot = 0; slot < load->scene.cycle; slot++) {
        for (size_t i = 0; i < cache->n_messages; i++) {
            struct pixhist_header header = header_of(load, blocks, i);
            header.frame = slot;
            load_fill(load, &header, buffer_of(cache, slot, i) + PIXHIST_HEADER_BYTES);
        }
    }
    return 0;
}

int message_cache_create(struct message_cache **out, const struct load *load,
                         const struct block *blocks, size_t n_blocks)
{
    struct message_cache *cache = calloc(1, sizeof(*cache));
    if (!cache) {
        return -ENOMEM;
    }
    cache->load = load;
    cache->n_messages = n_blocks * load->parts;
    if (load->scene.cycle && draw_cycle(cache, blocks)) {
        message_cache_destroy(cache);
        return -ENOMEM;
    }
    *out = cache;
    return 0;
}

void message_cache_destroy(struct message_cache *cache)
{
    if (cache) {
        free(cache->offset);
        free(cache->memory);
        free((void *)cache->lent);
        free(cache);
    }
}

/* Any thread. Pairs with the acquire in message_cache_take(), which then rewrites the
 * header. */
static void give_back(void *buffer, void *lent)
{
    (void)buffer;
    atomic_store_explicit((atomic_bool *)lent, false, memory_order_release);
}

static void discard(void *buffer, void *context)
{
    (void)context;
    free(buffer);
}

/* `drawn` is a message with the same payload, or NULL. */
static int make_anew(const struct message_cache *cache, const struct pixhist_header *header,
                     const char *drawn, struct lent_message *message)
{
    const size_t bytes = pixhist_message_bytes(header);
    *message = (struct lent_message){malloc(bytes), bytes, discard, NULL};
    if (!message->data) {
        return -ENOMEM;
    }
    void *payload = pixhist_header_encode(message->data, header);
    if (drawn) {
        memcpy(payload, drawn + PIXHIST_HEADER_BYTES, bytes - PIXHIST_HEADER_BYTES);
    } else {
        load_fill(cache->load, header, payload);
    }
    return 0;
}

int message_cache_take(struct message_cache *cache, size_t block,
                       const struct pixhist_header *header, struct lent_message *message)
{
    const struct load *load = cache->load;
    if (!load->scene.cycle) {
        return make_anew(cache, header, NULL, message);
    }
    const uint64_t slot = header->frame % load->scene.cycle;
    const size_t index = block * load->parts + header->part;
    char *buffer = buffer_of(cache, slot, index);
    atomic_bool *lent = &cache->lent[slot * cache->n_messages + index];
    if (atomic_load_explicit(lent, memory_order_acquire)) {
        return make_anew(cache, header, buffer, message);
    }
    atomic_store_explicit(lent, true, memory_order_relaxed);
    pixhist_header_encode(buffer, header);
    *message =
        (struct lent_message){buffer, pixhist_message_bytes(header), give_back, (void *)lent};
    return 0;
}

int message_cache_make_empty(const struct pixhist_header *header, struct lent_message *message)
{
    *message =
        (struct lent_message){malloc(PIXHIST_HEADER_BYTES), PIXHIST_HEADER_BYTES, discard, NULL};
    if (!message->data) {
        return -ENOMEM;
    }
    pixhist_header_encode(message->data, header);
    return 0;
}
