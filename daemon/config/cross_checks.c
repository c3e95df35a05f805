#include "daemon/config/cross_checks.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "daemon/config/sources.h"
#include "kernels/backend.h"
#include "support/net/endpoint.h"
#include "support/numbers.h"

static int check_detector(struct settings *s, struct error *error)
{
    const uint64_t n_pixels = (uint64_t)s->detector.rows * s->detector.columns;
    if (n_pixels > MAX_PIXELS) {
        return sources_refuse(s->sources, "detector.rows detector.columns", error,
                              "%u rows of %u columns are %" PRIu64 " pixels; allowed: up to %d",
                              s->detector.rows, s->detector.columns, n_pixels, MAX_PIXELS);
    }
    const uint32_t last = (uint32_t)n_pixels - 1;
    if (s->detector.first_pixel > last) {
        return sources_refuse(s->sources, "detector.first_pixel", error,
                              "%u is outside the detector; allowed: 0 to %u",
                              s->detector.first_pixel, last);
    }
    const uint32_t room = last + 1 - s->detector.first_pixel;
    if (s->detector.pixel_count == (uint32_t)SETTING_AUTO) {
        s->detector.pixel_count = room;
    }
    if (s->detector.pixel_count > room) {
        return sources_refuse(s->sources, "detector.pixel_count", error,
                              "%u pixels from %u on run past the detector's end; allowed: 1 to %u",
                              s->detector.pixel_count, s->detector.first_pixel, room);
    }
    const struct pixel_list mask = s->detector.mask;
    if (mask.n_pixels && mask.pixels[mask.n_pixels - 1] > last) {
        return sources_refuse(s->sources, "detector.mask", error,
                              "pixel %u is outside the detector; allowed: 0 to %u",
                              mask.pixels[mask.n_pixels - 1], last);
    }
    return 0;
}

static int check_events(struct settings *s, struct error *error)
{
    const int low = (int)s->events.bin_shift;
    const int high = low + (s->events.bin_bits == SETTING_AUTO ? 0 : s->events.bin_bits - 1);
    const int flag = s->events.flag_bit == SETTING_AUTO ? 31 : s->events.flag_bit;
    if (high > 31) {
        return sources_refuse(s->sources, "events.bin_bits", error,
                              "%d bits from bit %d on overrun a 32-bit word; allowed: 1 to %d",
                              s->events.bin_bits, low, 32 - low);
    }
    if (s->events.flag_means != FLAG_MEANS_NONE && flag >= low && flag <= high) {
        return sources_refuse(s->sources, "events.flag_bit events.bin_bits events.bin_shift", error,
                              "events.flag_bit %d lies in the bin's bits, %d to %d; allowed: a bit "
                              "outside them, or events.flag_means = \"none\"",
                              flag, low, high);
    }
    if (s->events.ignore_value & ~s->events.ignore_mask) {
        return sources_refuse(
            s->sources, "events.ignore_value", error,
            "no word can match 0x%X; allowed: bits within events.ignore_mask, 0x%X",
            s->events.ignore_value, s->events.ignore_mask);
    }
    return 0;
}

static int check_gate(struct settings *s, struct error *error)
{
    const uint32_t last = s->detector.bins - 1;
    if (s->peaks.last_bin == (uint32_t)SETTING_AUTO) {
        s->peaks.last_bin = last;
    }
    if (MAX(s->peaks.first_bin, s->peaks.last_bin) > last) {
        return sources_refuse(s->sources,
                              s->peaks.last_bin > last ? "peaks.last_bin" : "peaks.first_bin",
                              error, "%u is past the last of detector.bins; allowed: 0 to %u",
                              MAX(s->peaks.first_bin, s->peaks.last_bin), last);
    }
    if (s->peaks.first_bin > s->peaks.last_bin) {
        return sources_refuse(s->sources, "peaks.first_bin peaks.last_bin", error,
                              "the gate from bin %u to %u is empty; allowed: peaks.first_bin up to "
                              "peaks.last_bin",
                              s->peaks.first_bin, s->peaks.last_bin);
    }
    return 0;
}

static int check_pool(struct settings *s, struct error *error)
{
    if (s->peaks.pool % 2 == 0) {
        return sources_refuse(s->sources, "peaks.pool", error,
                              "%u pixels have no middle one; allowed: an odd number, 1 to %d",
                              s->peaks.pool, BACKEND_MAX_POOL);
    }
    return 0;
}

static int check_calibration(struct settings *s, struct error *error)
{
    if (s->calibration.file && !(isnan(s->calibration.scale) && isnan(s->calibration.offset))) {
        return sources_refuse(s->sources, "calibration.file calibration.scale calibration.offset",
                              error,
                              "there are two calibrations; allowed: calibration.file, or "
                              "calibration.scale and .offset, with the other set to \"none\"");
    }
    if (s->calibration.scale == 0) {
        return sources_refuse(
            s->sources, "calibration.scale", error,
            "0 gives every peak one value; allowed: any other number, or \"none\"");
    }
    return 0;
}

static int check_lanes(struct settings *s, struct error *error)
{
    const size_t n_lanes = s->ingest.bind.n_items + s->ingest.connect.n_items;
    if (n_lanes < 1 || n_lanes > MAX_LANES) {
        return sources_refuse(s->sources, "ingest.bind ingest.connect", error,
                              "ingest.bind and ingest.connect hold %zu endpoints; allowed: 1 to %d",
                              n_lanes, MAX_LANES);
    }
    for (size_t i = 0; i < s->ingest.connect.n_items; i++) {
        const char *endpoint = s->ingest.connect.items[i];
        if (endpoint_has_any_host(endpoint) || endpoint_has_any_port(endpoint)) {
            return sources_refuse(s->sources, "ingest.connect", error,
                                  "%s has a wildcard; allowed: the front end's own host and port",
                                  endpoint);
        }
    }
    for (size_t i = 0; s->ingest.security.key_file && i < s->ingest.bind.n_items; i++) {
        if (endpoint_is_udp(s->ingest.bind.items[i])) {
            return sources_refuse(s->sources, "ingest.key_file ingest.bind", error,
                                  "%s would take events from anybody, since UDP has no CURVE; "
                                  "allowed: udp:// in ingest.bind, or ingest.key_file, not both",
                                  s->ingest.bind.items[i]);
        }
    }
    if (s->ingest.queue == 0) {
        s->ingest.queue = (uint32_t)(GIB / MIB) / s->frames.slot_mib;
    }
    return 0;
}

struct endpoint_use {
    const char *key, *endpoint;
};

static size_t add_uses(struct endpoint_use *uses, const char *key, struct string_list list)
{
    for (size_t i = 0; i < list.n_items; i++) {
        uses[i] = (struct endpoint_use){key, list.items[i]};
    }
    return list.n_items;
}

static int check_endpoints_differ(struct settings *s, struct error *error)
{
    struct endpoint_use uses[3 + MAX_LANES] = {
        {"control.bind", s->control.bind},
        {"publish.bind", s->publish.bind},
        {"publish.bulk_bind", s->publish.bulk_bind},
    };
    size_t n_uses = s->publish.bulk_bind ? 3 : 2;
    n_uses += add_uses(uses + n_uses, "ingest.bind", s->ingest.bind);
    n_uses += add_uses(uses + n_uses, "ingest.connect", s->ingest.connect);
    for (size_t i = 0; i < n_uses; i++) {
        for (size_t j = 0; j < i && !endpoint_has_any_port(uses[i].endpoint); j++) {
            if (strcmp(uses[i].endpoint, uses[j].endpoint) == 0) {
                char keys[64];
                snprintf(keys, sizeof(keys), "%s %s", uses[i].key, uses[j].key);
                return sources_refuse(s->sources, keys, error,
                                      "%s is in %s and again in %s; allowed: each endpoint once",
                                      uses[i].endpoint, uses[j].key, uses[i].key);
            }
        }
    }
    return 0;
}

static int check_control(struct settings *s, struct error *error)
{
    if (endpoint_is_local(s->control.bind) || s->control.security.key_file ||
        s->control.allow_insecure) {
        return 0;
    }
    return sources_refuse(
        s->sources, "control.bind", error,
        "%s would take commands from any host; allowed: a loopback or ipc endpoint, "
        "CURVE with control.key_file, or control.allow_insecure = true",
        s->control.bind);
}

/* Asked for every core, the kernel grants those that are online and in the process's cpuset. That
 * is more than the inherited mask, which leaves out isolated cores. */
static void *find_allowed_cores(void *allowed)
{
    memset(allowed, 0xff, sizeof(cpu_set_t));
    sched_setaffinity(0, sizeof(cpu_set_t), allowed);
    sched_getaffinity(0, sizeof(cpu_set_t), allowed);
    return NULL;
}

/* libzmq aborts the process if its thread is pinned to a core that the kernel refuses. */
static int check_core_list(struct settings *s, const char *key, struct core_list list,
                           struct error *error)
{
    if (list.n_cores == 0) {
        return 0;
    }
    cpu_set_t allowed;
    struct thread probe = {0}; /* So that the caller's own mask stays as it is. */
    int result =
        thread_start(&probe, "cores", (struct core_list){0}, find_allowed_cores, &allowed, error);
    thread_join(&probe);
    for (size_t i = 0; result == 0 && i < list.n_cores; i++) {
        if (!CPU_ISSET(list.cores[i], &allowed)) {
            result =
                sources_refuse(s->sources, key, error,
                               "core %u does not exist, or is closed to this process; allowed: "
                               "the %d online cores of its cpuset, counted from 0",
                               list.cores[i], CPU_COUNT(&allowed));
        }
    }
    return result;
}

static int check_cores(struct settings *s, struct error *error)
{
    cpu_set_t inherited;
    CPU_ZERO(&inherited);
    sched_getaffinity(getpid(), sizeof(inherited), &inherited);
    if (s->compute.threads == 0) {
        const size_t n_listed = s->compute.cores.n_cores;
        s->compute.threads =
            (uint32_t)(n_listed ? n_listed : (size_t)MAX(CPU_COUNT(&inherited), 1));
    }
    int result = check_core_list(s, "ingest.cores", s->ingest.cores, error);
    if (result == 0) {
        result = check_core_list(s, "compute.cores", s->compute.cores, error);
    }
    return result ? result : check_core_list(s, "publish.cores", s->publish.cores, error);
}

int cross_checks_apply(struct settings *settings, struct error *error)
{
    static int (*const RULES[])(struct settings *, struct error *) = {
        check_detector, check_events,           check_gate,    check_pool,  check_calibration,
        check_lanes,    check_endpoints_differ, check_control, check_cores,
    };
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(RULES); i++) {
        result = RULES[i](settings, error);
    }
    return result;
}
