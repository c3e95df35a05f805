/* receipt.h - asks the daemon whether it suits the stream, and afterwards what became of the hits.
 * Functions return 0 or a negative errno. */
#pragma once
#include "proto/counters.h"
#include "support/net/client.h"

/* Starts zeroed, but for `control`, whose ZeroMQ context is its own. */
struct receipt {
    struct client_control control;
    uint32_t rows, columns, n_bins;
    size_t slot_bytes;
    struct counters before;
};

/* Before the first hit is sent. Close the receipt after a failure too. */
int receipt_open(struct receipt *receipt, struct error *error);
void receipt_close(struct receipt *receipt);

/* Waits until the daemon has dealt with so many events, and gives what each counter rose by. Fails
 * if it makes no progress for the control's timeout. */
int receipt_collect(const struct receipt *receipt, uint64_t n_events, struct counters *rise,
                    struct error *error);
