#include "tests/testing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "daemon/publish/subscriptions.h"
#include "support/numbers.h"

static struct subscriptions subscriptions;
static struct error error;

static void start(void)
{
    subscriptions = (struct subscriptions){.rows = 10, .columns = 20, .shard = {40, 100}};
}

/* As in "+peaks$": + subscribes, - cancels, and $ stands for a zero byte. */
static int notify_on(bool bulk, const char *text)
{
    uint8_t notice[64] = {text[0] == '+'};
    for (size_t i = 1; text[i]; i++) {
        notice[i] = text[i] == '$' ? 0 : text[i];
    }
    return subscriptions_update(&subscriptions, bulk, notice, strlen(text), &error);
}

static void notify(const char *text)
{
    assert_int_equal(notify_on(false, text), 0);
}

static void assert_region(const char *name, struct region region)
{
    const struct named_topic *topic = subscriptions_find(&subscriptions, name);
    assert_non_null(topic);
    assert_memory_equal(&topic->region, &region, sizeof(region));
}

static void test_a_topic_is_wanted_until_every_prefix_of_it_is_cancelled(void **state)
{
    (void)state;
    start();
    notify("+pe");
    notify("+peaks$");
    notify("-pe");
    assert_true(subscriptions_wanted(&subscriptions, TOPIC_PEAKS));
    assert_false(subscriptions_wanted(&subscriptions, TOPIC_STATUS));
    notify("-peaks$");
    assert_false(subscriptions_wanted(&subscriptions, TOPIC_PEAKS));
}

static void test_bulk_topics_are_served_on_their_own_endpoint_only(void **state)
{
    (void)state;
    start();
    notify("+");
    assert_int_equal(notify_on(false, "+cube$"), -EINVAL);
    assert_non_null(strstr(error.text, "publish.bulk_bind"));
    assert_false(subscriptions_wanted(&subscriptions, TOPIC_CUBE));
    assert_int_equal(notify_on(true, "+hist/40$"), -EINVAL);
    assert_int_equal(notify_on(true, "+cube$"), 0);
    assert_true(subscriptions_wanted(&subscriptions, TOPIC_CUBE));
    assert_false(subscriptions_wanted(&subscriptions, TOPIC_EXPOSURE));
}

static void test_calibration_is_due_to_each_exact_subscriber(void **state)
{
    (void)state;
    start();
    notify("+");
    assert_false(subscriptions.calibration_due);
    notify("+calibration$");
    assert_true(subscriptions.calibration_due);
}

static void test_watches_name_pixels_and_regions_of_the_whole_detector(void **state)
{
    (void)state;
    start();
    notify("+hist/139$");
    notify("+sum/all$");
    notify("+sum/1-9,0-19$");
    notify("+sum/");
    assert_int_equal(subscriptions.n_named, 3);
    assert_region("hist/139", (struct region){6, 6, 19, 19});
    assert_region("sum/all", (struct region){0, 9, 0, 19});
    assert_region("sum/1-9,0-19", (struct region){1, 9, 0, 19});
}

static void test_nonsense_is_refused_and_starts_nothing(void **state)
{
    (void)state;
    static const char *const NONSENSE[] = {"+hist/39$",      "+hist/140$",    "+hist/40",
                                           "+hist/40$$",     "+hist/+40$",    "+sum/0-10,0-0$",
                                           "+sum/0-0,0-20$", "+sum/1-0,0-0$", "+sum/0-0$",
                                           "+Peaks$",        "+peaks$x",      "+$"};
    start();
    for (size_t i = 0; i < ARRAY_SIZE(NONSENSE); i++) {
        assert_int_equal(notify_on(false, NONSENSE[i]), -EINVAL);
    }
    assert_int_equal(subscriptions.n_named, 0);
    notify("-hist/39$");
}

static void test_the_limit_counts_each_watch_once_and_frees_a_cancelled_one(void **state)
{
    (void)state;
    start();
    for (unsigned i = 0; i < 2 * MAX_REGION_TOPICS; i++) {
        char text[32];
        snprintf(text, sizeof(text), "+hist/%u$", 40 + i / 2);
        notify(text);
    }
    assert_int_equal(notify_on(false, "+sum/all$"), -EINVAL);
    notify("-hist/41$");
    notify("+sum/all$");
    assert_null(subscriptions_find(&subscriptions, "hist/41"));
    assert_non_null(subscriptions_find(&subscriptions, "hist/103"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_topic_is_wanted_until_every_prefix_of_it_is_cancelled),
        cmocka_unit_test(test_bulk_topics_are_served_on_their_own_endpoint_only),
        cmocka_unit_test(test_calibration_is_due_to_each_exact_subscriber),
        cmocka_unit_test(test_watches_name_pixels_and_regions_of_the_whole_detector),
        cmocka_unit_test(test_nonsense_is_refused_and_starts_nothing),
        cmocka_unit_test(test_the_limit_counts_each_watch_once_and_frees_a_cancelled_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
