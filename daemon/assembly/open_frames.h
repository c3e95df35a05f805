/* open_frames.h - the open frames in the order in which they will go out, and the rules for when.
 *
 * An epoch is a stretch of rising frame numbers: a run, or what is left of one after a restart.
 * Several can be open at once, so that a module that has begun the next run does not hold up one
 * that is still finishing the last. Only the oldest, the head, lets frames out. */
#pragma once
#include "daemon/assembly/builder.h"
#include "daemon/assembly/pixel_coverage.h"

enum {
    OPEN_FRAMES_ENDED_RUNS =
        16, /* How many are remembered, so that their stragglers count as late. */
};

/* Frames that wait for the stream to reach them; see breakaway.h. */
struct breakaway {
    struct pixhist_header opener; /* Its first message, and where that came from. */
    const void *lane;
    uint64_t since_ns; /* By the clock of the timeouts. */
    uint32_t n_overtakes;
    bool shares_lane; /* The stream that it left comes by its lane too. */
    bool held_back;   /* One of its messages has had to wait. */
};

struct epoch {
    uint64_t serial; /* From 1. */
    uint64_t run;
    uint64_t newest;    /* The highest frame number accepted. */
    uint64_t active_ns; /* Its last message, by the clock of the timeouts. */
    bool has_last;      /* A message has said LAST. */

    /* A front end that has to wait is not silent. Its timeout starts when room is made for it. */
    bool has_waiter;
    uint64_t waiting_for; /* The lowest frame number among them. */
    uint64_t waited_ns, waited_for;

    bool started; /* A frame has gone out; only then do the next three count. */
    uint64_t out;
    uint64_t out_active_ns; /* The last message of any frame that has gone out. */
    bool last_is_out;

    uint64_t jump; /* In the head: the first open frame that lies more than a ring past the one
                      before, or 0. */
    struct breakaway breakaway; /* Of the epoch itself until it is the head, then of its jump. */

    uint64_t origin_ns; /* The clock cut: when frame 0 began, and how many closed early. */
    uint64_t n_early;
};

struct open_frames {
    struct assembly_config config;
    builder_report *report;
    void *context;
    struct ring *ring;
    struct coverage *coverage;
    struct counters counters;
    uint64_t progress;

    uint64_t now_ns;
    uint64_t active_ns; /* The clock of the timeouts: it stands still while `paused`. */
    bool paused;

    struct epoch *epochs; /* Oldest first; each but the head has an open frame. */
    uint32_t n_epochs;
    struct frame **open; /* By epoch, then by number. */
    uint32_t n_open;
    uint64_t n_epochs_begun, n_ended;
    uint64_t run_dropped_ns; /* When a breakaway to another run was last dropped, or 0. */
    uint64_t ended_runs[OPEN_FRAMES_ENDED_RUNS];
};

/* For up to max_open frames. False without memory; open_frames_clear() is due either way. */
bool open_frames_init(struct open_frames *frames, const struct assembly_config *config,
                      uint32_t max_open);
void open_frames_clear(struct open_frames *frames);

/* The run's newest epoch, or NULL. Epochs move when a frame goes out. */
struct epoch *open_frames_epoch(const struct open_frames *frames, uint64_t run);
bool open_frames_has_ended(const struct open_frames *frames, uint64_t run);
struct epoch *open_frames_begin_epoch(struct open_frames *frames, uint64_t run, uint64_t origin_ns);
void open_frames_remove_epoch(struct open_frames *frames, uint32_t index); /* One without frames. */

struct frame *open_frames_find(const struct open_frames *frames, const struct epoch *epoch,
                               uint64_t number);
void open_frames_insert(struct open_frames *frames, struct epoch *epoch, struct frame *frame);

/* Is the number more than a ring past the newest? Is it near, or past, a jump still waiting? */
bool open_frames_is_far_ahead(const struct open_frames *frames, const struct epoch *epoch,
                              uint64_t number);
bool open_frames_is_past_jump(const struct open_frames *frames, const struct epoch *epoch,
                              uint64_t number);

/* May a frame of this number open now? A NULL epoch is one about to begin. */
bool open_frames_has_place(const struct open_frames *frames, const struct epoch *epoch,
                           uint64_t number, uint32_t n_asides);

/* Lets out every frame that is due, and ends the epochs that are over. */
void open_frames_settle(struct open_frames *frames);

/* One step of that, due or not. False if there is nothing left to let out or end. */
bool open_frames_force(struct open_frames *frames);

uint64_t open_frames_deadline_ns(const struct open_frames *frames);

/* When, by the real clock, a timeout that began at `active_ns` passes; UINT64_MAX while paused. */
uint64_t open_frames_expiry_ns(const struct open_frames *frames, uint64_t active_ns);

/* Adds to a counter and reports the cause. */
void open_frames_count(struct open_frames *frames, enum counter counter, uint64_t amount,
                       const char *cause, const struct pixhist_header *header);
