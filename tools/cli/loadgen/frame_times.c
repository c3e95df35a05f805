#include "tools/cli/loadgen/frame_times.h"

#include "support/clock.h"
#include "support/numbers.h"

uint64_t frame_times_of(struct frame_times *times, uint64_t tick)
{
    pthread_mutex_lock(&times->mutex);
    while (times->n_ticks <= tick) {
        const uint64_t now_ns = clock_unix_ns();
        times->newest_ns = MAX(now_ns, times->newest_ns + 1);
        times->unix_ns[times->n_ticks++ % FRAME_TIMES_KEPT] = times->newest_ns;
    }
    const uint64_t unix_ns =
        times->n_ticks - tick <= FRAME_TIMES_KEPT ? times->unix_ns[tick % FRAME_TIMES_KEPT] : 0;
    pthread_mutex_unlock(&times->mutex);
    return unix_ns;
}

static bool has_time(const struct published_times *times, uint64_t unix_ns)
{
    for (uint64_t age = 1; age <= MIN(times->count, FRAME_TIMES_KEPT); age++) {
        if (times->unix_ns[(times->count - age) % FRAME_TIMES_KEPT] == unix_ns) {
            return true;
        }
    }
    return unix_ns <= times->forgotten_ns;
}

bool published_times_add(struct published_times *times, uint64_t unix_ns)
{
    if (!unix_ns) {
        return false;
    }
    const bool is_repeat = unix_ns <= times->newest_ns && has_time(times, unix_ns);
    uint64_t *place = &times->unix_ns[times->count++ % FRAME_TIMES_KEPT];
    times->forgotten_ns = MAX(times->forgotten_ns, *place);
    times->newest_ns = MAX(times->newest_ns, unix_ns);
    *place = unix_ns;
    return is_repeat;
}
