#include "tools/cli/stop.h"

#include <signal.h>
#include <stdatomic.h>

#include "support/clock.h"
#include "support/numbers.h"

enum {
    NAP_MS = 50,
};

static atomic_bool requested;

static void on_signal(int number)
{
    (void)number;
    requested = true;
}

void stop_on_signals(void)
{
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

void stop_request(void)
{
    requested = true;
}

bool stop_requested(void)
{
    return requested;
}

bool stop_sleep_until(uint64_t deadline_ns)
{
    for (uint64_t now_ns; !requested && (now_ns = clock_now_ns()) < deadline_ns;) {
        const struct timespec until = clock_timespec(MIN(deadline_ns, now_ns + NAP_MS * NS_PER_MS));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
    return !requested;
}
