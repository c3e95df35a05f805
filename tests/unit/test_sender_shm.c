/* The sender at a shm:// endpoint, against a stand-in for the daemon that frees only when told. */
#include <errno.h>
#include <pixhist.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/shm.h"
#include "support/numbers.h"
#include "support/random.h"
#include "tests/testing.h"

enum {
    RING_BYTES = 1024,
    COPY_BYTES = 2048,
    ALL_BYTES = SHM_ALIGN + RING_BYTES + COPY_BYTES,
};

static const struct shm_welcome WELCOME = {
    {'P', 'X', 'H', 'M'}, .areas = {{SHM_ALIGN, RING_BYTES}, {SHM_ALIGN + RING_BYTES, COPY_BYTES}}};

static char folder[32];
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int listener, peer;
static uint8_t *memory;
static struct shm_receipt *receipt;
static struct pixhist_sender *sender;

/* Runs in each of the sender's waits. */
static bool admit(void *context)
{
    (void)context;
    const int accepted = accept(listener, NULL, NULL);
    if (accepted < 0) {
        return false;
    }
    peer = accepted;
    struct shm_hello hello;
    assert_int_equal(recv(peer, &hello, sizeof(hello), 0), sizeof(hello));
    assert_int_equal(hello.ring_bytes, RING_BYTES);
    const int fd = memfd_create("test", 0);
    assert_int_equal(ftruncate(fd, ALL_BYTES), 0);
    memory = mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    receipt = (struct shm_receipt *)memory;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(fd))] = {0};
    struct cmsghdr *header = (struct cmsghdr *)rights;
    *header = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    const struct msghdr message = {.msg_iov = &(struct iovec){(void *)&WELCOME, sizeof(WELCOME)},
                                   .msg_iovlen = 1,
                                   .msg_control = rights,
                                   .msg_controllen = sizeof(rights)};
    assert_int_equal(sendmsg(peer, &message, 0), sizeof(WELCOME));
    close(fd);
    return false;
}

static int start(void **state)
{
    (void)state;
    char endpoint[128];
    snprintf(folder, sizeof(folder), "/tmp/pixhist-XXXXXX");
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/events", mkdtemp(folder));
    snprintf(endpoint, sizeof(endpoint), "shm://%s", address.sun_path);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    const struct pixhist_sender_options options = {
        .shared_bytes = RING_BYTES, .timeout_ms = 30000, .interrupt = admit};
    return listener < 0 || pixhist_sender_create(&sender, endpoint, &options, NULL) ||
           bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1) ||
           pixhist_sender_await(sender, NULL);
}

static int stop(void **state)
{
    (void)state;
    close(peer);
    close(listener);
    return unlink(address.sun_path) || rmdir(folder);
}

static struct shm_notice take_notice(void)
{
    struct shm_notice notice;
    assert_int_equal(recv(peer, &notice, sizeof(notice), MSG_DONTWAIT), sizeof(notice));
    return notice;
}

static uint8_t *message_of(struct shm_notice notice)
{
    const struct shm_extent area = WELCOME.areas[notice.area];
    assert_int_equal(notice.position % SHM_ALIGN, 0);
    assert_true(notice.position % area.bytes + notice.bytes <= area.bytes);
    return memory + area.offset + notice.position % area.bytes;
}

static void test_no_message_is_overwritten_before_it_is_freed(void **state)
{
    (void)state;
    static struct shm_notice notices[3000];
    struct random random = {17};
    size_t n_freed = 0;
    for (size_t n_sent = 0; n_sent < ARRAY_SIZE(notices); n_sent++) {
        const size_t bytes = 1 + random_next(&random) % (n_sent % 5 ? 300 : COPY_BYTES);
        for (; !pixhist_sender_has_room(sender, bytes, 0); n_freed++) {
            assert_true(n_freed < n_sent);
            const struct shm_notice oldest = notices[n_freed];
            for (size_t i = 0; i < oldest.bytes; i++) {
                assert_int_equal(message_of(oldest)[i], (uint8_t)n_freed);
            }
            receipt->freed[oldest.area] = oldest.position + roundup(oldest.bytes, SHM_ALIGN);
        }
        void *room;
        assert_int_equal(pixhist_sender_claim(sender, bytes, &room, NULL), 0);
        memset(room, (uint8_t)n_sent, bytes);
        assert_int_equal(pixhist_sender_commit(sender, n_sent % 3 ? bytes : bytes / 2, NULL), 0);
        notices[n_sent] = take_notice();
        assert_int_equal(notices[n_sent].area, bytes > RING_BYTES);
    }
    receipt->n_read = ARRAY_SIZE(notices);
    assert_int_equal(pixhist_sender_close(sender, NULL), 0);
}

static void test_the_copy_area_is_used_once_the_daemon_has_read_a_full_ring(void **state)
{
    (void)state;
    static const char message[COPY_BYTES + 1];
    assert_int_equal(pixhist_sender_send(sender, message, sizeof(message), NULL), -EMSGSIZE);
    assert_int_equal(pixhist_sender_send(sender, message, RING_BYTES, NULL), 0);
    assert_int_equal(take_notice().area, SHM_RING);
    assert_false(pixhist_sender_has_room(sender, 1, 10));
    receipt->n_read = 1;
    assert_int_equal(pixhist_sender_send(sender, message, 1, NULL), 0);
    assert_int_equal(take_notice().area, SHM_COPY_AREA);
    shutdown(peer, SHUT_RDWR);
    assert_int_equal(pixhist_sender_close(sender, NULL), -ECONNRESET);
}

static void test_a_claim_outlasts_its_daemon_and_goes_to_the_next(void **state)
{
    (void)state;
    void *room;
    assert_int_equal(pixhist_sender_send(sender, "one", 4, NULL), 0);
    receipt->n_read = 1;
    assert_int_equal(pixhist_sender_claim(sender, 4, &room, NULL), 0);
    close(peer);
    pixhist_sender_has_room(sender, RING_BYTES, 0); /* This sees the daemon gone. */
    memcpy(room, "two", 4);
    assert_int_equal(pixhist_sender_commit(sender, 4, NULL), 0);
    assert_string_equal(message_of(take_notice()), "two");
    receipt->n_read = 1;
    assert_int_equal(pixhist_sender_close(sender, NULL), 0);
}

static void test_a_sender_without_patience_does_not_wait_for_its_ring(void **state)
{
    (void)state;
    static const char message[RING_BYTES];
    assert_int_equal(pixhist_sender_send(sender, message, RING_BYTES, NULL), 0);
    receipt->n_read = 1;
    assert_true(pixhist_sender_has_room(sender, 1, 0));
    assert_int_equal(pixhist_sender_close(sender, NULL), 0);
}

static void test_an_idle_sender_sees_that_its_daemon_has_gone(void **state)
{
    (void)state;
    const uint8_t *first = memory;
    assert_int_equal(send(peer, "", 1, 0), 1); /* A wake-up lies before the end of the socket. */
    close(peer);
    assert_int_equal(pixhist_sender_await(sender, NULL), 0);
    assert_ptr_not_equal(memory, first);
    assert_true(pixhist_sender_has_room(sender, 1, 0));
    close(peer);
    peer = -1;
    assert_false(pixhist_sender_has_room(sender, 1, 0));
    assert_int_equal(pixhist_sender_close(sender, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_no_message_is_overwritten_before_it_is_freed, start,
                                        stop),
        cmocka_unit_test_setup_teardown(
            test_the_copy_area_is_used_once_the_daemon_has_read_a_full_ring, start, stop),
        cmocka_unit_test_setup_teardown(test_a_claim_outlasts_its_daemon_and_goes_to_the_next,
                                        start, stop),
        cmocka_unit_test_setup_teardown(test_a_sender_without_patience_does_not_wait_for_its_ring,
                                        start, stop),
        cmocka_unit_test_setup_teardown(test_an_idle_sender_sees_that_its_daemon_has_gone, start,
                                        stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
