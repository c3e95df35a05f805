/* shm.h - what a sender and the daemon exchange at a shm:// endpoint; see docs/protocol.md.
 *
 *   the socket:  hello ->   <- welcome, with the memory   notice, notice ... ->   <- wake-up bytes
 *   the memory:  | receipt | ring | copy area |
 */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#define SHM_SCHEME "shm://"
#define SHM_MAGIC "PXHM"

enum {
    SHM_VERSION = 1,
    SHM_ALIGN = 64, /* Of every message, and of each area's size. */
};

enum shm_area {
    SHM_RING,      /* A message here may stay until its frame has been computed. */
    SHM_COPY_AREA, /* One here is copied, and free as soon as it has been read. */
    SHM_N_AREAS,
};

struct shm_hello {
    char magic[4];
    uint32_t version;
    uint64_t ring_bytes; /* 0 leaves it to the daemon. */
};

struct shm_extent {
    uint64_t offset, bytes;
};

struct shm_welcome {
    char magic[4];
    uint32_t refusal; /* 0, or an errno. */
    struct shm_extent areas[SHM_N_AREAS];
    char cause[212]; /* Of a refusal; ends with a zero. */
    uint32_t
        patience_ms; /* How long to wait for a full ring to move, before using the copy area. */
};

/* A position counts an area's bytes over all laps. No message goes past the area's end. */
struct shm_notice {
    uint64_t position;
    uint32_t bytes;
    uint32_t area;
};

/* At the start of the memory. The daemon only writes it. */
struct shm_receipt {
    _Atomic uint64_t n_read;             /* Notices. */
    _Atomic uint64_t freed[SHM_N_AREAS]; /* All before this position is the sender's again. */
};

_Static_assert(sizeof(struct shm_hello) == 16 && sizeof(struct shm_welcome) == 256 &&
                   sizeof(struct shm_notice) == 16 && sizeof(struct shm_receipt) == 24,
               "the wire has no padding");
