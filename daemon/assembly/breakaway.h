/* breakaway.h - settles it when the front ends part ways.
 *
 * A breakaway is the open frames of a later epoch, or those past a jump. As a rule the other front
 * ends follow it within moments. If they go on as before instead, it can wait for them, provided
 * that this holds up nobody else and that they can be expected. Otherwise one side is out of step:
 * the breakaway is dropped, or the others become late. */
#pragma once
#include "daemon/assembly/open_frames.h"

enum {
    BREAKAWAY_OVERTAKES = 4,      /* The others may always open one frame fewer than this. */
    BREAKAWAY_PATIENCE_MS = 1000, /* How long another run waits on a lane of its own. */
    BREAKAWAY_MAX_LEAD = 10000,   /* In frames: the longest jump that does. */
};

/* Is such a frame part of one? */
bool breakaway_holds(const struct open_frames *frames, const struct epoch *epoch, uint64_t number);

/* Would the message join one, or start one? */
bool breakaway_is_ahead(const struct open_frames *frames, const struct pixhist_header *header);

/* A message has joined such a frame. */
void breakaway_note_lane(struct open_frames *frames, const struct epoch *epoch, uint64_t number,
                         const void *lane);

/* A frame has opened that is part of none. Epochs may move, and frames go out. */
void breakaway_overtake(struct open_frames *frames);
