/* Drives frame assembly through many random fault schedules, or through one, step by step. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tests/simulation/world.h"

enum {
    MAX_SHOWN = 10,
};

static const char USAGE[] = "Usage: simulate_assembly COUNT [FIRST_SEED]\n"
                            "Plays a storm and a scan for each of COUNT seeds.\n"
                            "With a COUNT of 1, prints every step.\n";

static bool read_number(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end;
}

static void show(const struct schedule *schedule, const char *fault)
{
    const struct assembly_config *config = &schedule->config;
    printf("seed %" PRIu64 ": %s (%s; by %s, %s, ring %u, timeout %" PRIu64
           " ms, %u modules on %u lanes",
           schedule->seed, fault,
           schedule->is_scan ? "scan"
           : schedule->mild  ? "mild storm"
                             : "wild storm",
           config->period_ns ? "clock" : "number", config->drop ? "drop" : "block", config->n_slots,
           config->timeout_ns / NS_PER_MS, schedule->n_modules, schedule->n_lanes);
    for (enum fault kind = 0; kind < N_FAULTS; kind++) {
        if (schedule->has[kind]) {
            printf("; %s", FAULT_NAMES[kind]);
        }
    }
    puts(")");
}

int main(int argc, char **argv)
{
    static struct schedule schedule;
    uint64_t count, first_seed = 0;
    if (argc < 2 || argc > 3 || !read_number(argv[1], &count) ||
        (argc == 3 && !read_number(argv[2], &first_seed))) {
        fputs(USAGE, stderr);
        return EX_USAGE;
    }
    mallopt(M_MMAP_THRESHOLD, MIB); /* Or every schedule would clear the whole history of runs. */
    struct counters totals = {0};
    uint64_t n_failed = 0;
    for (uint64_t i = 0; i < 2 * count; i++) {
        (i % 2 ? schedule_draw_scan : schedule_draw_storm)(&schedule, first_seed + i / 2);
        if (count == 1) {
            show(&schedule, "begins");
        }
        const char *fault = world_play(&schedule, &totals, count == 1);
        if (fault && n_failed++ < MAX_SHOWN) {
            show(&schedule, fault);
        }
    }
    char losses[COUNTERS_LIST_BYTES];
    counters_list_losses(&totals, losses);
    printf("%" PRIu64 " of %" PRIu64 " schedules failed. They had %" PRIu64 " messages, %" PRIu64
           " frames and %" PRIu64 " restarts; losses: %s\n",
           n_failed, 2 * count, totals.value[MESSAGES_RECEIVED], totals.value[FRAMES_PUBLISHED],
           totals.value[RESTARTS], losses);
    return n_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
