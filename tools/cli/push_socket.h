/* push_socket.h - libpixhist's sender as the tools use it: waits end when a stop is requested
 * (stop.h), a long wait for the daemon is logged, and the close reports what went wrong before.
 * One thread at a time may use it. */
#pragma once
#include <pixhist/sender.h>

#include "support/net/client.h"

struct push_socket;

/* How a simulated detector fills a shm:// ring of its own choosing; see loadgen/in_place.h. */
enum shared_writing {
    SHARED_ANEW = 1,
    SHARED_IN_PLACE,
};

struct push_socket_settings {
    struct client_keys keys;
    bool bind;                   /* For a daemon with ingest.connect. */
    double timeout_s;            /* Ends each wait, as a stop request would; 0 for never. */
    uint64_t datagram_bytes;     /* Over UDP; 0 for what the route allows. */
    size_t shared_bytes;         /* The ring at shm://; 0 for the daemon's choice. */
    enum shared_writing writing; /* If not 0, the ring holds `ring_frames` or a few more. */
    uint64_t ring_frames;
};

/* For a command's table of options (options.h). */
#define PUSH_DATAGRAM_OPTION(settings)                                                             \
    option_uint("datagram-bytes", &(settings)->datagram_bytes, 128, 65507,                         \
                "cut messages for udp:// to this size, not to the route's MTU")

/* A message that stays as it is until it is released, on any thread. */
struct lent_message {
    void *data;
    size_t bytes;
    void (*release)(void *data, void *context);
    void *context;
};

/* `endpoint` is borrowed. Up to `queue` messages wait for the daemon. */
int push_socket_open(struct push_socket **out, const char *endpoint, int queue,
                     const struct push_socket_settings *settings, struct error *error);

/* Waits until the daemon has all that was sent, then frees the socket. Accepts NULL. It waits only
 * a few seconds once a stop is requested or the connection has broken. Fails if messages may have
 * been lost, or if one was refused. */
int push_socket_close(struct push_socket *push, struct error *error);

/* Waits for the connection, and says so if that takes long. Returns false after a stop request or
 * the timeout, or if the daemon refuses it; the second call then gives the cause, and else 0. */
bool push_socket_await(struct push_socket *push);
int push_socket_refusal(const struct push_socket *push, struct error *error);

/* Waits for room. Returns false if there is none after a stop request, or if the message is
 * refused. `flags` are 0 or ZMQ_SNDMORE. */
bool push_socket_send(struct push_socket *push, const void *data, size_t bytes, int flags);

/* Hands the message over, and releases it on failure too. After a stop request it still waits a
 * little for room, so that a run can be brought to its end. Once it has failed, push_socket_close()
 * waits no more. */
int push_socket_lend(struct push_socket *push, const struct lent_message *message,
                     struct error *error);

/* For what it can tell without waiting: room, sizes and totals. */
struct pixhist_sender *push_socket_sender(const struct push_socket *push);
