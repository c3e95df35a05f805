#include "daemon/ingest/shm_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "support/thread.h"

enum {
    MAX_LOANS = 1 << 15, /* While so many are out, further messages are copied. */
};

struct ring_loan {
    struct loan base;
    struct shm_memory *memory; /* NULL once it is back. */
    uint64_t position;
};

struct shm_memory {
    struct shm_leftover leftover;
    struct shm_pool *pool;
    int socket;
    uint8_t *mapping;
    size_t mapped_bytes;
    struct shm_view view;
    bool is_shared; /* The back end can read the ring. */
    uint64_t n_read;

    pthread_mutex_t mutex; /* Guards the rest, and the receipt. */
    pthread_cond_t all_back;
    uint64_t read_to[SHM_N_AREAS]; /* The sender's own figures: only ever sent back to it. */
    uint64_t n_lent, n_back;       /* They index `loans`. The second counts up to the oldest out. */
    struct ring_loan loans[MAX_LOANS];
};

static uint8_t *ring_of(const struct shm_memory *memory)
{
    return memory->mapping + memory->view.areas[SHM_RING].offset;
}

static void dispose(struct shm_leftover *leftover)
{
    struct shm_memory *memory = (struct shm_memory *)leftover;
    const struct shm_pool_config *config = shm_pool_config(memory->pool);
    if (memory->is_shared) {
        config->unshare(config->context, ring_of(memory));
    }
    shm_pool_return_bytes(memory->pool, memory->view.areas[SHM_RING].bytes);
    if (memory->mapping != MAP_FAILED) {
        munmap(memory->mapping, memory->mapped_bytes);
    }
    if (memory->socket >= 0) {
        close(memory->socket);
    }
    free(memory);
}

/* The seals keep the sender from shrinking the file, which would make a read of it a SIGBUS. */
static int map(struct shm_memory *memory)
{
    const int fd = memfd_create("pixhist-events", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0) {
        return -errno;
    }
    if (!ftruncate(fd, (off_t)memory->mapped_bytes) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
        memory->mapping =
            mmap(NULL, memory->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    if (memory->mapping == MAP_FAILED) {
        const int err = -errno;
        close(fd);
        return err;
    }
    memory->view.memory = memory->mapping;
    return fd;
}

static void share_ring(struct shm_memory *memory, size_t asked_bytes, const char *endpoint)
{
    static struct log_limit small_limit, unshared_limit;
    const struct shm_pool_config *config = shm_pool_config(memory->pool);
    const struct shm_extent *areas = memory->view.areas;
    if (areas[SHM_RING].bytes < asked_bytes) {
        log_limited(&small_limit, NULL,
                    "a sender on %s gets a ring of %zu bytes, not %zu, so more of its messages are "
                    "copied; raise ingest.shared_mib",
                    endpoint, (size_t)areas[SHM_RING].bytes, asked_bytes);
    }
    if (areas[SHM_RING].bytes == 0) {
        return;
    }
    struct error error;
    const size_t pages_bytes = areas[SHM_COPY_AREA].offset - areas[SHM_RING].offset;
    memory->is_shared = !config->share(config->context, ring_of(memory), pages_bytes, &error);
    if (!memory->is_shared) {
        log_limited(&unshared_limit, NULL, "the messages of a sender on %s are copied, since %s",
                    endpoint, error.text);
    }
}

int shm_memory_create(struct shm_memory **out, int *fd, struct shm_pool *pool, size_t ring_bytes,
                      size_t copy_bytes, int socket, const char *endpoint, struct error *error)
{
    struct shm_memory *memory = calloc(1, sizeof(*memory));
    if (!memory) {
        return error_set(error, ENOMEM, "the daemon is out of memory");
    }
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    const size_t granted_bytes = shm_pool_take_bytes(pool, ring_bytes);
    const size_t copy_offset = page_bytes + roundup(granted_bytes, page_bytes);
    memory->leftover.dispose = dispose;
    memory->pool = pool;
    memory->mapping = MAP_FAILED;
    memory->mapped_bytes = copy_offset + copy_bytes;
    memory->view.areas[SHM_RING] = (struct shm_extent){page_bytes, granted_bytes};
    memory->view.areas[SHM_COPY_AREA] = (struct shm_extent){copy_offset, copy_bytes};
    pthread_mutex_init(&memory->mutex, NULL);
    pthread_cond_init(&memory->all_back, NULL);
    memory->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    *fd = memory->socket < 0 ? -errno : map(memory);
    if (*fd < 0) {
        dispose(&memory->leftover);
        return error_set(error, -*fd, "the daemon cannot make the memory: %s", strerror(-*fd));
    }
    share_ring(memory, ring_bytes, endpoint);
    *out = memory;
    return 0;
}

bool shm_memory_await_loans(struct shm_memory *memory, uint64_t wait_ns)
{
    pthread_mutex_lock(&memory->mutex);
    if (memory->n_back < memory->n_lent && wait_ns) {
        thread_wait_until(&memory->all_back, &memory->mutex, clock_now_ns() + wait_ns);
    }
    const bool are_back = memory->n_back == memory->n_lent;
    pthread_mutex_unlock(&memory->mutex);
    return are_back;
}

void shm_memory_destroy(struct shm_memory *memory)
{
    if (memory && shm_memory_await_loans(memory, 0)) {
        dispose(&memory->leftover);
    } else if (memory) {
        shm_pool_leave(memory->pool, &memory->leftover);
    }
}

const struct shm_view *shm_memory_view(const struct shm_memory *memory)
{
    return &memory->view;
}

static struct shm_receipt *receipt_of(const struct shm_memory *memory)
{
    return (struct shm_receipt *)memory->mapping;
}

/* Under the mutex. If the byte does not fit the socket, an earlier one is there to wake the sender.
 */
static void tell_sender(struct shm_memory *memory)
{
    const uint64_t oldest = memory->n_back < memory->n_lent
                                ? memory->loans[memory->n_back % MAX_LOANS].position
                                : UINT64_MAX;
    receipt_of(memory)->freed[SHM_RING] = MIN(oldest, memory->read_to[SHM_RING]);
    receipt_of(memory)->freed[SHM_COPY_AREA] = memory->read_to[SHM_COPY_AREA];
    send(memory->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A frame gives back its newest loan first, so the sender is told once for each frame. */
static void take_back(struct loan *base)
{
    struct ring_loan *loan = (struct ring_loan *)base;
    struct shm_memory *memory = loan->memory;
    pthread_mutex_lock(&memory->mutex);
    loan->memory = NULL;
    const uint64_t n_before = memory->n_back;
    while (memory->n_back < memory->n_lent && !memory->loans[memory->n_back % MAX_LOANS].memory) {
        memory->n_back++;
    }
    if (memory->n_back > n_before) {
        tell_sender(memory);
    }
    if (memory->n_back == memory->n_lent) {
        pthread_cond_signal(&memory->all_back);
    }
    pthread_mutex_unlock(&memory->mutex);
}

/* NULL if too many are out. */
static struct loan *make_loan(struct shm_memory *memory, uint64_t position)
{
    struct ring_loan *loan = NULL;
    pthread_mutex_lock(&memory->mutex);
    if (memory->n_lent - memory->n_back < MAX_LOANS) {
        loan = &memory->loans[memory->n_lent++ % MAX_LOANS];
        *loan = (struct ring_loan){{.give_back = take_back}, memory, position};
    }
    pthread_mutex_unlock(&memory->mutex);
    return loan ? &loan->base : NULL;
}

void shm_memory_store(struct shm_memory *memory, struct assembly *assembly, struct ticket *ticket,
                      const struct pixhist_events *events, struct shm_notice notice)
{
    const bool may_stay = memory->is_shared && notice.area == SHM_RING && assembly_can_lend(ticket);
    struct loan *loan = may_stay ? make_loan(memory, notice.position) : NULL;
    if (loan) {
        assembly_lend(ticket, events, loan);
    } else {
        assembly_store(assembly, ticket, events);
    }
}

void shm_memory_acknowledge(struct shm_memory *memory, const struct shm_notice *notices,
                            size_t n_notices)
{
    pthread_mutex_lock(&memory->mutex);
    for (size_t i = 0; i < n_notices; i++) {
        if (!shm_notice_fault(&memory->view, notices[i])) {
            memory->read_to[notices[i].area] =
                notices[i].position + roundup((uint64_t)notices[i].bytes, SHM_ALIGN);
        }
    }
    memory->n_read += n_notices;
    receipt_of(memory)->n_read = memory->n_read;
    tell_sender(memory);
    pthread_mutex_unlock(&memory->mutex);
}
