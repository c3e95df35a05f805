/* assembly_rig.h - an assembly of four pixels, driven one message at a time. */
#pragma once
#include "tests/testing.h"

#include "daemon/assembly/builder.h"

enum {
    RIG_PIXELS = 4,
    RIG_PER_PIXEL = 2,    /* Events in a message. */
    RIG_SLOT_BYTES = 256, /* Holds three messages. */
    RIG_TIMEOUT_MS = 100,
};

/* A message. Unless it names pixels, it covers all. */
struct note {
    uint64_t run, frame, time_ns;
    struct pixel_range pixels;
    uint16_t part, flags;
    uint8_t lane;
};

#define LEFT .pixels = {0, 2}
#define RIGHT .pixels = {2, 2}
#define ONE .pixels = {3, 1}
#define OTHERS .pixels = {0, 3}
#define offer(...) rig_offer((struct note){__VA_ARGS__})
#define send(...) assert_true(offer(__VA_ARGS__))
#define assert_waits(...) assert_false(offer(__VA_ARGS__))
#define assert_counter(counter, amount)                                                            \
    assert_int_equal(rig_builder.frames.counters.value[counter], amount)
#define assert_out(frames) assert_string_equal(rig_collect(), frames)

extern struct builder rig_builder;

/* Only n_slots, period_ns, drop and, if set, the shard, the backlog and the counter are taken from
 * the config. */
void rig_start(struct assembly_config config);
int rig_stop(void **state); /* A cmocka teardown. */

/* Offers the message, and commits it. False if its lane has to wait. */
bool rig_offer(struct note note);
void rig_pass_ms(uint64_t ms);
void rig_pause_ms(uint64_t ms); /* In which the daemon does not run. */

/* Takes and releases the finished frames, and describes them as in "7 1:0L[..mm]": frame 7 of run
 * 0, then frame 0 of run 1, which is its last and whose right half is missing ("n": no chunk). */
const char *rig_collect(void);
