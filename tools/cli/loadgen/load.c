#include "tools/cli/loadgen/load.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "proto/limits.h"
#include "support/clock.h"
#include "support/numbers.h"
#include "support/random.h"
#include "tools/cli/loadgen/scatter.h"

enum {
    MAX_16_BIT_BINS = 1 << 15,
    MESSAGE_EVENTS = 256000,       /* Half a megabyte, where ZeroMQ is fastest. */
    FRESH_EVENTS_PER_S = 50000000, /* What a small share of one core draws on the fly. */
    /* Drawn in under a second; flat out, fewer, so that more of them stay in the caches. */
    PACED_CYCLE_EVENTS = 1 << 27,
    FLAT_OUT_CYCLE_EVENTS = 1 << 25,
    MAX_AUTO_CYCLE = 100,
};

const char *const LAYOUT_NAMES[] = {"by-pixel", "counted", "by-shot", "list", NULL};

struct load load_reference(void)
{
    return (struct load){
        .scene = {.rows = 64,
                  .columns = 64,
                  .bins = 8192,
                  .events = 1000,
                  .cycle = LOAD_AUTO_CYCLE,
                  .seed = 1},
        .parts = 1,
        .rate = 100,
        .run = random_mix(clock_unix_ns(), (uint64_t)getpid()) >> 11, /* Exact in a double. */
        .faults = {.outage_frames = 20, .stall_frames = 200},
    };
}

static int settle_pixels(struct load *load, size_t n_endpoints, struct error *error)
{
    const uint64_t n_pixels = load->scene.rows * load->scene.columns;
    if (n_pixels > MAX_PIXELS) {
        return error_set(error, EINVAL, "--rows x --columns is %" PRIu64 " pixels, more than %d",
                         n_pixels, MAX_PIXELS);
    }
    if (load->first_pixel + MAX(load->pixel_count, 1) > n_pixels) {
        return error_set(
            error, EINVAL,
            "--first-pixel and --pixel-count go past the detector's %" PRIu64 " pixels", n_pixels);
    }
    load->pixel_count = load->pixel_count ? load->pixel_count : n_pixels - load->first_pixel;
    load->modules = load->modules ? load->modules : n_endpoints;
    if (load->modules < n_endpoints || load->modules > load->pixel_count) {
        return error_set(error, EINVAL,
                         "--modules must lie between the number of endpoints (%zu) and of pixels "
                         "(%" PRIu64 ")",
                         n_endpoints, load->pixel_count);
    }
    return 0;
}

uint64_t load_frame_events(const struct load *load)
{
    return load->frame_events ? load->frame_events : load->pixel_count * load->scene.events;
}

static uint64_t event_bytes(const struct load *load)
{
    return load->word_bytes + (load->layout == PIXHIST_LIST ? sizeof(uint32_t) : 0);
}

static int settle_messages(struct load *load, struct error *error)
{
    const bool wide = load->scene.bins > MAX_16_BIT_BINS;
    load->word_bytes = load->word_bytes ? load->word_bytes : wide ? 4 : 2;
    if (load->word_bytes != 4 && (load->word_bytes != 2 || wide)) {
        return error_set(error, EINVAL, "--word-bytes must be 4, or 2 with up to %d bins",
                         MAX_16_BIT_BINS);
    }
    if (load->frame_events) {
        load->layout = PIXHIST_LIST;
        load->message_pixels = howmany(load->pixel_count, load->modules);
        return 0;
    }
    if (!load->message_pixels) {
        const uint64_t fitting = MESSAGE_EVENTS / MAX(load->scene.events, 1);
        load->message_pixels = load->free_running ? 1 : MAX(fitting, 1);
    }
    load->message_pixels = MIN(load->message_pixels, howmany(load->pixel_count, load->modules));
    if (load->message_pixels * howmany(load->scene.events, load->parts) * event_bytes(load) > GIB) {
        return error_set(error, EINVAL,
                         "a message would pass 1 GiB: lower --message-pixels or raise --parts");
    }
    return 0;
}

static int settle_pace(struct load *load, struct error *error)
{
    if (load->rate_spread > 0 && !load->free_running) {
        return error_set(error, EINVAL, "--rate-spread needs --free-running");
    }
    if (load->rate > 0 && load->rate < 0.001) {
        return error_set(error, EINVAL, "--rate must be 0, for flat out, or at least 0.001");
    }
    if (load->rate > 0 && load->seconds > 0) { /* A count, so that a slow daemon gets them all. */
        const uint64_t frames = (uint64_t)MAX(1, round(load->rate * load->seconds));
        load->frames = load->frames ? MIN(load->frames, frames) : frames;
        load->seconds = 0;
    }
    load->scene.still |= load->free_running; /* Chunk numbers drift apart and would tear it. */
    return 0;
}

static int check_scan(const struct load *load, struct error *error)
{
    if (load->run_ids && !load->run_frames) {
        return error_set(error, EINVAL, "--run-ids needs --run-frames");
    }
    if (load->run_ids == 1 && load->no_last) {
        return error_set(error, EINVAL,
                         "with --run-ids 1, only LAST parts the runs: drop --no-last");
    }
    return 0;
}

static uint64_t automatic_cycle(const struct load *load)
{
    const uint64_t frame_events = MAX(load_frame_events(load), load->pixel_count);
    if (load->rate > 0 && load->rate * (double)frame_events <= FRESH_EVENTS_PER_S) {
        return 0;
    }
    const uint64_t budget = load->rate > 0 ? PACED_CYCLE_EVENTS : FLAT_OUT_CYCLE_EVENTS;
    const uint64_t cycle = CLAMP(budget / frame_events, 2, MAX_AUTO_CYCLE);
    return load->frames ? MIN(cycle, MAX(load->frames, 2)) : cycle;
}

static int settle_cycle(struct load *load, struct error *error)
{
    if (load->scene.cycle == LOAD_AUTO_CYCLE) {
        load->scene.cycle = automatic_cycle(load);
    }
    const double n_messages = (double)load_blocks(load, 0, load->modules, NULL) * load->parts;
    const double frame_bytes =
        (double)load_frame_events(load) * event_bytes(load) + n_messages * PIXHIST_HEADER_BYTES;
    const double needed = frame_bytes * (double)MAX(load->scene.cycle, 1);
    const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (needed > memory / 2) {
        return error_set(error, EINVAL,
                         "the frames need %.1f GiB, over half of this machine's %.1f GiB: lower "
                         "--cycle, --events or the number of pixels",
                         needed / GIB, memory / GIB);
    }
    return 0;
}

int load_settle(struct load *load, size_t n_endpoints, struct error *error)
{
    int result = settle_pixels(load, n_endpoints, error);
    if (result) {
        return result;
    }
    result = settle_messages(load, error);
    if (result) {
        return result;
    }
    result = settle_pace(load, error);
    if (result) {
        return result;
    }
    result = check_scan(load, error);
    if (result) {
        return result;
    }
    result = settle_cycle(load, error);
    if (result) {
        return result;
    }
    return load_settle_faults(load, n_endpoints, error);
}

int load_settle_faults(struct load *load, size_t n_endpoints, struct error *error)
{
    if (load->free_running && (load->run_frames || load->faults.stall_every)) {
        return error_set(error, EINVAL,
                         "--run-frames and --stall-every do not go with --free-running");
    }
    if (load->faults.reboot_every &&
        (!load->run_frames || load->run_frames > load->faults.reboot_every)) {
        return error_set(error, EINVAL, "--reboot-every needs --run-frames, and no more of them");
    }
    return faults_settle(&load->faults, load->scene.seed, load->modules, n_endpoints, error);
}

size_t load_blocks(const struct load *load, uint32_t begin, uint32_t end, struct block *blocks)
{
    size_t n_blocks = 0;
    for (uint32_t module = begin; module < end; module++) {
        const uint64_t first = load->first_pixel + load->pixel_count * module / load->modules;
        const uint64_t past = load->first_pixel + load->pixel_count * (module + 1) / load->modules;
        for (uint64_t pixel = first; pixel < past; pixel += load->message_pixels, n_blocks++) {
            if (blocks) {
                const uint64_t count = MIN(load->message_pixels, past - pixel);
                blocks[n_blocks] = (struct block){pixel, count, module};
            }
        }
    }
    return n_blocks;
}

static uint32_t first_event_of(const struct load *load, uint32_t part)
{
    return (uint32_t)(load->scene.events * part / load->parts);
}

static uint32_t events_of(const struct load *load, struct block block, uint32_t part)
{
    if (!load->frame_events) {
        return block.pixel_count * (first_event_of(load, part + 1) - first_event_of(load, part));
    }
    const uint64_t begin = block.first_pixel - load->first_pixel, end = begin + block.pixel_count;
    return load->frame_events * end / load->pixel_count -
           load->frame_events * begin / load->pixel_count;
}

struct pixhist_header load_header(const struct load *load, struct block block, uint32_t part)
{
    return (struct pixhist_header){
        .first_pixel = block.first_pixel,
        .pixel_count = block.pixel_count,
        .event_count = events_of(load, block, part),
        .layout = (uint8_t)load->layout,
        .word_bytes = (uint8_t)load->word_bytes,
        .flags = part + 1 < load->parts ? PIXHIST_MORE : 0,
        .part = (uint16_t)part,
    };
}

void load_fill(const struct load *load, const struct pixhist_header *header, void *payload)
{
    const struct scene_frame frame = scene_at(&load->scene, header->frame);
    if (load->frame_events) {
        scatter_fill(&frame, header, payload);
    } else {
        scene_fill(&frame, header, first_event_of(load, header->part), payload);
    }
}

/* A restart cuts a scan's run short, without LAST, and the scan goes on from a first frame. */
struct load_moment load_moment(const struct load *load, uint64_t tick)
{
    const struct fault_moment restarted = faults_moment(&load->faults, tick);
    const uint64_t every = load->faults.restart_every, length = load->run_frames;
    struct load_moment moment = {.runs = restarted.runs, .frames = restarted.frames};
    if (length) {
        moment.runs +=
            (every ? tick / every * ((every - 1) / length) : 0) + restarted.frames / length;
        moment.frames %= length;
        moment.last =
            moment.frames + 1 == length && restarted.frames + 1 != every && !load->no_last;
    }
    moment.run = load->run + (load->run_ids ? moment.runs % load->run_ids : moment.runs);
    return moment;
}

uint64_t load_chunks(const struct load *load, struct block block, uint64_t periods)
{
    if (load->rate_spread == 0) {
        return periods;
    }
    struct random random = {random_mix(~load->scene.seed, block.first_pixel)};
    const double speed = 1 + load->rate_spread * (2 * random_unit(&random) - 1);
    return (uint64_t)(speed * (double)periods + random_unit(&random));
}
