/* shm_memory.h - the memory that the daemon shares with one sender, and which parts of it are the
 * sender's again. One thread, the connection's, calls these functions. Loans come back on the
 * thread that releases frames. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/ingest/shm_message.h"
#include "daemon/ingest/shm_pool.h"

struct shm_memory;

/* The ring gets as much of `ring_bytes` as the pool has left. Both sizes are multiples of
 * SHM_ALIGN. Wake-ups go to `socket`, of which it keeps a copy. The caller closes `*fd`, the
 * memory's descriptor. `endpoint` is for the log. */
int shm_memory_create(struct shm_memory **out, int *fd, struct shm_pool *pool, size_t ring_bytes,
                      size_t copy_bytes, int socket, const char *endpoint, struct error *error);

/* If a loan is still out, this leaves the memory to the pool. Accepts NULL. */
void shm_memory_destroy(struct shm_memory *memory);

const struct shm_view *shm_memory_view(const struct shm_memory *memory);

/* In place of assembly_store(). A message in the ring stays there if it can. */
void shm_memory_store(struct shm_memory *memory, struct assembly *assembly, struct ticket *ticket,
                      const struct pixhist_events *events, struct shm_notice notice);

/* Tells the sender that these notices have been read, and gives back all that is not on loan. */
void shm_memory_acknowledge(struct shm_memory *memory, const struct shm_notice *notices,
                            size_t n_notices);

/* Waits that long at most for the last loan to come back, and says whether it has. */
bool shm_memory_await_loans(struct shm_memory *memory, uint64_t wait_ns);
