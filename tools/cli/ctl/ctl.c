/* ctl.c - `pixhist ctl`: one request to the daemon's control socket. */
#include <errno.h>
#include <inttypes.h>
#include <pixhist.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "daemon/config/sources.h"
#include "daemon/config/value.h"
#include "support/clock.h"
#include "support/net/client.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/ctl/snapshot_file.h"
#include "tools/cli/ctl/summary.h"
#include "tools/cli/json_text.h"
#include "tools/cli/status_reply.h"

struct ctl {
    struct client_control control;
    struct text_list operands; /* The command, then its arguments. */
    bool json;
    const char *nexus_path;
    struct nexus_options files;
    json_t *request, *reply; /* A verb that prints its own JSON takes the reply away. */
    zmq_msg_t attachment;
};

/* ---- status ---- */

static void print_topics(const json_t *topics)
{
    printf("%-9s%s", "topics", json_array_size(topics) ? "" : " none");
    for (size_t i = 0; i < json_array_size(topics); i++) {
        const char *topic = json_string_value(json_array_get(topics, i));
        printf(" %s", topic ? topic : "?");
    }
    putchar('\n');
}

static void print_counters(const json_t *status)
{
    const struct counters counters = status_counters(status);
    const int64_t unplaced = (int64_t)counters_unplaced(&counters);
    if (unplaced) {
        printf("ledger    %" PRId64 " events %s\n\n", unplaced,
               status_is_idle(status) ? "UNACCOUNTED FOR" : "in frames under way");
    } else {
        puts("ledger    balanced\n");
    }
    for (int i = 0; i < N_COUNTERS; i++) {
        printf("%-20s%16" PRIu64 "%s\n", COUNTERS[i].name, counters.value[i],
               COUNTERS[i].is_loss && counters.value[i] ? "  <- loss" : "");
    }
}

static int show_status(struct ctl *ctl, struct error *error)
{
    (void)error;
    const json_t *status = ctl->reply;
    if (ctl->json) {
        return 0;
    }
    const char *fallback = status_text(status, "fallback");
    printf("daemon    pixhistd %s, up for %.0f s\n", status_text(status, "daemon_version"),
           status_number(status, "uptime_s"));
    printf("back end  %s on %s%s%s\n", status_text(status, "backend"),
           status_text(status, "device"), *fallback ? ", because " : "", fallback);
    printf("detector  %.0f x %.0f pixels, %.0f bins\n",
           status_number(status, "config.detector.rows"),
           status_number(status, "config.detector.columns"),
           status_number(status, "config.detector.bins"));
    printf("state     %s, %.1f frames/s\n", status_text(status, "state"),
           status_number(status, "frames_per_second"));
    printf("latency   p50 %.3f ms, p99 %.3f ms\n",
           status_number(status, "latency_ns.p50") / NS_PER_MS,
           status_number(status, "latency_ns.p99") / NS_PER_MS);
    printf("ring      %.0f of %.0f slots in use\n", status_number(status, "ring.used"),
           status_number(status, "ring.size"));
    print_topics(json_object_get(status, "topics"));
    print_counters(status);
    return 0;
}

/* ---- set ---- */

/* Reads a value as `pixhistd -s` does, so a relative path starts from this program's working
 * directory. Bad values are left for the daemon to refuse. */
static json_t *read_value(const char *key, const char *text)
{
    struct error unheard;
    const struct setting *setting = setting_find(key, &unheard);
    if (!setting || strcmp(text, "null") == 0) {
        return json_null();
    }
    json_t *typed = sources_read_typed(setting, text);
    json_t *plain = value_check(setting, typed, NULL, &unheard);
    json_decref(plain ? typed : NULL);
    return plain ? plain : typed;
}

static int prepare_set(struct ctl *ctl)
{
    json_t *values = json_object();
    json_object_set_new(ctl->request, "values", values);
    for (size_t i = 1; i < ctl->operands.count; i++) {
        const char *text = ctl->operands.text[i];
        const char *equals = strchr(text, '=');
        if (!equals || equals == text) {
            return options_refuse("ctl", "set takes KEY=VALUE, not '%s'", text);
        }
        char key[128];
        snprintf(key, sizeof(key), "%.*s", (int)strcspn(text, " ="), text);
        if (json_object_set_new(values, key,
                                read_value(key, equals + 1 + strspn(equals + 1, " ")))) {
            return options_refuse("ctl", "'%s' is not UTF-8", text);
        }
    }
    return OPTIONS_PARSED;
}

static int show_done(struct ctl *ctl, struct error *error)
{
    (void)error;
    if (!ctl->json) {
        puts("ok");
    }
    return 0;
}

/* ---- snapshot and get ---- */

static int save(zmq_msg_t *map, const char *path, bool force, struct error *error)
{
    FILE *file = fopen(path, force ? "we" : "wxe");
    if (!file) {
        return error_set(error, errno, "cannot create %s: %s%s", path, strerror(errno),
                         errno == EEXIST ? "; --force overwrites it" : "");
    }
    const bool written = fwrite(zmq_msg_data(map), zmq_msg_size(map), 1, file) == 1;
    if (fclose(file) || !written) {
        return error_set(error, errno, "cannot write %s, which is incomplete: %s", path,
                         strerror(errno));
    }
    return 0;
}

/* Decodes the reply's map, and saves it if the operand with this index names a file. */
static int take_map(struct ctl *ctl, size_t operand, struct pixhist_value *map, struct error *error)
{
    const char *fault =
        pixhist_map_decode(map, zmq_msg_data(&ctl->attachment), zmq_msg_size(&ctl->attachment));
    if (fault) {
        return error_set(error, EBADMSG, "cannot read the daemon's reply: %s", fault);
    }
    return ctl->operands.count > operand
               ? save(&ctl->attachment, ctl->operands.text[operand], ctl->files.overwrite, error)
               : 0;
}

static int prepare_get(struct ctl *ctl)
{
    const char *topic = ctl->operands.text[1];
    return json_object_set_new(ctl->request, "topic", json_string(topic))
               ? options_refuse("ctl", "'%s' is not UTF-8", topic)
               : OPTIONS_PARSED;
}

static int show_topic(struct ctl *ctl, struct error *error)
{
    struct pixhist_value map;
    const int result = take_map(ctl, 2, &map, error);
    if (result) {
        return result;
    }
    if (!ctl->json) {
        return summary_print(ctl->operands.text[1], map, error);
    }
    json_text_print_reply(stdout, map);
    putchar('\n');
    json_decref(ctl->reply);
    ctl->reply = NULL;
    return 0;
}

static uint64_t total_of(struct pixhist_array histograms)
{
    uint64_t total = 0;
    for (size_t i = 0; i < histograms.shape[0] * histograms.shape[1]; i++) {
        total += pixhist_array_uint(&histograms, i);
    }
    return total;
}

static void show_figure(struct ctl *ctl, const char *key, uint64_t value)
{
    if (!ctl->json) {
        printf("%-13s%" PRIu64 "\n", key, value);
        return;
    }
    char digits[24]; /* A run number may be past what jansson's integers hold. */
    snprintf(digits, sizeof(digits), "%" PRIu64, value);
    json_object_set_new(ctl->reply, key,
                        value > INT64_MAX ? json_string(digits) : json_integer((json_int_t)value));
}

static int show_snapshot(struct ctl *ctl, struct error *error)
{
    static const char *const KEYS[] = {"run",     "frame", "first_frame", "frames",     "rows",
                                       "columns", "bins",  "first_pixel", "pixel_count"};
    struct pixhist_value map;
    int result = take_map(ctl, 1, &map, error);
    if (!result && ctl->nexus_path) {
        result = snapshot_file_write(ctl->nexus_path, ctl->files, map, &ctl->control, error);
    }
    if (result) {
        return result;
    }
    for (size_t i = 0; i < ARRAY_SIZE(KEYS); i++) {
        show_figure(ctl, KEYS[i], pixhist_get(map, KEYS[i]).uint);
    }
    show_figure(ctl, "valid", total_of(pixhist_get(map, "valid").array));
    show_figure(ctl, "invalid", total_of(pixhist_get(map, "invalid").array));
    show_figure(ctl, "bytes", zmq_msg_size(&ctl->attachment));
    return 0;
}

/* ---- The command ---- */

static const struct verb {
    const char *name, *arguments;
    size_t min_arguments, max_arguments;
    int (*prepare)(struct ctl *ctl); /* Returns OPTIONS_PARSED or EX_USAGE. */
    int (*show)(struct ctl *ctl, struct error *error);
} VERBS[] = {
    {"status", "no argument", 0, 0, NULL, show_status},
    {"reset", "no argument", 0, 0, NULL, show_done},
    {"set", "KEY=VALUE...", 1, SIZE_MAX, prepare_set, show_done},
    {"snapshot", "one FILE at most", 0, 1, NULL, show_snapshot},
    {"get", "a TOPIC, and one FILE at most", 1, 2, prepare_get, show_topic},
};

static int ask(struct ctl *ctl, const struct verb *verb)
{
    struct error error;
    ctl->control.zmq = zmq_ctx_new();
    zmq_msg_init(&ctl->attachment);
    int result = client_request(&ctl->control, ctl->request, &ctl->reply, &ctl->attachment, &error);
    if (!result) {
        result = verb->show(ctl, &error);
    }
    if (result && result != -EREMOTEIO) {
        /* A script gets the same form of error whether the daemon or this program found the
         * fault. */
        json_decref(ctl->reply);
        ctl->reply = json_pack("{sb so?}", "ok", false, "error", json_string(error.text));
    }
    if (ctl->json && ctl->reply) {
        json_dumpf(ctl->reply, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        putchar('\n');
    }
    json_decref(ctl->reply);
    zmq_msg_close(&ctl->attachment);
    zmq_ctx_term(ctl->control.zmq);
    return command_status(result, &error);
}

static int run_verb(struct ctl *ctl, const struct verb *verb)
{
    const size_t n_arguments = ctl->operands.count - 1;
    if (n_arguments < verb->min_arguments || n_arguments > verb->max_arguments) {
        return options_refuse("ctl", "%s takes %s", verb->name, verb->arguments);
    }
    if (ctl->nexus_path && verb->show != show_snapshot) {
        return options_refuse("ctl", "--nexus goes with snapshot, not with %s", verb->name);
    }
    if (ctl->files.compress && !ctl->nexus_path) {
        return options_refuse("ctl", "--compress goes with snapshot --nexus");
    }
    ctl->request = json_pack("{ss}", "command", verb->name);
    int status = verb->prepare ? verb->prepare(ctl) : OPTIONS_PARSED;
    status = status == OPTIONS_PARSED ? ask(ctl, verb) : status;
    json_decref(ctl->request);
    return status;
}

int ctl_main(int argc, char **argv)
{
    struct ctl ctl = {.control = {.endpoint = CLIENT_CONTROL_ENDPOINT}};
    double timeout_s = 5;
    const struct option_spec options[] = {
        option_text("control", &ctl.control.endpoint, "ENDPOINT", "the daemon's control socket"),
        CLIENT_KEY_OPTIONS(&ctl.control.keys),
        option_real("timeout", &timeout_s, 0.01, 1e6, "seconds to wait for the reply"),
        option_flag("json", &ctl.json, "print the reply as JSON"),
        option_text("nexus", &ctl.nexus_path, "FILE", "save the snapshot as a NeXus HDF5 file"),
        option_with_letter('z', option_flag("compress", &ctl.files.compress,
                                            "compress that file's arrays with gzip")),
        option_with_letter('f', option_flag("force", &ctl.files.overwrite, "overwrite files")),
        {0},
    };
    const char *about =
        "Sends one request to pixhistd.\n\nCommands:\n"
        "  status            state, rate, latency and counters; settings too with "
        "--json\n"
        "  reset             empty the sum\n"
        "  set KEY=VALUE...  change live settings, all or none\n"
        "  snapshot [FILE]   describe the sum's histograms, and save them as CBOR\n"
        "  get TOPIC [FILE]  describe a result such as map/counts, and save it as CBOR";
    const struct usage usage = {"ctl", "COMMAND [ARGUMENT]...", 1, SIZE_MAX, about, options};
    const int status = options_parse(&usage, argc, argv, &ctl.operands);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    signal(SIGXFSZ, SIG_IGN);
    ctl.control.timeout_ms = (int)(timeout_s * 1000);
    for (size_t i = 0; i < ARRAY_SIZE(VERBS); i++) {
        if (strcmp(ctl.operands.text[0], VERBS[i].name) == 0) {
            return run_verb(&ctl, &VERBS[i]);
        }
    }
    return options_refuse("ctl", "'%s' is not status, reset, set, snapshot or get",
                          ctl.operands.text[0]);
}
