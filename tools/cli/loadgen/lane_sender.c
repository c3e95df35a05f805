#include "tools/cli/loadgen/lane_sender.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/loadgen/in_place.h"
#include "tools/cli/stop.h"

enum {
    QUEUE_FRAMES = 4, /* Less than a flat-out cycle, so that its buffers come back in time. */
    MIN_QUEUE = 8,
    MAX_QUEUE = 1 << 16,
    ROOM_POLL_MS = 5,
    MAX_ROOM_POLLS = 200,
    BURSTS_PER_STEP = 8, /* For free-running blocks: a sleep for each would cost too much. */
};

static int out_of_memory(struct lane_sender *lane)
{
    return error_set(&lane->error, ENOMEM, "out of memory for the simulated messages");
}

static int open_socket(struct lane_sender *lane)
{
    const size_t n_messages = QUEUE_FRAMES * lane->n_blocks * lane->load->parts;
    return push_socket_open(&lane->push, lane->endpoint,
                            (int)CLAMP(n_messages, MIN_QUEUE, MAX_QUEUE), &lane->settings,
                            &lane->error);
}

int lane_sender_open(struct lane_sender *lane, const struct load *load, uint32_t begin,
                     uint32_t end, const char *endpoint,
                     const struct push_socket_settings *settings)
{
    lane->load = load;
    lane->endpoint = endpoint;
    lane->settings = *settings;
    lane->n_blocks = load_blocks(load, begin, end, NULL);
    lane->blocks = calloc(lane->n_blocks, sizeof(*lane->blocks));
    lane->histories = calloc(lane->n_blocks, sizeof(*lane->histories));
    if (!lane->blocks || !lane->histories) {
        return out_of_memory(lane);
    }
    load_blocks(load, begin, end, lane->blocks);
    if (settings->writing) {
        lane->settings.shared_bytes =
            in_place_ring_bytes(load, lane->blocks, lane->n_blocks, settings->ring_frames);
    }
    return open_socket(lane);
}

int lane_sender_prepare(struct lane_sender *lane)
{
    if (message_cache_create(&lane->cache, lane->load, lane->blocks, lane->n_blocks)) {
        return out_of_memory(lane);
    }
    if (!push_socket_await(lane->push)) {
        const int refusal = push_socket_refusal(lane->push, &lane->error);
        return refusal ? refusal
                       : error_set(&lane->error, ETIMEDOUT, "no daemon connected at %s",
                                   lane->endpoint);
    }
    return 0;
}

/* Tells being held back by the daemon from being slow to send: only the latter can make a frame
 * time out. A longer wait is left to the push socket, which knows when to give up. */
static void watch_full_queue(struct lane_sender *lane, size_t bytes)
{
    struct pixhist_sender *sender = push_socket_sender(lane->push);
    for (int i = 0; i < MAX_ROOM_POLLS && !stop_requested(); i++) {
        const uint64_t now_ns = clock_now_ns();
        if (pixhist_sender_has_room(sender, bytes, 0)) {
            return;
        }
        lane->queue_full_ns = now_ns;
        pixhist_sender_has_room(sender, bytes, ROOM_POLL_MS);
    }
}

static void log_sent(struct lane_sender *lane, struct sent_message note)
{
    const struct load *load = lane->load;
    lane->newest_tick = MAX(lane->newest_tick, note.tick);
    note.end_ns = clock_now_ns();
    note.is_stalled |= lane->is_stalled;
    /* The time of a stall is in the log already, so it must not count as a lag too. */
    lane->queue_full_ns = lane->is_stalled ? note.end_ns : lane->queue_full_ns;
    note.queue_full_ns = lane->queue_full_ns;
    note.overtaken_ticks = lane->newest_tick - note.tick;
    note.follows_next_run = load->free_running && load_moment(load, lane->newest_tick).runs !=
                                                      load_moment(load, note.tick).runs;
    send_log_sent(lane->log, &note);
}

static void leave_out(struct lane_sender *lane, size_t block, uint64_t tick, uint64_t n_messages)
{
    lane->histories[block].n_left_out += n_messages;
    send_log_left_out(lane->log, tick, n_messages);
}

/* Whether pixels that go from one tick to another use a run's id anew, with no LAST just before. */
static bool repeats_numbers(const struct load *load, uint64_t from, uint64_t to)
{
    const struct load_moment before = load_moment(load, from), now = load_moment(load, to);
    if (now.runs == before.runs) {
        return now.frames - before.frames != to - from;
    }
    return load->run_ids && now.runs - before.runs >= load->run_ids &&
           !(before.last && to == from + 1);
}

/* Describes a block's next message for the log, and makes it the block's latest. */
static struct sent_message note_message(struct lane_sender *lane, size_t block, uint64_t tick,
                                        uint32_t n_events)
{
    struct sent_message note = {.tick = tick, .events = n_events};
    if (!lane->log) {
        return note;
    }
    struct block_history *history = &lane->histories[block];
    const struct faults *faults = &lane->load->faults;
    note.absent_ticks = history->n_left_out / lane->load->parts;
    note.begins_run = faults_moment(faults, tick).runs != faults_moment(faults, history->tick).runs;
    note.repeats_numbers = repeats_numbers(lane->load, history->tick, tick);
    /* The rest of the run in which a module comes back may cost its own events, as a stall does.
     * Where ids come again, it also has to find its acquisition. */
    if (faults_uptime(faults, tick, lane->blocks[block].module) <=
        load_moment(lane->load, tick).frames) {
        note.is_stalled = !lane->load->run_ids;
        note.repeats_numbers = true;
    }
    *history = (struct block_history){.tick = tick};
    return note;
}

/* A frame's way to the subscriber then begins at its last commit. */
static int write_message(struct lane_sender *lane, const struct lent_message *message,
                         uint64_t tick)
{
    struct pixhist_sender *sender = push_socket_sender(lane->push);
    struct pixhist_error cause;
    void *room;
    int result = pixhist_sender_claim(sender, message->bytes, &room, &cause);
    if (!result) {
        in_place_write(lane->load, room, message->data, message->bytes,
                       lane->settings.writing == SHARED_IN_PLACE);
        lane->times->last_send_ns[tick % FRAME_TIMES_KEPT] = clock_now_ns();
        result = pixhist_sender_commit(sender, message->bytes, &cause);
    }
    message->release(message->data, message->context);
    return result ? error_set(&lane->error, -result, "%s", cause.text) : 0;
}

static int send_message(struct lane_sender *lane, const struct lent_message *message,
                        struct sent_message note)
{
    if (lane->log) {
        watch_full_queue(lane, message->bytes);
        note.begin_ns = clock_now_ns();
    }
    const struct pixhist_sender *sender = push_socket_sender(lane->push);
    const uint64_t messages = pixhist_sender_messages(sender), bytes = pixhist_sender_bytes(sender);
    const int result = lane->settings.writing ? write_message(lane, message, note.tick)
                                              : push_socket_lend(lane->push, message, &lane->error);
    if (result) {
        return result;
    }
    lane->messages += pixhist_sender_messages(sender) - messages;
    lane->events += note.events;
    lane->bytes += pixhist_sender_bytes(sender) - bytes;
    if (lane->log) {
        log_sent(lane, note);
    }
    return 0;
}

static int send_held(struct lane_sender *lane)
{
    lane->held_for = 0;
    return send_message(lane, &lane->held, lane->held_note);
}

static int send_now(struct lane_sender *lane, size_t block, const struct pixhist_header *header,
                    struct sent_message note)
{
    struct lent_message message;
    if (message_cache_take(lane->cache, block, header, &message)) {
        return out_of_memory(lane);
    }
    const int result = send_message(lane, &message, note);
    return !result && lane->held_for && --lane->held_for == 0 ? send_held(lane) : result;
}

static int hold(struct lane_sender *lane, size_t block, const struct pixhist_header *header,
                struct sent_message note, double delay)
{
    if (message_cache_take(lane->cache, block, header, &lane->held)) {
        return out_of_memory(lane);
    }
    lane->held_note = note;
    lane->held_note.is_reordered = true;
    lane->held_for = (uint64_t)ceil(delay * (double)(lane->n_blocks * lane->load->parts));
    lane->reordered++;
    return 0;
}

static int send_with_faults(struct lane_sender *lane, size_t block, uint64_t tick,
                            const struct pixhist_header *header, struct message_faults hit)
{
    if (hit.lost) {
        lane->lost++;
        leave_out(lane, block, tick, 1);
        return 0;
    }
    struct sent_message note = note_message(lane, block, tick, header->event_count);
    const int result = hit.delay > 0 && !lane->held_for ? hold(lane, block, header, note, hit.delay)
                                                        : send_now(lane, block, header, note);
    if (result || !hit.duplicated) {
        return result;
    }
    lane->duplicated++;
    note.is_copy = true;
    return send_now(lane, block, header, note);
}

/* `stamp` has the run, the frame, the time and perhaps LAST. */
static int send_chunk(struct lane_sender *lane, size_t block, uint64_t tick,
                      const struct pixhist_header *stamp)
{
    const struct load *load = lane->load;
    int result = 0;
    for (uint32_t part = 0; part < load->parts && !result; part++) {
        struct pixhist_header header = load_header(load, lane->blocks[block], part);
        header.run = stamp->run;
        header.frame = stamp->frame;
        header.time_ns = stamp->time_ns;
        header.flags |= stamp->flags;
        if (block + 1 == lane->n_blocks && part + 1 == load->parts) {
            lane->times->last_send_ns[tick % FRAME_TIMES_KEPT] = clock_now_ns();
        }
        const uint64_t name = header.frame << 40 | (uint64_t)header.first_pixel << 16 | part;
        result = send_with_faults(lane, block, tick, &header,
                                  faults_of_message(&load->faults, tick, name));
    }
    return result;
}

static uint64_t time_of(struct lane_sender *lane, uint64_t tick)
{
    if (!lane->tick_ns || tick != lane->timed_tick) {
        lane->timed_tick = tick;
        lane->tick_ns = frame_times_of(lane->times, tick);
    }
    return lane->tick_ns;
}

/* With reboots, each lane has one module. It leaves, or comes back, if that is due. */
static int follow_reboot(struct lane_sender *lane, uint64_t tick)
{
    const bool is_down = faults_module_reboots(&lane->load->faults, tick, lane->blocks[0].module);
    if (is_down && lane->push) {
        lane->reboots++;
        return lane_sender_flush(lane);
    }
    return is_down || lane->push ? 0 : open_socket(lane);
}

static int send_block(struct lane_sender *lane, size_t index, const struct lane_sender_step *step,
                      uint64_t burst_ns)
{
    const struct load *load = lane->load;
    const struct block block = lane->blocks[index];
    const uint64_t lag = faults_lag(&load->faults, block.module);
    const uint64_t tick = step->step - lag;
    if (step->step < lag || tick >= step->n_ticks) {
        return 0;
    }
    int result = follow_reboot(lane, tick);
    if (result) {
        return result;
    }
    struct load_moment moment = load_moment(load, tick);
    const uint64_t uptime = faults_uptime(&load->faults, tick, block.module);
    const bool is_misnumbered = uptime < moment.frames; /* Until the next run begins. */
    moment.frames = MIN(moment.frames, uptime);
    const uint64_t begin = load_chunks(load, block, moment.frames);
    const uint64_t end = load_chunks(load, block, moment.frames + 1);
    if (faults_module_is_out(&load->faults, tick, block.module)) {
        lane->silenced += (end - begin) * load->parts;
        leave_out(lane, index, tick, (end - begin) * load->parts);
        return 0;
    }
    const bool last =
        moment.last || (tick + 1 == step->n_ticks && !load->no_last && !load->free_running);
    struct pixhist_header stamp = {
        .run = moment.run,
        .time_ns = load->free_running ? burst_ns : time_of(lane, tick),
        .flags = last && !is_misnumbered ? PIXHIST_LAST : 0,
    };
    for (uint64_t chunk = begin; chunk < end && !result; chunk++) {
        stamp.frame = load->first_frame + chunk;
        result = send_chunk(lane, index, tick, &stamp);
    }
    return result;
}

int lane_sender_send_step(struct lane_sender *lane, const struct lane_sender_step *step)
{
    const size_t burst = howmany(lane->n_blocks, lane->load->free_running ? BURSTS_PER_STEP : 1);
    int result = 0;
    for (size_t begin = 0; begin < lane->n_blocks && !result; begin += burst) {
        stop_sleep_until(step->begin_ns + step->span_ns / lane->n_blocks * begin);
        const uint64_t burst_ns = clock_unix_ns();
        for (size_t i = begin; i < MIN(begin + burst, lane->n_blocks) && !result; i++) {
            result = send_block(lane, i, step, burst_ns);
        }
    }
    return result;
}

int lane_sender_send_last(struct lane_sender *lane, uint64_t n_ticks)
{
    const struct load *load = lane->load;
    const struct load_moment moment = load_moment(load, n_ticks - 1);
    const struct pixhist_header header = {
        .run = moment.run,
        .frame = load->first_frame + load_chunks(load, lane->blocks[0], moment.frames + 1),
        .first_pixel = lane->blocks[0].first_pixel,
        .pixel_count = lane->blocks[0].pixel_count,
        .word_bytes = (uint8_t)load->word_bytes,
        .flags = PIXHIST_LAST,
    };
    const int result = lane->held_for ? send_held(lane) : 0;
    if (result) {
        return result;
    }
    struct lent_message message;
    if (message_cache_make_empty(&header, &message)) {
        return out_of_memory(lane);
    }
    return send_message(lane, &message, (struct sent_message){.tick = n_ticks - 1});
}

int lane_sender_flush(struct lane_sender *lane)
{
    int result = lane->held_for ? send_held(lane) : 0;
    if (!result) {
        result = push_socket_close(lane->push, &lane->error);
        lane->push = NULL;
    }
    return result;
}

void lane_sender_close(struct lane_sender *lane)
{
    if (lane->held_for) {
        lane->held.release(lane->held.data, lane->held.context);
    }
    push_socket_close(lane->push, &lane->error);
    message_cache_destroy(lane->cache);
    free(lane->histories);
    free(lane->blocks);
}
