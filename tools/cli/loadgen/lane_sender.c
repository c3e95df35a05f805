#include "tools/cli/loadgen/lane_sender.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/stop.h"

enum {
    QUEUE_FRAMES = 4, /* Less than a flat-out cycle, so that its buffers come back in time. */
    MIN_QUEUE = 8,
    MAX_QUEUE = 1 << 16,
    BURSTS_PER_STEP = 8, /* For free-running blocks: a sleep for each would cost too much. */
};

static int out_of_memory(struct feed *feed)
{
    return error_set(&feed->error, ENOMEM, "out of memory for the simulated messages");
}

int feed_open(struct feed *feed, const struct load *load, uint32_t begin, uint32_t end,
              const char *endpoint, const struct outlet_settings *settings)
{
    feed->load = load;
    feed->endpoint = endpoint;
    feed->n_blocks = load_blocks(load, begin, end, NULL);
    feed->blocks = calloc(feed->n_blocks, sizeof(*feed->blocks));
    if (!feed->blocks) {
        return out_of_memory(feed);
    }
    load_blocks(load, begin, end, feed->blocks);
    const int queue = (int)CLAMP(QUEUE_FRAMES * feed->n_blocks * load->parts, MIN_QUEUE, MAX_QUEUE);
    return outlet_open(&feed->outlet, endpoint, queue, settings, &feed->error);
}

int feed_prepare(struct feed *feed)
{
    if (stock_create(&feed->stock, feed->load, feed->blocks, feed->n_blocks)) {
        return out_of_memory(feed);
    }
    if (!outlet_await(feed->outlet)) {
        return error_set(&feed->error, ETIMEDOUT, "no daemon connected at %s", feed->endpoint);
    }
    return 0;
}

static int send_message(struct feed *feed, zmq_msg_t *message, uint32_t n_events)
{
    const size_t bytes = zmq_msg_size(message);
    if (!outlet_send_message(feed->outlet, message)) {
        return error_set(&feed->error, ETIMEDOUT,
                         "%s has stopped taking events: has the daemon stopped, or is a message "
                         "larger than its frames.slot_mib?",
                         feed->endpoint);
    }
    feed->messages++;
    feed->events += n_events;
    feed->bytes += bytes;
    return 0;
}

static int send_held(struct feed *feed)
{
    feed->held_for = 0;
    return send_message(feed, &feed->held, feed->held_events);
}

static int send_now(struct feed *feed, size_t block, const struct pixhist_header *header)
{
    zmq_msg_t message;
    if (stock_take(feed->stock, block, header, &message)) {
        return out_of_memory(feed);
    }
    const int result = send_message(feed, &message, header->event_count);
    return !result && feed->held_for && --feed->held_for == 0 ? send_held(feed) : result;
}

static int hold(struct feed *feed, size_t block, const struct pixhist_header *header, double delay)
{
    if (stock_take(feed->stock, block, header, &feed->held)) {
        return out_of_memory(feed);
    }
    feed->held_events = header->event_count;
    feed->held_for = (uint64_t)ceil(delay * (double)(feed->n_blocks * feed->load->parts));
    feed->reordered++;
    return 0;
}

static int send_with_fate(struct feed *feed, size_t block, const struct pixhist_header *header,
                          struct fault_fate fate)
{
    if (fate.lost) {
        feed->lost++;
        return 0;
    }
    const int result = fate.delay > 0 && !feed->held_for ? hold(feed, block, header, fate.delay)
                                                         : send_now(feed, block, header);
    feed->duplicated += fate.duplicated;
    return !result && fate.duplicated ? send_now(feed, block, header) : result;
}

/* `stamp` has the run, the frame, the time and perhaps LAST. */
static int send_chunk(struct feed *feed, size_t block, uint64_t tick,
                      const struct pixhist_header *stamp)
{
    const struct load *load = feed->load;
    int result = 0;
    for (uint32_t part = 0; part < load->parts && !result; part++) {
        struct pixhist_header header = load_header(load, feed->blocks[block], part);
        header.run = stamp->run;
        header.frame = stamp->frame;
        header.time_ns = stamp->time_ns;
        header.flags |= stamp->flags;
        const uint64_t name = header.frame << 40 | (uint64_t)header.first_pixel << 16 | part;
        result = send_with_fate(feed, block, &header, faults_fate(&load->faults, tick, name));
    }
    return result;
}

static int send_block(struct feed *feed, size_t index, const struct feed_step *step,
                      uint64_t time_ns)
{
    const struct load *load = feed->load;
    const struct block block = feed->blocks[index];
    const uint64_t lag = faults_lag(&load->faults, block.module);
    const uint64_t tick = step->step - lag;
    if (step->step < lag || tick >= step->n_ticks) {
        return 0;
    }
    const struct fault_moment moment = faults_moment(&load->faults, tick);
    const uint64_t begin = load_chunks(load, block, moment.frames);
    const uint64_t end = load_chunks(load, block, moment.frames + 1);
    if (faults_module_is_out(&load->faults, tick, block.module)) {
        feed->silenced += (end - begin) * load->parts;
        return 0;
    }
    const bool last = tick + 1 == step->n_ticks && !load->no_last && !load->free_running;
    struct pixhist_header stamp = {
        .run = load->run + moment.runs, .time_ns = time_ns, .flags = last ? PIXHIST_LAST : 0};
    int result = 0;
    for (uint64_t chunk = begin; chunk < end && !result; chunk++) {
        stamp.frame = load->first_frame + chunk;
        result = send_chunk(feed, index, tick, &stamp);
    }
    return result;
}

int feed_send_step(struct feed *feed, const struct feed_step *step)
{
    const size_t burst = howmany(feed->n_blocks, feed->load->free_running ? BURSTS_PER_STEP : 1);
    int result = 0;
    for (size_t begin = 0; begin < feed->n_blocks && !result; begin += burst) {
        stop_sleep_until(step->begin_ns + step->span_ns / feed->n_blocks * begin);
        const uint64_t time_ns = clock_unix_ns();
        for (size_t i = begin; i < MIN(begin + burst, feed->n_blocks) && !result; i++) {
            result = send_block(feed, i, step, time_ns);
        }
    }
    return result;
}

int feed_send_last(struct feed *feed, uint64_t n_ticks)
{
    const struct load *load = feed->load;
    const struct fault_moment moment = faults_moment(&load->faults, n_ticks - 1);
    const struct pixhist_header header = {
        .run = load->run + moment.runs,
        .frame = load->first_frame + load_chunks(load, feed->blocks[0], moment.frames + 1),
        .first_pixel = feed->blocks[0].first_pixel,
        .pixel_count = feed->blocks[0].pixel_count,
        .word_bytes = (uint8_t)load->word_bytes,
        .flags = PIXHIST_LAST,
    };
    const int result = feed->held_for ? send_held(feed) : 0;
    if (result) {
        return result;
    }
    zmq_msg_t message;
    if (zmq_msg_init_size(&message, PIXHIST_HEADER_BYTES)) {
        return out_of_memory(feed);
    }
    pixhist_header_encode(zmq_msg_data(&message), &header);
    return send_message(feed, &message, 0);
}

int feed_flush(struct feed *feed)
{
    int result = feed->held_for ? send_held(feed) : 0;
    if (!result) {
        result = outlet_close(feed->outlet, &feed->error);
        feed->outlet = NULL;
    }
    return result;
}

void feed_close(struct feed *feed)
{
    if (feed->held_for) {
        zmq_msg_close(&feed->held);
    }
    outlet_close(feed->outlet, &feed->error);
    stock_destroy(feed->stock);
    free(feed->blocks);
}
