/* sim.c - `pixhist sim`: a front end whose true peaks are known. */
#include "tools/cli/commands.h"
#include "tools/cli/loadgen/load_options.h"
#include "tools/cli/loadgen/report.h"
#include "tools/cli/stop.h"

struct sim {
    struct load load;
    struct text_list to;
    struct push_socket_settings push;
    const char *from;
    struct client_control control;
    bool verify, json;
    double min_found;

    struct sender_totals sent;
    struct send_log *log;
    struct observation seen;
};

static int parse(struct sim *sim, int argc, char **argv)
{
    const struct option_spec own[] = {
        option_texts("to", &sim->to, "ENDPOINT",
                     "where to send; repeat it for more connections, each with its own thread "
                     "(default " CLIENT_INGEST_ENDPOINT ")"),
        option_flag("bind", &sim->push.bind, "bind the endpoints, for ingest.connect"),
        PUSH_DATAGRAM_OPTION(&sim->push),
        CLIENT_KEY_OPTIONS(&sim->push.keys),
        option_real("timeout", &sim->push.timeout_s, 0.01, 1e6,
                    "give up on a daemon that takes or says nothing for this many seconds"),
        option_flag(
            "verify", &sim->verify,
            "compare the daemon's results and counters with what was sent; exit 1 on a miss"),
        option_text("from", &sim->from, "ENDPOINT", "for --verify: the daemon's results"),
        option_text("control", &sim->control.endpoint, "ENDPOINT", "for --verify: its control"),
        option_real("min-found", &sim->min_found, 0, 1,
                    "for --verify: the share of true returns to be found within one bin"),
        option_flag("json", &sim->json, "print the summary as JSON"),
        {0},
    };
    struct option_spec options[LOAD_OPTIONS_CAPACITY];
    load_options(options, own, &sim->load);
    const char *about = "Sends simulated events with known peaks to pixhistd, until a limit or a "
                        "signal, and says\nwhat it sent. The defaults are the reference load.";
    const struct usage usage = {"sim", "", 0, 0, about, options};
    const int status = options_parse(&usage, argc, argv, NULL);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    if (!sim->to.count) {
        sim->to.text[sim->to.count++] = CLIENT_INGEST_ENDPOINT;
    }
    sim->control.keys = sim->push.keys;
    sim->control.timeout_ms = (int)(sim->push.timeout_s * 1000);
    struct error error;
    return load_settle(&sim->load, sim->to.count, &error) ? options_refuse("sim", "%s", error.text)
                                                          : OPTIONS_PARSED;
}

static int run_sender(struct sim *sim, struct sender *sender, struct error *error)
{
    int result = sim->verify ? sender_keep_log(sender, &sim->log, error) : 0;
    if (result) {
        return result;
    }
    result = sender_start(sender, error);
    if (result) {
        return result;
    }
    return sender_finish(sender, &sim->sent, error);
}

static int send_load(struct sim *sim, struct error *error)
{
    struct sender *sender;
    int result = sender_create(&sender, &sim->load, &sim->to, &sim->push, error);
    if (result) {
        return result;
    }
    result = run_sender(sim, sender, error);
    sender_destroy(sender);
    return result;
}

static int send_and_verify(struct sim *sim, struct error *error)
{
    struct verifier *verifier;
    int result =
        verifier_create(&verifier, &sim->load, sim->from, &sim->control, VERIFY_FRAMES_ONLY, error);
    if (result) {
        return result;
    }
    result = send_load(sim, error);
    if (!result) {
        result = verifier_finish(verifier, sim->sent.messages, &sim->seen, error);
    }
    verifier_destroy(verifier);
    return result;
}

static int run(struct sim *sim, struct error *error)
{
    if (!sim->verify) {
        return send_load(sim, error);
    }
    sim->control.zmq = zmq_ctx_new();
    const int result = send_and_verify(sim, error);
    zmq_ctx_term(sim->control.zmq);
    return result;
}

int sim_main(int argc, char **argv)
{
    struct sim sim = {
        .load = load_reference(),
        .push = {.timeout_s = 10},
        .from = CLIENT_PUBLISH_ENDPOINT,
        .control = {.endpoint = CLIENT_CONTROL_ENDPOINT},
        .min_found = REPORT_MIN_FOUND,
    };
    const int status = parse(&sim, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    struct error error;
    const int result = run(&sim, &error);
    if (result && !sim.sent.messages) {
        send_log_destroy(sim.log);
        return command_status(result, &error);
    }
    struct report report;
    report_open(&report, sim.json ? NULL : stdout);
    report_sent(&report, &sim.load, &sim.sent);
    const bool judged = sim.verify && !result;
    if (judged) {
        report_seen(&report, &sim.load, &sim.sent, sim.log, &sim.seen, sim.min_found);
    }
    send_log_destroy(sim.log);
    return report_close(&report, judged) ? command_status(result, &error) : EXIT_FAILURE;
}
