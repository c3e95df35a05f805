# SYNOPSIS

```
#include <pixhist.h>    /* pkg-config --cflags --libs pixhist */

int pixhist_sender_create(struct pixhist_sender **out, const char *endpoint,
        const struct pixhist_sender_options *options, struct pixhist_error *error);
int pixhist_sender_close(struct pixhist_sender *sender, struct pixhist_error *error);

int pixhist_sender_claim(struct pixhist_sender *sender, size_t bytes, void **message,
        struct pixhist_error *error);
int pixhist_sender_commit(struct pixhist_sender *sender, size_t bytes,
        struct pixhist_error *error);
int pixhist_sender_send(struct pixhist_sender *sender, const void *message, size_t bytes,
        struct pixhist_error *error);
int pixhist_sender_lend(struct pixhist_sender *sender, void *message, size_t bytes,
        void (*release)(void *message, void *context), void *context,
        struct pixhist_error *error);

int pixhist_sender_await(struct pixhist_sender *sender, struct pixhist_error *error);
bool pixhist_sender_has_room(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms);
size_t pixhist_sender_max_bytes(const struct pixhist_sender *sender);
uint64_t pixhist_sender_messages(const struct pixhist_sender *sender);
uint64_t pixhist_sender_bytes(const struct pixhist_sender *sender);
```

# DESCRIPTION

A sender brings event messages to one endpoint of the daemon's *ingest.bind*. One thread at a time
may use it.

*pixhist_sender_create*() does not wait for the daemon, which may start later.
*pixhist_sender_await*() waits for the connection, if you want to.

*pixhist_sender_claim*() gives room for a message of up to _bytes_, aligned to 16 bytes. Write the
header with *pixhist_header_encode*() and the payload after it. *pixhist_sender_commit*() then sends
the first _bytes_ of that room. Either may wait while the daemon holds the sender back;
*pixhist_sender_has_room*() tells whether it would, after waiting up to _wait_ms_ for room.

*pixhist_sender_send*() sends a message from your own memory. *pixhist_sender_lend*() does the same
with no copy over ZeroMQ: leave the message as it is until _release_ is called. That happens once,
on any thread, also after a failure, and before the close returns.

*pixhist_sender_close*() waits until the daemon has all that was sent, or fails to say that it may
not have. It frees the sender either way, and accepts NULL.

*pixhist_sender_messages*() and *pixhist_sender_bytes*() give the totals sent, as the daemon counts
them.

# ENDPOINTS

*tcp://HOST:PORT*, *ipc://PATH*
	A ZeroMQ PUSH socket with a thread of its own, which reconnects by itself. Over TCP the close
	waits until the daemon's host has acknowledged everything.

*udp://HOST:PORT*
	Each message leaves at once, as one datagram. One that is larger than
	*pixhist_sender_max_bytes*() is cut between pixels. A list, or a single pixel that does not fit,
	is cut into parts, unless it has *PIXHIST_MORE*. Nothing holds the sender back, and the close
	can't know what has arrived.

# OPTIONS

_options_ may be NULL, and zero is each member's default. A size that is meant for another kind of
endpoint is ignored.

*server_key*, *key_file*
	For CURVE over ZeroMQ: the daemon's public key or its file, and the file of this sender's secret
	key. Without the latter it makes one up.

*bind*
	Bind a ZeroMQ endpoint, for a daemon with *ingest.connect*.

*queue*
	How many messages may wait in ZeroMQ; 64 by default.

*shared_bytes*
	For shared memory: room for all the messages that are under way.

*datagram_bytes*
	The largest datagram, 128 to 65507; by default, what the route's MTU allows.

*timeout_ms*
	Ends each wait; by default none ends.

*interrupt*, *context*
	A function that is called with _context_ during each wait, at least 20 times a second, and ends
	the wait by returning true. Let it read a flag that a signal handler or another thread sets.

# RETURN VALUE

The functions that take an _error_ return 0, or a negative errno with the cause in _error->text_.
_error_ may be NULL.

*-EINVAL*
	A bad endpoint, key or option, or a commit of more than was claimed.

*-ETIMEDOUT*, *-EINTR*
	*timeout_ms* or *interrupt* has ended a wait. The message was not sent, or over UDP perhaps in
	part. The sender can still be used.

*-EMSGSIZE*
	The endpoint can't carry the message, and nothing of it was sent.

*-ECONNRESET*
	From the close: the connection broke on the way, so messages may be lost.

*-ECONNREFUSED*
	From the close, over UDP: at some time nothing listened.

# EXAMPLES

_/usr/share/doc/pixhist/examples/front_end.c_ is a complete front end.
