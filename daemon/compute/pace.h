/* pace.h - which frames get results, under publish.rate and publish.every. Pure logic. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct pace {
    uint64_t period_ns; /* 0 for no limit. */
    uint32_t every;
};

/* `*last_ns` is when the last results were due; it starts at 0. Frames seldom come just then, so a
 * little lateness is not passed on to the next. */
static inline bool pace_allows(struct pace pace, uint64_t *last_ns, uint64_t frame, uint64_t now_ns)
{
    const uint64_t due_ns = *last_ns ? *last_ns + pace.period_ns : now_ns;
    if (frame % pace.every != 0 || now_ns < due_ns) {
        return false;
    }
    *last_ns = now_ns - due_ns < pace.period_ns / 2 ? due_ns : now_ns;
    return true;
}
