#include "daemon/assembly/pixel_coverage.h"

#include <pixhist/results.h>
#include <string.h>

#include "support/numbers.h"

/* A mark is 0 until a message comes. Once the frame is closed it is the front end's pixel count. */
enum {
    MARK_NEXT_PART = 0x1ffff, /* The part expected next, up to 65,536. */
    MARK_FINAL = 1 << 17,     /* The newest part said that no other follows. */
    MARK_GAP = 1 << 18,       /* Something before it is missing. */
};

/* The clock cut: by how much the message's chunk counter is past that of the one before. */
static uint64_t chunk_step(const struct assembly_config *config, const struct front_end *one,
                           const struct held *message)
{
    return (message->events.header.frame - one->chunk.number) & config->counter_mask;
}

static bool is_duplicate(const struct assembly_config *config, const struct front_end *one,
                         uint32_t mark, const struct held *message)
{
    const uint32_t part = message->events.header.part;
    if (!config->period_ns) {
        return part < (mark & MARK_NEXT_PART);
    }
    return one->chunk.acquisition == message->position.acquisition &&
           chunk_step(config, one, message) == 0 && part == one->part;
}

static bool follows_on(const struct assembly_config *config, const struct front_end *one,
                       uint32_t mark, const struct held *message)
{
    const uint32_t part = message->events.header.part;
    if (!config->period_ns) {
        return part == (mark & MARK_NEXT_PART);
    }
    if (one->chunk.acquisition != message->position.acquisition) {
        return part == 0;
    }
    return part == one->next_part && chunk_step(config, one, message) == (part == 0);
}

uint32_t coverage_n_duplicates(const struct assembly_config *config, const struct front_ends *table,
                               const struct frame *frame, const struct held *message)
{
    const struct front_end_span span = front_ends_of(table, &message->events.header);
    uint32_t n_pixels = 0;
    FOR_FRONT_ENDS (one, span) {
        const uint32_t mark = frame ? frame->marks[one - table->all.begin] : 0;
        n_pixels += is_duplicate(config, one, mark, message) ? one->count : 0;
    }
    return n_pixels;
}

void coverage_mark(const struct assembly_config *config, const struct front_ends *table,
                   struct frame *frame, const struct held *message, bool is_lost,
                   const struct batch_place *place)
{
    const struct pixhist_header *header = &message->events.header;
    const struct front_end_span span = front_ends_of(table, header);
    const bool more = header->flags & PIXHIST_MORE;
    FOR_FRONT_ENDS (one, span) {
        const uint32_t first = (uint32_t)(one - table->all.begin);
        uint32_t *mark = &frame->marks[first];
        if (is_duplicate(config, one, *mark, message)) {
            if (place) {
                batch_skip(place, (struct pixel_range){first, one->count});
            }
            continue;
        }
        const bool has_gap =
            is_lost || (*mark & MARK_GAP) || !follows_on(config, one, *mark, message);
        one->n_open += *mark == 0;
        *mark = (header->part + 1U) | (more ? 0 : MARK_FINAL) | (has_gap ? MARK_GAP : 0);
        one->chunk = (struct position){message->position.acquisition, header->frame};
        one->part = header->part;
        one->next_part = more ? header->part + 1U : 0;
    }
}

bool coverage_is_final(uint32_t mark)
{
    return mark & MARK_FINAL;
}

void coverage_finish(const struct assembly_config *config, const struct front_ends *table,
                     struct frame *frame)
{
    FOR_FRONT_ENDS (one, table->all) {
        const size_t first = (size_t)(one - table->all.begin);
        const uint32_t mark = frame->marks[first];
        const bool lacks_data = (mark & MARK_GAP) || (!config->period_ns && !(mark & MARK_FINAL));
        frame->flags[first] = lacks_data ? PIXHIST_MISSING : mark ? 0 : PIXHIST_NO_CHUNK;
        frame->marks[first] = frame->batch.data ? one->count : 0;
        one->n_open -= mark != 0;
        one->n_absent = mark ? 0 : MIN(one->n_absent + 1, DEAD_AFTER_FRAMES);
    }
}

void coverage_write_flags(struct frame *frame, uint32_t n_pixels)
{
    for (uint32_t first = 0, count; first < n_pixels; first += count) {
        count = frame->marks[first];
        frame->marks[first] = 0;
        memset(frame->flags + first, frame->flags[first], count);
    }
}
