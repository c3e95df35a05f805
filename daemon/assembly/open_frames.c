#include "daemon/assembly/open_frames.h"

#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

bool open_frames_init(struct open_frames *frames, const struct assembly_config *config,
                      uint32_t max_open)
{
    *frames = (struct open_frames){
        .config = *config,
        .ring = ring_create(config->memory, config->n_slots + ASSEMBLY_SPARE_SLOTS,
                            config->slot_bytes, max_open, config->shard.count),
        .coverage = coverage_create(config->shard, config->period_ns != 0),
        .epochs = calloc(max_open + 1, sizeof(struct epoch)),
        .open = calloc(max_open, sizeof(struct frame *)),
    };
    return frames->ring && frames->coverage && frames->epochs && frames->open;
}

void open_frames_clear(struct open_frames *frames)
{
    ring_destroy(frames->ring);
    coverage_destroy(frames->coverage);
    free(frames->epochs);
    free(frames->open);
}

void open_frames_count(struct open_frames *frames, enum counter counter, uint64_t amount,
                       const char *cause, const struct pixhist_header *header)
{
    frames->counters.value[counter] += amount;
    frames->report(frames->context, counter, cause, header);
}

struct epoch *open_frames_epoch(const struct open_frames *frames, uint64_t run)
{
    for (uint32_t i = frames->n_epochs; i > 0; i--) {
        if (frames->epochs[i - 1].run == run) {
            return &frames->epochs[i - 1];
        }
    }
    return NULL;
}

bool open_frames_has_ended(const struct open_frames *frames, uint64_t run)
{
    for (uint64_t i = 0; i < MIN(frames->n_ended, OPEN_FRAMES_ENDED_RUNS); i++) {
        if (frames->ended_runs[i] == run) {
            return true;
        }
    }
    return false;
}

struct epoch *open_frames_begin_epoch(struct open_frames *frames, uint64_t run, uint64_t origin_ns)
{
    struct epoch *epoch = &frames->epochs[frames->n_epochs++];
    *epoch = (struct epoch){.serial = ++frames->n_epochs_begun, .run = run, .origin_ns = origin_ns};
    return epoch;
}

/* How many open frames go out before such a one. */
static uint32_t rank_of(const struct open_frames *frames, uint64_t serial, uint64_t number)
{
    uint32_t rank = frames->n_open;
    while (rank > 0) {
        const struct frame *other = frames->open[rank - 1];
        if (other->epoch < serial || (other->epoch == serial && other->number < number)) {
            break;
        }
        rank--;
    }
    return rank;
}

struct frame *open_frames_find(const struct open_frames *frames, const struct epoch *epoch,
                               uint64_t number)
{
    const uint32_t rank = rank_of(frames, epoch->serial, number);
    struct frame *frame = rank < frames->n_open ? frames->open[rank] : NULL;
    return frame && frame->epoch == epoch->serial && frame->number == number ? frame : NULL;
}

static void begin_breakaway(const struct open_frames *frames, struct epoch *epoch,
                            const struct frame *frame)
{
    epoch->breakaway =
        (struct breakaway){frame->opener, frame->lane, .since_ns = frames->active_ns};
}

static void find_jump(struct open_frames *frames)
{
    struct epoch *head = &frames->epochs[0];
    const uint64_t known = head->jump;
    head->jump = 0;
    for (uint32_t i = !head->started; i < frames->n_open && !frames->config.period_ns; i++) {
        const struct frame *frame = frames->open[i];
        if (frame->epoch != head->serial) {
            return;
        }
        if (frame->number - (i ? frames->open[i - 1]->number : head->out) >
            frames->config.n_slots) {
            head->jump = frame->number;
            if (head->jump != known) {
                begin_breakaway(frames, head, frame);
            }
            return;
        }
    }
}

void open_frames_insert(struct open_frames *frames, struct epoch *epoch, struct frame *frame)
{
    const uint32_t rank = rank_of(frames, epoch->serial, frame->number);
    memmove(&frames->open[rank + 1], &frames->open[rank],
            (frames->n_open++ - rank) * sizeof(struct frame *));
    frames->open[rank] = frame;
    frame->epoch = epoch->serial;
    epoch->newest = MAX(epoch->newest, frame->number);
    if (epoch->breakaway.opener.pixel_count == 0) {
        begin_breakaway(frames, epoch, frame);
    }
    find_jump(frames);
}

static struct frame *next_out(const struct open_frames *frames)
{
    const bool any = frames->n_open > 0 && frames->open[0]->epoch == frames->epochs[0].serial;
    return any ? frames->open[0] : NULL;
}

static bool is_in_window(const struct open_frames *frames, uint64_t number)
{
    const struct epoch *head = &frames->epochs[0];
    const uint32_t size = frames->config.n_slots;
    if (frames->config.period_ns) {
        return true;
    }
    if (head->started) {
        return number - head->out <= size;
    }
    const struct frame *first = next_out(frames);
    return !first || number < first->number || number - first->number < size;
}

bool open_frames_is_far_ahead(const struct open_frames *frames, const struct epoch *epoch,
                              uint64_t number)
{
    return !frames->config.period_ns && number > epoch->newest &&
           number - epoch->newest > frames->config.n_slots;
}

bool open_frames_is_past_jump(const struct open_frames *frames, const struct epoch *epoch,
                              uint64_t number)
{
    return epoch->jump && number > epoch->jump - frames->config.n_slots;
}

bool open_frames_has_place(const struct open_frames *frames, const struct epoch *epoch,
                           uint64_t number, uint32_t n_asides)
{
    const uint32_t size = frames->config.n_slots;
    if (epoch == &frames->epochs[0]) {
        if (is_in_window(frames, number)) {
            return frames->n_open < size;
        }
        if (!open_frames_is_past_jump(frames, epoch, number)) {
            return false;
        }
    }
    /* Frames after a jump or of a later epoch leave a slot to those that must go out first. */
    return frames->n_open + n_asides < size - 1;
}

uint64_t open_frames_expiry_ns(const struct open_frames *frames, uint64_t active_ns)
{
    const uint64_t elapsed_ns = frames->active_ns - active_ns;
    if (elapsed_ns >= frames->config.timeout_ns) {
        return frames->now_ns;
    }
    return frames->paused ? UINT64_MAX : frames->now_ns + frames->config.timeout_ns - elapsed_ns;
}

uint64_t open_frames_deadline_ns(const struct open_frames *frames)
{
    const struct epoch *head = &frames->epochs[0];
    const struct frame *frame = next_out(frames);
    if (frame && frames->config.period_ns) {
        return frame->due_ns;
    }
    if (frame) {
        const uint64_t active_ns = MAX(frame->active_ns, head->out_active_ns);
        const bool skips_waiter =
            head->started && frame->number - head->out > 1 && head->waited_for < frame->number;
        return open_frames_expiry_ns(frames,
                                     skips_waiter ? MAX(active_ns, head->waited_ns) : active_ns);
    }
    if (frames->n_epochs < 2) {
        return UINT64_MAX;
    }
    return head->last_is_out ? frames->now_ns
                             : open_frames_expiry_ns(frames, MAX(head->active_ns, head->waited_ns));
}

static void let_out(struct open_frames *frames, struct frame *frame)
{
    struct epoch *head = &frames->epochs[0];
    if (head->started && !frames->config.period_ns && frame->number - head->out > 1) {
        const struct pixhist_header skipped = {.run = head->run, .frame = head->out + 1};
        /* A jump can be of any size, and JSON's readers stop at 63 bits. */
        const uint64_t room = INT64_MAX - frames->counters.value[FRAMES_SKIPPED];
        open_frames_count(frames, FRAMES_SKIPPED, MIN(frame->number - head->out - 1, room),
                          "no message came for it", &skipped);
    }
    if (head->jump && frame->number == head->jump) {
        open_frames_count(frames, RESTARTS, 1, "the frame number jumped ahead", &frame->opener);
    }
    head->started = true;
    head->out = frame->number;
    head->out_active_ns = MAX(head->out_active_ns, frame->active_ns);
    head->last_is_out = frame->last;
    memmove(&frames->open[0], &frames->open[1], --frames->n_open * sizeof(struct frame *));
    find_jump(frames);

    coverage_finish(frames->coverage, frame);
    frame->finished_ns = frames->now_ns;
    if (frame->batch.data) {
        ring_finish(frames->ring, frame);
    } else {
        ring_abandon(frames->ring, frame);
    }
}

void open_frames_remove_epoch(struct open_frames *frames, uint32_t index)
{
    memmove(&frames->epochs[index], &frames->epochs[index + 1],
            (--frames->n_epochs - index) * sizeof(struct epoch));
}

static void end_head(struct open_frames *frames)
{
    struct epoch *head = &frames->epochs[0];
    const uint64_t active_ns = head->active_ns;
    frames->ended_runs[frames->n_ended++ % OPEN_FRAMES_ENDED_RUNS] = head->run;
    open_frames_remove_epoch(frames, 0);
    /* A front end that was busy with the old run has not been silent. */
    head->out_active_ns = active_ns;
    head->active_ns = MAX(head->active_ns, active_ns);
    find_jump(frames);
    /* A module that was dead may well be back for the new run. */
    coverage_expect_all(frames->coverage);
}

bool open_frames_force(struct open_frames *frames)
{
    struct frame *frame = next_out(frames);
    if (frame) {
        let_out(frames, frame);
    } else if (frames->n_epochs > 1) {
        end_head(frames);
    } else {
        return false;
    }
    struct epoch *head = &frames->epochs[0];
    if (head->has_waiter) {
        head->has_waiter = false;
        head->waited_ns = frames->active_ns;
        head->waited_for = head->waiting_for;
    }
    frames->progress++;
    return true;
}

static bool next_is_ready(struct open_frames *frames)
{
    const struct epoch *head = &frames->epochs[0];
    const struct frame *frame = next_out(frames);
    return frame && !frames->config.period_ns &&
           frame->number == (head->started ? head->out + 1 : 0) &&
           coverage_is_ready(frames->coverage, frame);
}

void open_frames_settle(struct open_frames *frames)
{
    while (next_is_ready(frames) || open_frames_deadline_ns(frames) <= frames->now_ns) {
        open_frames_force(frames);
    }
}
