/* Linked with --wrap=fcntl, so that the peer can hang up at the worst moment. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/testing.h"
#include "tools/cli/push_socket.h"

static void *peer;

int __wrap_fcntl(int descriptor, int command, int least); /* NOLINT(bugprone-reserved-identifier) */

/* By the time of the copy, the number belongs to another file. */
int __wrap_fcntl(int descriptor, int command, int least) /* NOLINT(bugprone-reserved-identifier) */
{
    (void)least;
    assert_int_equal(command, F_DUPFD_CLOEXEC);
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    zmq_close(peer);
    while (access(path, F_OK) == 0) {
        sched_yield();
    }
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static void test_another_file_is_not_taken_for_a_drained_connection(void **state)
{
    (void)state;
    char endpoint[64];
    snprintf(endpoint, sizeof(endpoint), "ipc://@pixhist-test-%d", getpid());
    void *zmq = zmq_ctx_new();
    peer = zmq_socket(zmq, ZMQ_PULL);
    assert_int_equal(zmq_bind(peer, endpoint), 0);

    struct push_socket *push = NULL;
    struct error error;
    const struct push_socket_settings settings = {0};
    assert_int_equal(push_socket_open(&push, endpoint, 1, &settings, &error), 0);
    assert_true(push_socket_await(push));
    assert_true(push_socket_send(push, "x", 1, 0));
    assert_int_equal(zmq_recv(peer, NULL, 0, 0), 1);
    assert_int_equal(push_socket_close(push, &error), -ECONNRESET);
    zmq_ctx_term(zmq);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_another_file_is_not_taken_for_a_drained_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
