/* numbering.h - gives each message its position, from where its own front end was before.
 *
 * A header's run and frame are only labels: ids come again, counters wrap, and a module may be many
 * runs behind the others. So the daemon numbers the acquisitions itself, and follows each front end
 * through them. docs/protocol.md has the rules. Times are by the clock of the timeouts.
 *
 * An acquisition's frames go out in rising order, so a frame can go out twice only if a known id is
 * begun anew. Until ids are seen to come again, a front end can do that only if it has itself been
 * through that acquisition in its turn, or by a restart, which needs most pixels or half a second
 * in which nothing is accepted. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/assembly/front_ends.h"

enum {
    MAX_ACQUISITIONS = 1 << 16, /* That are remembered. Up to half of them may lie ahead. */
    MAX_GAPS = 8,
};

/* Numbers that the daemon has jumped over, from the first up to the second. */
struct gap {
    uint64_t from, to;
};

struct acquisition {
    uint64_t run;
    uint64_t sum; /* The acquisition that began its sum: itself, unless it is a restart. */
    uint64_t first, newest; /* The lowest and highest numbers that it has had. */
    uint64_t last;          /* Of the message that said LAST, if one has. */
    uint64_t passed;        /* The number up to which frames are out or skipped, if any is. */
    uint64_t heard_ns;
    uint64_t owed; /* The numbering_bit() of each front end that has gone past it out of turn. */
    uint32_t n_held;
    bool has_last, has_passed;
    bool has_begun;       /* A frame has gone out. */
    bool reuses_run;      /* An earlier one had its id. */
    bool is_unfinished;   /* It has been counted as such. */
    uint64_t attended_at; /* For builder_lane_left(). */
};

struct numbering {
    const struct assembly_config *config;
    const struct front_ends *front_ends;
    struct acquisition *history;
    uint64_t current, newest; /* The one whose frames go out, and the last to begin. */
    uint64_t highest_run;
    struct gap gaps[MAX_GAPS]; /* The current one's widest. */
    uint64_t now_ns;
    uint64_t n_joined;       /* Messages so far that have joined a frame. */
    uint64_t n_begun, n_out; /* Frames so far. */
};

/* False without memory. Free `history` either way. */
bool numbering_init(struct numbering *numbering, const struct assembly_config *config,
                    const struct front_ends *front_ends);

static inline struct acquisition *numbering_get(const struct numbering *numbering, uint64_t serial)
{
    return &numbering->history[serial % MAX_ACQUISITIONS];
}

/* The lowest number that may still go out in an acquisition. */
static inline uint64_t acquisition_next(const struct acquisition *acquisition)
{
    return acquisition->passed + acquisition->has_passed;
}

static inline bool numbering_knows(const struct numbering *numbering, uint64_t serial)
{
    return serial > 0 && numbering->newest - serial < MAX_ACQUISITIONS / 2;
}

/* Small front ends share a bit, which errs on the side of calling a message late. */
static inline uint64_t numbering_bit(const struct numbering *numbering, uint32_t first_pixel)
{
    const struct pixel_range shard = numbering->config->shard;
    const uint64_t pixel = first_pixel > shard.first ? first_pixel - shard.first : 0;
    return UINT64_C(1) << (pixel * 64 / shard.count);
}

/* Moves the track to the message. With the clock cut, its number is the chunk counter. Returns true
 * if the message began a restart. */
bool numbering_follow(struct numbering *numbering, struct track *track,
                      const struct pixhist_header *header);

/* After a front end's move between two acquisitions: notes those that it may still come back to. */
void numbering_note_move(struct numbering *numbering, uint64_t from, uint64_t to, uint64_t bit);

bool numbering_is_late(const struct numbering *numbering, struct position position);

/* Makes a later acquisition the current one, or notes a jump within that. */
void numbering_jump(struct numbering *numbering, struct position to);
