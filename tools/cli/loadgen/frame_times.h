/* frame_times.h - the detector's clock, which gives all modules the same `time_ns` for a frame: the
 * Unix time at which the first of them sent it. The times rise strictly with the ticks (faults.h).
 * So they tell frames apart, even where run ids and frame numbers come again. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FRAME_TIMES_KEPT = 1 << 17,
};

/* Zero it, and initialise the mutex. */
struct frame_times {
    pthread_mutex_t mutex;
    uint64_t n_ticks, newest_ns;
    uint64_t unix_ns[FRAME_TIMES_KEPT];
    /* By clock_now_ns(), when a module last began to send its final message of the tick. */
    _Atomic uint64_t last_send_ns[FRAME_TIMES_KEPT];
};

/* Any thread may call it. Returns 0, the protocol's "no time", for a tick that is too old. */
uint64_t frame_times_of(struct frame_times *times, uint64_t tick);

/* The times of the latest frames that were published. Zero it before use. */
struct published_times {
    uint64_t count, newest_ns;
    uint64_t forgotten_ns; /* The highest that has made room for another. */
    uint64_t unix_ns[FRAME_TIMES_KEPT];
};

/* Notes a frame's time, and says whether it has come before or is too old to tell. 0 never has. */
bool published_times_add(struct published_times *times, uint64_t unix_ns);
