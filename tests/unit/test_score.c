/* Forged `peaks` messages, through the decoder, into the score and its verdict. */
#include "tests/testing.h"

#include <errno.h>
#include <string.h>

#include "support/numbers.h"
#include "tools/cli/loadgen/frame_times.h"
#include "tools/cli/loadgen/report.h"

enum {
    P = 3,
    K = 4,
    EVENTS = 1000,
};

static struct forgery {
    struct load load;
    uint64_t pixel_count;
    uint8_t count[P], flags[P];
    uint64_t valid[P], invalid[P];
    uint32_t frames_present[P];
    float position[P][K];
    const char *left_out;

    struct sender_totals sent;
    struct send_log *log;
    struct observation seen;
    struct error error;
} forged;

/* What a flawless daemon would say of one frame. */
static int set_up(void **state)
{
    (void)state;
    forged = (struct forgery){.load = load_reference(), .pixel_count = P};
    forged.load.scene = (struct scene){SCENE_REFERENCE, 1, P, .bins = 8192, .events = EVENTS};
    const struct scene_frame frame = scene_at(&forged.load.scene, 1);
    for (uint32_t pixel = 0; pixel < P; pixel++) {
        const struct scene_truth truth = scene_truth(&frame, pixel);
        forged.count[pixel] = K;
        forged.valid[pixel] = truth.valid;
        forged.invalid[pixel] = truth.invalid;
        for (unsigned k = 0; k < K; k++) {
            forged.position[pixel][K - 1 - k] = (float)truth.returns[k].position + 0.9F;
        }
    }
    forged.sent = (struct sender_totals){.frames = 1, .messages = 1, .events = P * EVENTS};
    uint64_t *counted = forged.seen.counters.value;
    counted[MESSAGES_RECEIVED] = counted[FRAMES_PUBLISHED] = 1;
    counted[EVENTS_RECEIVED] = counted[EVENTS_BINNED] = P * EVENTS;
    forged.seen.idle = true;
    return load_settle(&forged.load, 1, &forged.error);
}

static void put_array(struct pixhist_writer *writer, const char *key, enum pixhist_type type,
                      const void *data)
{
    const size_t columns = type == PIXHIST_F32 ? K : 1;
    if (!forged.left_out || strcmp(key, forged.left_out) != 0) {
        pixhist_put_array(writer, key,
                          &(struct pixhist_array){type, 1 + (columns > 1), {P, columns}, data});
    }
}

static void put_scalars(struct pixhist_writer *writer)
{
    const char *const ones[] = {"version",     "instance",    "sequence", "run",
                                "frame",       "first_frame", "frames",   "time_ns",
                                "received_ns", "latency_ns",  "rows"};
    for (size_t i = 0; i < ARRAY_SIZE(ones); i++) {
        pixhist_put_uint(writer, ones[i], 1);
    }
    pixhist_put_uint(writer, "columns", P);
    pixhist_put_uint(writer, "bins", 8192);
    pixhist_put_uint(writer, "first_pixel", 0);
    pixhist_put_uint(writer, "pixel_count", forged.pixel_count);
    pixhist_put_bool(writer, "complete", true);
    pixhist_put_bool(writer, "last", true);
}

static int decode(struct result_fields *frame, const char *topic)
{
    static char message[2048];
    struct pixhist_writer writer = {message, sizeof(message), 0};
    pixhist_put_topic(&writer, topic);
    pixhist_open_map(&writer, NULL);
    put_scalars(&writer);
    put_array(&writer, "count", PIXHIST_U8, forged.count);
    put_array(&writer, "flags", PIXHIST_U8, forged.flags);
    put_array(&writer, "valid", PIXHIST_U64, forged.valid);
    put_array(&writer, "invalid", PIXHIST_U64, forged.invalid);
    put_array(&writer, "frames_present", PIXHIST_U32, forged.frames_present);
    const char *const reals[] = {"position", "counts", "width", "background", "significance"};
    for (size_t i = 0; i < ARRAY_SIZE(reals); i++) {
        put_array(&writer, reals[i], PIXHIST_F32, forged.position);
    }
    pixhist_close(&writer);
    return decode_peaks(frame, message, writer.bytes, &forged.error);
}

static void assert_failures(const char *expected)
{
    struct result_fields frame;
    assert_int_equal(decode(&frame, "peaks"), 0);
    forged.seen.score = (struct score){0};
    score_add(&forged.seen.score, &forged.load, &frame, 2);
    struct report report;
    report_open(&report, stdout);
    report_seen(&report, &forged.load, &forged.sent, forged.log, &forged.seen, REPORT_MIN_FOUND);
    char failures[256] = "";
    json_dumpb(report.failures, failures, sizeof(failures) - 1, JSON_COMPACT);
    assert_int_equal(report_close(&report, true), strcmp(expected, "[]") == 0);
    assert_string_equal(failures, expected);
}

static void test_peaks_within_one_bin_pass_in_any_order(void **state)
{
    (void)state;
    assert_failures("[]");
    assert_int_equal(forged.seen.score.accuracy.found, P * K);
}

static void test_a_peak_further_off_is_a_miss_and_then_false_too(void **state)
{
    (void)state;
    forged.position[1][2] += 0.2F;
    assert_failures("[\"true peaks\"]");
    forged.position[1][2] += 5;
    assert_failures("[\"true peaks\",\"false peaks\"]");
}

static void test_one_misplaced_event_fails_unless_its_pixel_is_flagged(void **state)
{
    (void)state;
    forged.valid[2]--;
    forged.invalid[2]++;
    assert_failures("[\"totals\"]");
    forged.flags[2] = PIXHIST_MISSING;
    assert_failures("[]");
}

static struct accuracy add_frame(uint64_t number)
{
    struct result_fields frame;
    assert_int_equal(decode(&frame, "peaks"), 0);
    frame.frame = number;
    forged.seen.score.accuracy = (struct accuracy){0};
    score_add(&forged.seen.score, &forged.load, &frame, 2);
    return forged.seen.score.accuracy;
}

static void test_a_frame_that_comes_again_is_judged_by_what_it_holds_then(void **state)
{
    (void)state;
    forged.load.scene.cycle = 400; /* The period of the motion when there is no cycle. */
    const uint64_t again = 1 + forged.load.scene.cycle;
    assert_int_equal(add_frame(1).found, P * K);
    assert_int_equal(add_frame(again).found, P * K);
    forged.position[P - 1][K - 1] += 5;
    assert_int_equal(add_frame(again).found, P * K - 1);
    forged.count[P - 2]--;
    assert_int_equal(add_frame(again).found, P * K - 2);
    forged.valid[0]++;
    assert_int_equal(add_frame(again).wrong_totals, 1);
    forged.invalid[P - 1]++;
    assert_int_equal(add_frame(again).wrong_totals, 2);
    forged.flags[P - 1] = PIXHIST_MISSING;
    assert_int_equal(add_frame(again).wrong_totals, 1);
}

static void test_stale_results_do_not_pass_for_another_frame(void **state)
{
    (void)state;
    forged.load.scene.cycle = 0;
    assert_true(add_frame(1).found > add_frame(100).found);
}

static void test_losses_are_allowed_only_with_faults_and_only_if_counted(void **state)
{
    (void)state;
    forged.sent.frames++;
    forged.sent.events++;
    assert_failures("[\"arrived\",\"frames\"]");
    forged.load.faults.loss = 0.1;
    forged.log = send_log_create(); /* One frame is lost, and one event sent twice. */
    send_log_left_out(forged.log, 1, load_blocks(&forged.load, 0, forged.load.modules, NULL));
    send_log_sent(forged.log, &(struct sent_message){.events = 1, .is_copy = true});
    forged.seen.rules = (struct loss_rules){.timeout_ns = 1000, .ring = 16};
    forged.seen.counters.value[EVENTS_RECEIVED]++;
    assert_failures("[\"ledger\"]");
    forged.seen.counters.value[EVENTS_LATE]++;
    assert_failures("[]");
    forged.load.faults.loss = 0;
    send_log_destroy(forged.log);
    forged.log = NULL;
    assert_failures("[\"losses\",\"frames\"]");
}

static void test_a_repeat_is_found_at_any_age_and_disorder_is_none(void **state)
{
    (void)state;
    static struct published_times times;
    const uint64_t end = 2 * (uint64_t)FRAME_TIMES_KEPT;
    for (uint64_t time = 1; time < end; time++) {
        assert_false(published_times_add(&times, 2 * time));
    }
    assert_false(published_times_add(&times, 2 * end - 5));
    assert_true(published_times_add(&times, 2 * end - 5));
    assert_true(published_times_add(&times, 2 * end - 2));
    assert_true(published_times_add(&times, 2));
    assert_false(published_times_add(&times, 0));
}

static void test_the_decoder_names_what_it_cannot_use(void **state)
{
    struct result_fields frame;
    assert_int_equal(decode(&frame, "status"), -ENOMSG);
    forged.count[1] = K + 1;
    assert_int_equal(decode(&frame, "peaks"), -EBADMSG);
    assert_non_null(strstr(forged.error.text, "'count'"));
    set_up(state);
    forged.left_out = "width";
    assert_int_equal(decode(&frame, "peaks"), -EBADMSG);
    assert_non_null(strstr(forged.error.text, "'width'"));
    for (forged.left_out = NULL, forged.pixel_count = 0; forged.pixel_count < 2 * P;
         forged.pixel_count++) {
        assert_int_equal(decode(&frame, "peaks"), forged.pixel_count == P ? 0 : -EBADMSG);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_peaks_within_one_bin_pass_in_any_order, set_up),
        cmocka_unit_test_setup(test_a_peak_further_off_is_a_miss_and_then_false_too, set_up),
        cmocka_unit_test_setup(test_one_misplaced_event_fails_unless_its_pixel_is_flagged, set_up),
        cmocka_unit_test_setup(test_a_frame_that_comes_again_is_judged_by_what_it_holds_then,
                               set_up),
        cmocka_unit_test_setup(test_stale_results_do_not_pass_for_another_frame, set_up),
        cmocka_unit_test_setup(test_losses_are_allowed_only_with_faults_and_only_if_counted,
                               set_up),
        cmocka_unit_test(test_a_repeat_is_found_at_any_age_and_disorder_is_none),
        cmocka_unit_test_setup(test_the_decoder_names_what_it_cannot_use, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
