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

struct builder rig_builder;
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
    config.backlog_bytes = config.backlog_bytes ? config.backlog_bytes : 1 << 20;
    config.counter_mask = config.counter_mask ? config.counter_mask : UINT64_MAX;
    builder_clear(&rig_builder);
    assert_true(builder_init(&rig_builder, &config, ignore, NULL));
    rig_pass_ms(1);
}

int rig_stop(void **state)
{
    (void)state;
    builder_clear(&rig_builder);
    return 0;
}

static void move_from_backlog(void)
{
    struct ticket ticket;
    for (const struct pixhist_events *events; (events = builder_move(&rig_builder, &ticket));) {
        builder_store(&ticket, events, rig_builder.frames.config.shard);
        builder_commit(&rig_builder, &ticket);
    }
}

bool rig_offer(struct note note)
{
    static const uint16_t WORDS[RIG_PIXELS * RIG_PER_PIXEL];
    const uint32_t count = note.pixels.count ? note.pixels.count : RIG_PIXELS;
    const struct pixhist_events events = {
        {note.run, note.frame, note.time_ns, note.pixels.first, count, count * RIG_PER_PIXEL,
         PIXHIST_BY_PIXEL, sizeof(WORDS[0]), note.flags, note.part},
        WORDS,
        WORDS,
    };
    struct ticket ticket;
    const struct lane_id lane = {note.lane, false};
    if (!builder_offer(&rig_builder, &events, lane, now_ns, &ticket)) {
        move_from_backlog();
        if (!builder_offer(&rig_builder, &events, lane, now_ns, &ticket)) {
            return false;
        }
    }
    builder_store(&ticket, &events, rig_builder.frames.config.shard);
    builder_commit(&rig_builder, &ticket);
    move_from_backlog();
    return true;
}

void rig_pass_ms(uint64_t ms)
{
    for (; ms > 0; ms--) {
        open_frames_advance(&rig_builder.frames, now_ns += NS_PER_MS);
        move_from_backlog();
    }
}

void rig_pause_ms(uint64_t ms)
{
    open_frames_advance(&rig_builder.frames, now_ns += ms * NS_PER_MS);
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
    move_from_backlog();
    for (struct frame *frame; (frame = ring_take(rig_builder.frames.ring));) {
        coverage_write_flags(frame, n_pixels);
        fputs(ftell(out) ? " " : "", out);
        describe(out, frame);
        open_frames_release(&rig_builder.frames);
        move_from_backlog();
    }
    fclose(out);
    return text;
}
