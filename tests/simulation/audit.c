#include "tests/simulation/audit.h"

#include <pixhist/results.h>
#include <string.h>

#include "support/numbers.h"

/* What one frame holds for each pixel of the share. */
struct holding {
    uint8_t parts[MOST_PIXELS]; /* A bit for each. */
    bool broken[MOST_PIXELS];   /* The clock cut: a message is not the one after the last. */
    uint32_t identity;
    bool calm;
};

void audit_start(struct audit *audit, const struct schedule *schedule)
{
    audit->schedule = schedule;
    audit->n_offered = audit->n_gaps = audit->n_falls = audit->acquisition = 0;
    audit->identity = 0;
    audit->culprit = NULL;
    audit->outcome = (struct counters){0};
    memset(audit->n_times_binned, 0, schedule->n_posts);
    memset(audit->is_out, 0, schedule->n_frames + 1);
    memset(audit->next_serial, 0, sizeof(audit->next_serial));
}

static const char *check_order(struct audit *audit, const struct frame *frame)
{
    if (frame->acquisition < audit->acquisition) {
        return "a frame came out after one of a later run";
    }
    if (frame->acquisition == audit->acquisition) {
        if (frame->run != audit->run || frame->number <= audit->number) {
            return "frames came out of order, or twice";
        }
        audit->n_gaps += frame->number - audit->number - 1;
    }
    audit->n_falls +=
        audit->acquisition && frame->sum == audit->sum && frame->number <= audit->number;
    audit->acquisition = frame->acquisition;
    audit->sum = frame->sum;
    audit->run = frame->run;
    audit->number = frame->number;
    return NULL;
}

static bool is_intact(const struct batch *batch, const struct segment *segment,
                      const struct schedule *schedule, uint32_t index)
{
    if (index >= schedule->n_posts ||
        segment->event_count != schedule->posts[index].header.event_count ||
        segment->first_pixel != schedule->posts[index].header.first_pixel) {
        return false;
    }
    return segment_word(batch->data, segment, segment->event_count - 1) == index;
}

static const char *check_message(struct audit *audit, const struct frame *frame,
                                 const struct segment *segment, struct holding *holding)
{
    const struct schedule *schedule = audit->schedule;
    const struct assembly_config *config = &schedule->config;
    const uint32_t index =
        segment->event_count ? segment_word(frame->batch.data, segment, 0) : MAX_POSTS;
    if (!is_intact(&frame->batch, segment, schedule, index)) {
        return "a message was overwritten, or not yet copied";
    }
    const struct post *post = &schedule->posts[index];
    if (post->header.run != frame->run ||
        (!config->period_ns && post->header.frame != (frame->number & config->counter_mask)) ||
        (holding->identity && post->identity != holding->identity)) {
        return "a message leaked into another frame or run";
    }
    if (audit->n_times_binned[index]++) {
        return "a message came out twice";
    }
    holding->identity = post->identity;
    holding->calm |= post->calm;

    const struct pixel_range own =
        pixel_overlap(config->shard, segment->first_pixel, segment->pixel_count);
    audit->outcome.value[EVENTS_FOREIGN] +=
        segment->event_count - own.count * segment->most_per_pixel;
    for (uint32_t pixel = own.first; pixel < own.first + own.count; pixel++) {
        const bool skipped = segment_skips(frame->batch.data, segment, pixel);
        audit->outcome.value[skipped ? EVENTS_DUPLICATE : EVENTS_BINNED] += segment->most_per_pixel;
        if (skipped) {
            continue;
        }
        if (!config->period_ns && holding->parts[pixel] >> post->header.part & 1) {
            return "a part was binned twice";
        }
        holding->parts[pixel] |= 1U << post->header.part;
        holding->broken[pixel] |=
            audit->next_serial[pixel] && post->serial != audit->next_serial[pixel];
        audit->next_serial[pixel] = post->serial + 1;
    }
    return NULL;
}

static const char *check_numbered_flags(const struct schedule *schedule, const struct frame *frame,
                                        const struct holding *holding)
{
    for (uint32_t pixel = 0; pixel < schedule->config.shard.count; pixel++) {
        const struct pixhist_header header = {frame->run, frame->number, .first_pixel = pixel};
        unsigned all_parts = 0;
        for (uint32_t part = schedule_n_parts(schedule, &header); part-- > 0;) {
            all_parts = all_parts << 1 | (schedule_per_pixel(schedule, frame->number, part) > 0);
        }
        if (!frame->flags[pixel] && holding->parts[pixel] != all_parts) {
            return "a pixel lacks a part and is not flagged";
        }
    }
    return NULL;
}

static const char *check_clock_flags(const struct schedule *schedule, const struct frame *frame,
                                     const struct holding *holding, const struct counters *counters)
{
    const bool *has = schedule->has;
    const bool in_one_series = !has[FAULT_RUNS] && !has[FAULT_STRAYS] && !has[FAULT_BREAKAWAY] &&
                               !has[FAULT_FALLBACK] && !has[FAULT_RESTARTS] &&
                               !counters->value[FRAMES_DROPPED];
    for (uint32_t pixel = 0; pixel < schedule->config.shard.count; pixel++) {
        if ((frame->flags[pixel] == PIXHIST_NO_CHUNK) != !holding->parts[pixel]) {
            return "the flag for no chunk is wrong";
        }
        if (in_one_series && holding->broken[pixel] && frame->flags[pixel] != PIXHIST_MISSING) {
            return "a pixel's chunks have a break and it is not flagged";
        }
    }
    return NULL;
}

const char *audit_frame(struct audit *audit, const struct frame *frame,
                        const struct counters *counters)
{
    const struct schedule *schedule = audit->schedule;
    const bool by_clock = schedule->config.period_ns != 0;
    struct holding holding = {0};
    const char *fault = check_order(audit, frame);
    for (uint32_t i = frame->batch.n_segments; i > 0 && !fault; i--) {
        fault = check_message(audit, frame, &batch_segments(&frame->batch)[i - 1], &holding);
    }
    if (!fault) {
        fault = by_clock ? check_clock_flags(schedule, frame, &holding, counters)
                         : check_numbered_flags(schedule, frame, &holding);
    }
    if (!fault && holding.identity && audit->is_out[holding.identity]) {
        fault = "a frame that was taken once came out twice";
    }
    if (!fault && holding.identity && holding.identity < audit->identity &&
        !schedule->hides_order) {
        fault = "frames came out in another order than they were taken";
    }
    audit->is_out[holding.identity] = true;
    audit->identity = MAX(audit->identity, holding.identity);
    const bool incomplete = memchr(frame->flags, PIXHIST_MISSING, schedule->config.shard.count);
    audit->outcome.value[FRAMES_PUBLISHED]++;
    audit->outcome.value[FRAMES_INCOMPLETE] += incomplete;
    if (!fault && holding.calm && !schedule->has[FAULT_SMALL_SLOTS]) {
        const uint64_t waited_ns = frame->finished_ns - frame->last_ns;
        if (incomplete || waited_ns > schedule->config.period_ns) {
            fault = "long after the last fault, a frame is incomplete or slow";
        }
    }
    return fault;
}

static const char *check_due(struct audit *audit)
{
    const struct schedule *schedule = audit->schedule;
    if (schedule->has[FAULT_SMALL_SLOTS] &&
        (!schedule->config.period_ns || schedule->config.drop)) {
        return NULL;
    }
    for (uint32_t i = 0; i < schedule->n_posts; i++) {
        const struct post *post = &schedule->posts[i];
        const struct pixhist_header *header = &post->header;
        const bool is_own =
            pixel_overlap(schedule->config.shard, header->first_pixel, header->pixel_count).count;
        if (post->due && is_own && header->event_count && !audit->n_times_binned[i]) {
            audit->culprit = header;
            return schedule->mild ? "good data was lost" : "it did not recover";
        }
        if (schedule->mild && post->extra && audit->n_times_binned[i]) {
            audit->culprit = header;
            return "a duplicate or a stray was binned";
        }
    }
    return NULL;
}

const char *audit_end(struct audit *audit, const struct counters *counters)
{
    const struct schedule *schedule = audit->schedule;
    const bool by_clock = schedule->config.period_ns != 0;
    struct counters all = *counters;
    counters_add(&all, &audit->outcome);
    if (all.value[EVENTS_RECEIVED] != audit->n_offered || counters_unplaced(&all) != 0) {
        return "the ledger does not balance";
    }
    if (all.value[FRAMES_DROPPED] && !schedule->config.drop && !schedule->has[FAULT_STOP]) {
        return "a frame was dropped although the lanes could wait";
    }
    if (!by_clock && !all.value[FRAMES_DROPPED] && !schedule->has[FAULT_STOP] &&
        all.value[FRAMES_SKIPPED] != audit->n_gaps) {
        return "frames_skipped is not the sum of the gaps";
    }
    if (!all.value[FRAMES_DROPPED] && audit->n_falls > all.value[RESTARTS]) {
        return "the numbers fell back and no restart was counted";
    }
    const char *fault = check_due(audit);
    if (!fault && schedule->mild && !schedule->has[FAULT_LOSS] && !schedule->has[FAULT_BREAKAWAY] &&
        !schedule->has[FAULT_LEAD] && !schedule->has[FAULT_STALL] && !schedule->has[FAULT_OUTAGE] &&
        (all.value[FRAMES_INCOMPLETE] ||
         (!by_clock && all.value[FRAMES_PUBLISHED] != schedule->n_frames))) {
        fault = "all was sent, yet a frame is incomplete or absent";
    }
    return fault;
}
