#include "daemon/assembly/backlog.h"

#include <stdlib.h>

static size_t bytes_for(const struct held *held)
{
    return sizeof(*held) + pixhist_message_bytes(&held->events.header);
}

static bool comes_first(const struct held *a, const struct held *b)
{
    return position_is_before(a->position, b->position) ||
           (!position_is_before(b->position, a->position) && a->n_heard < b->n_heard);
}

/* Fills an empty place of the heap, moving others down from above it as far as need be. */
static void settle(struct held **heap, size_t place, struct held *held)
{
    for (; place > 0 && comes_first(held, heap[(place - 1) / 2]); place = (place - 1) / 2) {
        heap[place] = heap[(place - 1) / 2];
    }
    heap[place] = held;
}

struct held *backlog_add(struct backlog *backlog, const struct held *held)
{
    if (bytes_for(held) > backlog->capacity_bytes - backlog->used_bytes) {
        return NULL;
    }
    if (backlog->count == backlog->room) {
        const size_t room = 2 * backlog->room + 64;
        struct held **heap =
            (struct held **)reallocarray((void *)backlog->heap, room, sizeof(struct held *));
        if (!heap) {
            return NULL;
        }
        backlog->heap = heap;
        backlog->room = room;
    }
    struct held *copy = malloc(bytes_for(held));
    if (copy) {
        *copy = *held;
        copy->events.table = copy + 1;
        copy->events.words = (char *)(copy + 1) + pixhist_table_bytes(&held->events.header);
        backlog->used_bytes += bytes_for(held);
        settle(backlog->heap, backlog->count++, copy);
    }
    return copy;
}

struct held *backlog_first(const struct backlog *backlog)
{
    return backlog->count ? backlog->heap[0] : NULL;
}

void backlog_take_first(struct backlog *backlog)
{
    struct held **heap = backlog->heap;
    const size_t count = --backlog->count;
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && comes_first(heap[child + 1], heap[child]);
        heap[place] = heap[child];
    }
    if (count > 0) {
        settle(heap, place, heap[count]);
    }
}

void backlog_free(struct backlog *backlog, struct held *held)
{
    backlog->used_bytes -= bytes_for(held);
    free(held);
}

void backlog_sift(struct backlog *backlog, bool (*drops)(void *context, struct held *held),
                  void *context)
{
    const size_t count = backlog->count;
    backlog->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct held *held = backlog->heap[i];
        if (drops && drops(context, held)) {
            backlog_free(backlog, held);
        } else {
            settle(backlog->heap, backlog->count++, held);
        }
    }
}

void backlog_clear(struct backlog *backlog)
{
    while (backlog->count > 0) {
        free(backlog->heap[--backlog->count]);
    }
    free((void *)backlog->heap);
}
