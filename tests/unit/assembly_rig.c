#include "tests/unit/assembly_rig.h"

#include <inttypes.h>
#include <pixhist/results.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "support/clock.h"

enum {
    MAX_SLOTS = 16 + ASSEMBLY_SPARE_SLOTS,
};

struct builder *rig_assembly;
static uint32_t n_pixels;
static uint64_t now_ns;

static void ignore(void *context, enum counter counter, const char *cause,
                   const struct pixhist_header *header)
{
    (void)context, (void)counter, (void)cause, (void)header;
}

void rig_start(struct assembly_config config)
{
    static alignas(BATCH_ALIGN) uint8_t memory[MAX_SLOTS * RIG_SLOT_BYTES];
    config.shard.count = n_pixels = config.shard.count ? config.shard.count : RIG_PIXELS;
    config.memory = memory;
    config.slot_bytes = RIG_SLOT_BYTES;
    config.timeout_ns = RIG_TIMEOUT_MS * NS_PER_MS;
    builder_destroy(rig_assembly);
    rig_assembly = builder_create(&config, ignore, NULL);
    assert_non_null(rig_assembly);
    rig_pass_ms(1);
}

int rig_stop(void **state)
{
    (void)state;
    builder_destroy(rig_assembly);
    rig_assembly = NULL;
    return 0;
}

enum offer_answer rig_offer(struct note note)
{
    static const uint16_t WORDS[RIG_PIXELS * RIG_PER_PIXEL];
    static const char LANES[2];
    const uint32_t count = note.pixels.count ? note.pixels.count : RIG_PIXELS;
    const struct pixhist_events events = {
        {note.run, note.frame, note.time_ns, note.pixels.first, count, count * RIG_PER_PIXEL,
         PIXHIST_BY_PIXEL, sizeof(WORDS[0]), note.flags, note.part},
        WORDS,
        WORDS,
    };
    struct ticket ticket;
    const enum offer_answer answer =
        builder_offer(rig_assembly, &events, &LANES[note.lane], now_ns, &ticket);
    if (answer == OFFER_COPY) {
        batch_store(&ticket.place, &events);
        builder_commit(rig_assembly, &ticket);
    }
    return answer;
}

void rig_pass_ms(uint64_t ms)
{
    builder_advance(rig_assembly, now_ns += ms * NS_PER_MS);
}

static void describe(FILE *out, const struct frame *frame)
{
    char flags[RIG_PIXELS + 1] = "";
    for (uint32_t pixel = 0; pixel < n_pixels && pixel < RIG_PIXELS; pixel++) {
        flags[pixel] = frame->flags[pixel] == PIXHIST_MISSING ? 'm'
                       : frame->flags[pixel]                  ? 'n'
                                                              : '.';
    }
    if (frame->run) {
        fprintf(out, "%" PRIu64 ":", frame->run);
    }
    fprintf(out, "%" PRIu64 "%s", frame->number, frame->last ? "L" : "");
    if (strpbrk(flags, "mn")) {
        fprintf(out, "[%s]", flags);
    }
}

const char *rig_collect(void)
{
    static char text[1024];
    text[0] = '\0';
    FILE *out = fmemopen(text, sizeof(text), "w");
    assert_non_null(out);
    for (const struct frame *frame; (frame = ring_take(builder_ring(rig_assembly)));) {
        fputs(ftell(out) ? " " : "", out);
        describe(out, frame);
        builder_release(rig_assembly);
    }
    fclose(out);
    return text;
}
