/* load.h - what a simulated detector sends: the scene, how it is cut into messages, and its pace.
 * Start from load_reference(), change what differs, then call load_settle(). */
#pragma once
#include "support/error.h"
#include "tools/cli/loadgen/faults.h"
#include "tools/cli/loadgen/scene.h"

#define LOAD_AUTO_CYCLE UINT64_MAX

extern const char *const LAYOUT_NAMES[]; /* Indexed by layout; ends with NULL. */

struct load {
    struct scene scene;
    /* If not 0, a frame is so many events of scatter.h, in a list for each module. Only the scene's
     * shape, seed and cycle then count. */
    uint64_t frame_events;
    uint64_t first_pixel, pixel_count; /* The pixels that are sent; a count of 0 means the rest. */
    uint64_t modules;                  /* They split these equally; 0 means one per endpoint. */
    uint64_t message_pixels;           /* 0 means about 256,000 events, or 1 if free-running. */
    uint64_t parts;
    uint64_t word_bytes; /* 0 means the smaller that holds the bins. */
    int layout;          /* enum pixhist_layout */

    double rate;     /* Frames a second; 0 means flat out. */
    uint64_t frames; /* 0 means no limit. */
    double seconds;  /* Likewise. */
    uint64_t run, first_frame;
    uint64_t run_frames; /* A scan: a new run begins after this many frames. 0 means one run. */
    uint64_t run_ids;    /* Ids come again after this many runs; 0 means never. */
    bool no_last;

    bool free_running;  /* Each block numbers its own chunks, as the clock cut expects. */
    double rate_spread; /* A block's rate then differs from `rate` by up to this fraction. */
    struct faults faults;
};

/* A block is the pixels that travel in one message, or in one series of parts. Its events of one
 * frame are a chunk. */
struct block {
    uint32_t first_pixel, pixel_count, module;
};

/* The reference load at 100 frames/s, with the lidar scene and a random run. */
struct load load_reference(void);

/* Fills in what was left automatic. Returns 0, or -EINVAL with a cause in terms of sim's flags. */
int load_settle(struct load *load, size_t n_endpoints, struct error *error);

/* The functions below need a load that has been through load_settle(). */

uint64_t load_frame_events(const struct load *load);

/* The last step of load_settle(), to repeat after a change of the faults. */
int load_settle_faults(struct load *load, size_t n_endpoints, struct error *error);

/* Lists the blocks of the modules [begin, end) and returns their number; `blocks` may be NULL. */
size_t load_blocks(const struct load *load, uint32_t begin, uint32_t end, struct block *blocks);

/* Returns a message's header. The caller adds the run, the frame, the time and LAST. */
struct pixhist_header load_header(const struct load *load, struct block block, uint32_t part);

/* Writes the payload for such a header, with the events of its `frame`. */
void load_fill(const struct load *load, const struct pixhist_header *header, void *payload);

/* Where the detector is at some tick. */
struct load_moment {
    uint64_t runs;   /* That have begun before this one. */
    uint64_t run;    /* Its id. */
    uint64_t frames; /* Since the numbers last started. */
    bool last;       /* A run of a scan ends here, with LAST. */
};

struct load_moment load_moment(const struct load *load, uint64_t tick);

/* Returns how many chunks a block has sent after this many frame periods. */
uint64_t load_chunks(const struct load *load, struct block block, uint64_t periods);
