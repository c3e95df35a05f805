/* front_ends.h - the shard's pixels, grouped by who sends them.
 *
 * A front end, here, is a range of pixels that have always come in one message. At first the whole
 * shard is one; a message that begins or ends inside one splits it. So the work for a message does
 * not grow with its pixels. */
#pragma once
#include "kernels/batch.h"

enum {
    DEAD_AFTER_FRAMES = 10, /* Gone out in a row without a message of the front end's. */
    NO_LANE = UINT8_MAX,
};

/* A frame's place in the order in which frames go out. */
struct position {
    uint64_t acquisition; /* Counts from 1; 0 for no position. */
    uint64_t number;
};

static inline bool position_is_before(struct position a, struct position b)
{
    return a.acquisition != b.acquisition ? a.acquisition < b.acquisition : a.number < b.number;
}

/* Where a front end is, and how it got there; see numbering.h. */
struct track {
    struct position at;     /* Of its latest message. */
    uint64_t since_ns;      /* When it got there, plus the time that its lane was held back. */
    uint64_t first, newest; /* Its lowest and highest numbers in that acquisition. */
    uint64_t time_ns;       /* And its latest time there, by the detector's clock. */
    struct position left;   /* Its latest in the acquisition that it was in before. */
    bool fell_back;         /* Its numbers have started again, with no LAST and no new run. */
    bool went_back;         /* It has returned to an earlier acquisition, and been late since. */

    bool is_late, is_in_gap;     /* The rest describe a row of late messages. */
    uint64_t alone_ns, n_joined; /* Since when the daemon's n_joined has stood at this. */
    uint64_t judged_ns;
    uint64_t n_begun, n_out; /* The daemon's at judged_ns, plus its own frames since. */
};

struct front_end {
    uint32_t count; /* Of pixels. The next front end lies this many entries on. */
    struct track track;
    uint64_t n_heard;    /* The number of its latest message among all; 0 before the first. */
    uint64_t blocked_ns; /* Its lane's, at that message. */
    uint8_t lane;
    bool is_gone;           /* Its lane has lost every connection since. */
    bool is_masked;         /* In all its pixels. */
    bool is_astray;         /* What it has waiting is to be dropped. */
    uint32_t n_absent;      /* Up to DEAD_AFTER_FRAMES. */
    uint32_t n_open;        /* Open frames that it has sent for. */
    uint32_t n_held;        /* Its messages that wait for their turn... */
    uint64_t held_ns;       /* ...and since when none has got it. */
    uint32_t n_held_frames; /* The frames of those that came after the next... */
    uint64_t turned_at;     /* ...which is the message with which it last went back. */

    struct position chunk; /* The clock cut: its latest message that joined a frame. */
    uint32_t next_part;    /* 0 if that one had no MORE. */
    uint16_t part;
};

/* Front ends that follow each other. */
struct front_end_span {
    struct front_end *begin, *end;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `one` is declared here. */
#define FOR_FRONT_ENDS(one, span)                                                                  \
    for (struct front_end *one = (span).begin; one < (span).end; one += one->count)
/* NOLINTEND(bugprone-macro-parentheses) */

struct front_ends {
    struct pixel_range shard;
    struct front_end_span all; /* An entry for each pixel; a front end has that of its first. */
    uint8_t *is_first, *mask;  /* For each pixel. */
};

/* False without memory; front_ends_clear() is due either way. */
bool front_ends_init(struct front_ends *table, struct pixel_range shard);
void front_ends_clear(struct front_ends *table);

/* Makes a front end begin at a pixel of the shard. Returns the pixel at which the one began that
 * has had it so far; that is `pixel` itself if nothing had to be split. */
uint32_t front_ends_split(struct front_ends *table, uint32_t pixel);

/* Makes one of several, like the first. None may have a message in an open frame or waiting. */
void front_ends_merge(struct front_ends *table, struct front_end_span span);

/* Those that a message covers, once they have been split for it. */
struct front_end_span front_ends_of(const struct front_ends *table,
                                    const struct pixhist_header *header);

void front_ends_set_mask(struct front_ends *table, const uint8_t *mask);

static inline bool front_end_is_live(const struct front_end *one)
{
    return one->n_absent < DEAD_AFTER_FRAMES;
}

/* Whether it has begun more frames than a ring holds, and none of them has gone out. */
static inline bool front_end_is_past_ring(const struct front_end *one, uint32_t n_slots)
{
    return one->n_open + one->n_held_frames > n_slots;
}

/* Whether to go from one position to another is to go back, and not just to be out of order. */
static inline bool position_turns_back(struct position from, struct position to, uint32_t n_slots)
{
    return position_is_before(to, from) &&
           (to.acquisition != from.acquisition || from.number - to.number > n_slots);
}
