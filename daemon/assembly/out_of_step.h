/* out_of_step.h - what becomes of held messages when the front ends part ways: those that their own
 * front end has gone back on are dropped, and otherwise the side with more pixels wins. */
#pragma once
#include "daemon/assembly/open_frames.h"

#define OUT_OF_STEP "it is out of step: the detector did not follow its run and frame"

/* How long one side waits for the other. */
uint64_t out_of_step_patience_ns(const struct open_frames *frames);

/* Whether a held message's front end has since gone back to earlier frames. */
bool out_of_step_is_disowned(const struct open_frames *frames, const struct held *message);

/* Whether a held message is to be given up now, and under which counter. */
bool out_of_step(const struct open_frames *frames, const struct held *message);
enum counter out_of_step_counter(const struct open_frames *frames, const struct held *message);

/* Drops all such messages from the backlog, and forgets the acquisitions that only they began. */
void out_of_step_sift(struct open_frames *frames);

/* After a frame has gone out: decides about front ends that have long been elsewhere. */
void out_of_step_judge(struct open_frames *frames);

/* `track` has just gone on from acquisition `from`, perhaps to a new one. If it thereby passes over
 * some that are ahead of their time, its own goes before them. `bit` is its numbering_bit(). */
void out_of_step_order(struct open_frames *frames, struct track *track, uint64_t from, bool is_new,
                       uint64_t bit);

bool out_of_step_most_have_reached(const struct open_frames *frames, struct position position);
