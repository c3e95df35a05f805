/* replay.c - `pixhist replay`: sends a capture's messages to a daemon.
 * Each endpoint has a player, which reads the file for itself: the daemon may hold one lane back
 * until another has sent what lies much further on in the file. */
#include <errno.h>
#include <inttypes.h>
#include <pixhist.h>
#include <string.h>
#include <sys/stat.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/thread.h"
#include "tools/cli/capture_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/push_socket.h"
#include "tools/cli/stop.h"

enum {
    QUEUE_MESSAGES = 64,
    RUN_OFFSET = 8, /* Of `run` in an event message. */
};

struct replay {
    const char *path;
    struct text_list to;
    struct push_socket_settings push;
    double speed;
    bool flat_out, new_run, check;

    size_t n_players;
    uint64_t start_ns, run_step;
};

struct tally {
    uint64_t n_messages, n_events, n_malformed, n_bytes;
};

struct player {
    const struct replay *replay;
    uint32_t index; /* It plays the lanes for which lane % n_players == index. */
    FILE *file;
    struct capture_reader reader;
    struct push_socket *push; /* NULL with --check. */
    struct thread thread;

    bool is_within_message;
    uint64_t first_ns, last_ns;
    struct tally tally;
    int result;
    struct error error;
};

/* Counts the record, and gives it its new run. */
static void prepare(struct player *player, const struct capture_record *record)
{
    struct pixhist_events events;
    const bool is_single = !player->is_within_message && !record->has_more;
    if (is_single && !pixhist_events_decode(&events, player->reader.data, record->bytes)) {
        const uint64_t run = htole64(events.header.run + player->replay->run_step);
        memcpy((char *)player->reader.data + RUN_OFFSET, &run, sizeof(run));
        player->tally.n_events += events.header.event_count;
    } else {
        player->tally.n_malformed += !record->has_more;
    }
    player->is_within_message = record->has_more;
    player->tally.n_messages += !record->has_more;
    player->tally.n_bytes += record->bytes;
}

static bool wait_for_turn(const struct player *player)
{
    const struct replay *replay = player->replay;
    if (replay->flat_out || replay->check) {
        return !stop_requested();
    }
    const double delay_ns = (double)(player->last_ns - player->first_ns) / replay->speed;
    return stop_sleep_until(replay->start_ns + (uint64_t)MIN(delay_ns, 0x1p62));
}

/* Returns 1 to go on, 0 at the end or after a stop request, or a negative errno. */
static int play_record(struct player *player)
{
    struct capture_record record;
    int result = capture_read_record(&player->reader, &record, &player->error);
    if (result < 1) {
        return result;
    }
    player->first_ns = MIN(player->first_ns, record.time_ns);
    player->last_ns = MAX(player->last_ns, record.time_ns);
    if (record.lane % player->replay->n_players != player->index) {
        return !stop_requested();
    }
    result = capture_read_data(&player->reader, &player->error);
    if (result || !wait_for_turn(player)) {
        return result;
    }
    const struct tally before = player->tally;
    prepare(player, &record);
    if (player->push && !push_socket_send(player->push, player->reader.data, record.bytes,
                                          record.has_more ? ZMQ_SNDMORE : 0)) {
        player->tally = before;
        return 0;
    }
    return 1;
}

static void *play(void *argument)
{
    struct player *player = argument;
    player->first_ns = UINT64_MAX;
    while ((player->result = play_record(player)) > 0) {
    }
    return NULL;
}

static int open_player(struct player *player, struct error *error)
{
    const struct replay *replay = player->replay;
    struct stat status;
    player->file = strcmp(replay->path, "-") ? fopen(replay->path, "re") : stdin;
    if (!player->file || fstat(fileno(player->file), &status)) {
        return error_set(error, errno, "cannot open %s: %s", replay->path, strerror(errno));
    }
    if (replay->n_players > 1 && (player->file == stdin || !S_ISREG(status.st_mode))) {
        return error_set(error, ESPIPE, "several --to need a regular file, given by its name");
    }
    const int result = capture_reader_open(&player->reader, player->file, &player->error);
    if (result) {
        return error_set(error, -result, "cannot play %s: %s", replay->path, player->error.text);
    }
    if (player->reader.header.n_lanes < replay->n_players) {
        return error_set(error, EINVAL, "there are more --to than the %" PRIu32 " lane(s) of %s",
                         player->reader.header.n_lanes, replay->path);
    }
    return replay->check ? 0
                         : push_socket_open(&player->push, replay->to.text[player->index],
                                            QUEUE_MESSAGES, &replay->push, error);
}

static int close_player(struct player *player, struct error *error)
{
    capture_reader_close(&player->reader);
    if (player->file && player->file != stdin) {
        fclose(player->file);
    }
    return push_socket_close(player->push, error);
}

static int play_all(struct replay *replay, struct player *players, struct error *error)
{
    for (size_t i = 0; i < replay->n_players && !replay->check; i++) {
        push_socket_await(players[i].push);
    }
    replay->start_ns = clock_now_ns();
    int result = 0;
    for (size_t i = 1; i < replay->n_players && !result; i++) {
        result = thread_start(&players[i].thread, "player", (struct core_list){0}, play,
                              &players[i], error);
    }
    if (result) {
        stop_request();
    }
    play(&players[0]);
    for (size_t i = 1; i < replay->n_players; i++) {
        thread_join(&players[i].thread);
    }
    return result;
}

static void describe(const struct capture_header *header)
{
    char date[32] = "";
    struct tm fields;
    const time_t start = (time_t)(header->start_ns / NS_PER_S);
    strftime(date, sizeof(date), "%F %T UTC", gmtime_r(&start, &fields));
    printf("captured at %s on %" PRIu32 " lane(s)\n", date, header->n_lanes);
}

/* Returns whether the file was whole. */
static bool report(const struct replay *replay, const struct player *players)
{
    struct tally sum = {0};
    const struct player *failed = NULL;
    for (const struct player *player = players; player < players + replay->n_players; player++) {
        sum.n_messages += player->tally.n_messages;
        sum.n_malformed += player->tally.n_malformed;
        sum.n_events += player->tally.n_events;
        sum.n_bytes += player->tally.n_bytes;
        failed = player->result < 0 ? player : failed;
    }
    const uint64_t span_ns = players->last_ns - MIN(players->first_ns, players->last_ns);
    printf("%s %" PRIu64 " messages (%" PRIu64 " malformed), %" PRIu64 " events, %.1f MB, "
           "captured over %.3f s\n",
           replay->check ? "holds" : "played", sum.n_messages, sum.n_malformed, sum.n_events,
           sum.n_bytes / 1e6, span_ns / 1e9);
    if (failed) {
        log_error("%s %s only in part: %s", strcmp(replay->path, "-") ? replay->path : "the input",
                  replay->check ? "will play" : "played", failed->error.text);
    }
    return !failed;
}

static int run_replay(struct replay *replay, struct player *players)
{
    struct error error;
    int result = 0;
    for (uint32_t i = 0; i < replay->n_players && !result; i++) {
        players[i] = (struct player){.replay = replay, .index = i};
        result = open_player(&players[i], &error);
    }
    if (!result && replay->check) {
        describe(&players->reader.header);
    }
    if (!result) {
        result = play_all(replay, players, &error);
    }
    int status = command_status(result, &error);
    for (size_t i = 0; i < replay->n_players; i++) {
        status |= command_status(close_player(&players[i], &error), &error);
    }
    return !result && report(replay, players) ? status : EXIT_FAILURE;
}

int replay_main(int argc, char **argv)
{
    struct replay replay = {.speed = 1};
    const struct option_spec options[] = {
        option_texts(
            "to", &replay.to, "ENDPOINT",
            "the daemon's ingest.bind, one for each lane (with none, " CLIENT_INGEST_ENDPOINT ")"),
        option_real("speed", &replay.speed, 0.001, 1e6, "times the pace of the capture"),
        option_flag("flat-out", &replay.flat_out, "as fast as the daemon takes it"),
        option_flag("new-run", &replay.new_run,
                    "change the run numbers, for a daemon that has had these frames"),
        option_flag("check", &replay.check, "send nothing; say what FILE holds"),
        PUSH_DATAGRAM_OPTION(&replay.push),
        CLIENT_KEY_OPTIONS(&replay.push.keys),
        {0},
    };
    const struct usage usage = {
        .command = "replay",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .about = "Sends the messages of a file from `pixhist capture`, or of stdin if FILE is -.",
        .options = options,
    };
    struct text_list operands = {0};
    int status = options_parse(&usage, argc, argv, &operands);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    replay.path = operands.text[0];
    replay.to.text[0] = replay.to.count ? replay.to.text[0] : CLIENT_INGEST_ENDPOINT;
    replay.n_players = replay.check ? 1 : MAX(replay.to.count, 1);
    replay.run_step = replay.new_run ? clock_unix_ns() : 0;
    struct player *players = calloc(replay.n_players, sizeof(*players));
    if (!players) {
        log_error("out of memory");
        return EXIT_FAILURE;
    }
    stop_on_signals();
    status = run_replay(&replay, players);
    free(players);
    return status;
}
