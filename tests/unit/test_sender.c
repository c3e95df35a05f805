/* The sender through its public header and the shared library, against a bare ZeroMQ socket. */
#include <errno.h>
#include <pixhist.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "tests/testing.h"

static char endpoint[64];

static struct pixhist_sender *create(struct pixhist_sender_options options)
{
    struct pixhist_sender *sender = NULL;
    assert_int_equal(pixhist_sender_create(&sender, endpoint, &options, NULL), 0);
    return sender;
}

static void count_release(void *message, void *count)
{
    (void)message;
    (*(atomic_int *)count)++;
}

static bool after_three_asks(void *count)
{
    return ++*(int *)count >= 3;
}

static void test_only_what_was_committed_reaches_a_daemon_that_starts_later(void **state)
{
    (void)state;
    struct pixhist_sender *sender = create((struct pixhist_sender_options){0});
    void *room;
    assert_int_equal(pixhist_sender_commit(sender, 0, NULL), -EINVAL);
    assert_int_equal(pixhist_sender_claim(sender, 4, &room, NULL), 0);
    assert_int_equal(pixhist_sender_commit(sender, 5, NULL), -EINVAL);
    assert_int_equal(pixhist_sender_claim(sender, SIZE_MAX, &room, NULL), -ENOMEM);
    assert_int_equal(pixhist_sender_claim(sender, 100, &room, NULL), 0);
    assert_int_equal((uintptr_t)room % 16, 0);
    memcpy(room, "abcd", 5);
    assert_int_equal(pixhist_sender_commit(sender, 3, NULL), 0);
    assert_int_equal(pixhist_sender_claim(sender, 100, &room, NULL), 0);
    assert_int_equal(pixhist_sender_messages(sender), 1);
    assert_int_equal(pixhist_sender_bytes(sender), 3);

    void *zmq = zmq_ctx_new(), *peer = zmq_socket(zmq, ZMQ_PULL);
    assert_int_equal(zmq_bind(peer, endpoint), 0);
    assert_int_equal(pixhist_sender_close(sender, NULL), 0);
    char text[8] = "";
    assert_int_equal(zmq_recv(peer, text, sizeof(text), 0), 3);
    assert_string_equal(text, "abc");
    assert_int_equal(zmq_recv(peer, text, sizeof(text), ZMQ_DONTWAIT), -1);
    zmq_close(peer);
    zmq_ctx_term(zmq);
}

static void test_without_a_daemon_each_wait_times_out_and_all_loans_come_back(void **state)
{
    (void)state;
    struct pixhist_sender *sender =
        create((struct pixhist_sender_options){.queue = 1, .timeout_ms = 1});
    struct pixhist_error error;
    atomic_int n_released = 0;
    char byte = 0;
    assert_int_equal(pixhist_sender_await(sender, NULL), -ETIMEDOUT);
    assert_int_equal(pixhist_sender_lend(sender, &byte, 1, count_release, &n_released, NULL), 0);
    assert_false(pixhist_sender_has_room(sender, 1, 0));
    assert_int_equal(pixhist_sender_lend(sender, &byte, 1, count_release, &n_released, NULL),
                     -ETIMEDOUT);
    assert_int_equal(n_released, 1);
    assert_int_equal(pixhist_sender_close(sender, &error), -ETIMEDOUT);
    assert_non_null(strstr(error.text, "has not taken the last messages"));
    assert_int_equal(n_released, 2);
}

static void test_an_interrupt_ends_a_send_and_a_close_that_are_held_back(void **state)
{
    (void)state;
    static char message[1 << 20];
    void *zmq = zmq_ctx_new(), *peer = zmq_socket(zmq, ZMQ_PULL);
    zmq_setsockopt(peer, ZMQ_RCVHWM, &(int){1}, sizeof(int));
    assert_int_equal(zmq_bind(peer, endpoint), 0);
    int n_asks = INT32_MIN, result = 0;
    struct pixhist_sender *sender = create((struct pixhist_sender_options){
        .queue = 8, .interrupt = after_three_asks, .context = &n_asks});
    assert_int_equal(pixhist_sender_await(sender, NULL), 0);
    for (n_asks = 0; !result;) {
        result = pixhist_sender_send(sender, message, sizeof(message), NULL);
    }
    assert_int_equal(result, -EINTR);
    n_asks = 0;
    assert_int_equal(pixhist_sender_close(sender, NULL), -EINTR);
    zmq_close(peer);
    zmq_ctx_term(zmq);
}

static void test_options_that_udp_cannot_honour_are_refused(void **state)
{
    (void)state;
    const struct pixhist_sender_options refused[] = {{.bind = true},
                                                     {.server_key = "a.pub"},
                                                     {.datagram_bytes = 127},
                                                     {.datagram_bytes = 65508}};
    struct pixhist_sender *sender = NULL;
    for (size_t i = 0; i < sizeof(refused) / sizeof(*refused); i++) {
        assert_int_equal(pixhist_sender_create(&sender, "udp://127.0.0.1:1", &refused[i], NULL),
                         -EINVAL);
    }
    assert_int_equal(pixhist_sender_create(&sender, "udp://", NULL, NULL), -EINVAL);
    assert_int_equal(pixhist_sender_create(&sender, "udp://*:1", NULL, NULL), -EINVAL);
    assert_null(sender);
}

int main(void)
{
    snprintf(endpoint, sizeof(endpoint), "ipc://@pixhist-test-sender-%d", getpid());
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_what_was_committed_reaches_a_daemon_that_starts_later),
        cmocka_unit_test(test_without_a_daemon_each_wait_times_out_and_all_loans_come_back),
        cmocka_unit_test(test_an_interrupt_ends_a_send_and_a_close_that_are_held_back),
        cmocka_unit_test(test_options_that_udp_cannot_honour_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
