/* open_frames.h - the frames that have not gone out yet, and the rules for when each does.
 *
 * Only the next frames.ring numbers of the current acquisition can be open. A message for any later
 * frame is held: it waits in the backlog, or in its lane. When the next frame is not coming, the
 * daemon moves on to the earliest that it has. */
#pragma once
#include "daemon/assembly/numbering.h"
#include "daemon/assembly/pixel_coverage.h"
#include "support/clock.h"
#include "support/numbers.h"

/* Told of each loss and restart. If `header` has no pixels, only its run and frame mean anything.
 */
typedef void loss_report(void *context, enum counter counter, const char *cause,
                         const struct pixhist_header *header);

struct open_frames {
    struct assembly_config config;
    loss_report *report;
    void *context;
    struct counters counters;
    uint64_t progress; /* Rises whenever a lane that waits should try again. */

    struct ring *ring;
    struct front_ends front_ends;
    struct numbering numbering; /* Its `now_ns` is the clock of the timeouts. */
    struct frame **open;        /* By number, modulo n_slots. The clock cut uses only the first. */
    uint32_t n_open;
    struct backlog backlog;
    struct held in_lane[MAX_LANES];
    uint64_t waiting_lanes;         /* A bit for each of those that is in use. */
    uint32_t needed[MAX_LANES];     /* For each lane, the front end that is_needed() last found. */
    uint64_t blocked_ns[MAX_LANES]; /* And how long its messages have waited in it, in all. */

    uint64_t n_heard;      /* Messages so far. */
    uint64_t astray_up_to; /* What that was when front ends were last found astray. */
    uint64_t real_ns;
    uint64_t heard_ns;         /* The last message of any frame that has gone out. */
    uint64_t due_ns;           /* The next timeout. */
    uint64_t vote_ns, sift_ns; /* Neither is worth doing again before this. */
    uint64_t roll_call_ns;     /* From when a first frame waits for absent front ends again. */
    struct front_end *cursor;  /* The next frame does not wait for those before it. */
    bool last_is_out;
    bool has_doubts;   /* A held message may be out of step. */
    bool is_overruled; /* Most pixels have moved on: nothing before them waits any longer. */
    bool is_flushing;
    uint64_t origin_ns, n_early; /* The clock cut: when frame 0 began, and how many closed early. */
};

bool open_frames_init(struct open_frames *frames, const struct assembly_config *config,
                      loss_report *report, void *context);
void open_frames_clear(struct open_frames *frames);

/* Moves time on, and lets out what is due. Call it by the deadline, which is UINT64_MAX for never.
 * Time that passes much beyond that is the daemon's own delay, and does not count. */
void open_frames_advance(struct open_frames *frames, uint64_t now_ns);
uint64_t open_frames_deadline_ns(const struct open_frames *frames);

void open_frames_settle(struct open_frames *frames); /* Lets out what is due after a change. */
void open_frames_flush(struct open_frames *frames);  /* From now on, no frame waits. */
void open_frames_set_mask(struct open_frames *frames, const uint8_t *mask);
void open_frames_release(struct open_frames *frames); /* The oldest frame taken from the ring. */
bool open_frames_are_pending(const struct open_frames *frames); /* Or messages held. */

/* The next frame, if compute has nothing to do and enough of it has come to be worth preloading. */
const struct frame *open_frames_to_preload(const struct open_frames *frames);

/* ---- For the rest of the assembly ---- */

/* The frame that goes out next, if it comes. */
static inline struct position open_frames_next(const struct open_frames *frames)
{
    const struct numbering *numbering = &frames->numbering;
    const uint64_t number = acquisition_next(numbering_get(numbering, numbering->current));
    return (struct position){numbering->current, frames->config.period_ns ? 0 : number};
}

/* How often time is looked at while anything waits. */
static inline uint64_t open_frames_look_ns(const struct open_frames *frames)
{
    return MAX(frames->config.timeout_ns / 8, NS_PER_MS);
}

bool open_frames_reach(const struct open_frames *frames,
                       struct position position); /* Is it within the ring? */

/* These three are for a message within the ring. The last returns NULL if there is no slot yet. */
struct frame *open_frames_find(const struct open_frames *frames, const struct held *message);
bool open_frames_can_open(const struct open_frames *frames, const struct held *message);
struct frame *open_frames_open(struct open_frames *frames, const struct held *message,
                               uint32_t n_skippable);

/* Does the next frame wait for this front end? `frame` is NULL if no message has come for it. */
bool open_frames_await(const struct open_frames *frames, const struct front_end *one,
                       const struct frame *frame);

/* A message begins (1) or ends (-1) its wait. With 0, only its front ends have changed. */
void open_frames_count_held(struct open_frames *frames, const struct held *message, int change);

/* For ingest.overload = "drop": lets frames out early for a front end that would be held back. */
void open_frames_make_room(struct open_frames *frames, const struct held *message);

/* Adds to a counter and reports the cause. */
void open_frames_count(struct open_frames *frames, enum counter counter, uint64_t amount,
                       const char *cause, const struct pixhist_header *header);
