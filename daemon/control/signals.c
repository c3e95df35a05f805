#include "daemon/control/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/thread.h"

enum {
    STOP_LIMIT_MS = 1800,
    LAST_WORD_LIMIT_MS = 100,
};

static sigset_t taken;
static int wake_fd;
static atomic_uint requests;
static atomic_int forced_status;

static void request(unsigned what)
{
    requests |= what;
    eventfd_write(wake_fd, 1);
}

static void force_the_end(void)
{
    log_line(forced_status ? LOG_ERR : LOG_INFO, "the stop is taking too long; exiting now%s",
             forced_status ? ", with frames unpublished" : "");
    log_flush(LAST_WORD_LIMIT_MS);
    _exit(forced_status);
}

static void *take_signals(void *unused)
{
    for (int number = 0; sigwait(&taken, &number) == 0 && number == SIGHUP;) {
        request(SIGNAL_RELOAD);
    }
    request(SIGNAL_STOP);
    struct timespec left = clock_timespec(STOP_LIMIT_MS * NS_PER_MS);
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
    force_the_end();
    return unused;
}

int signals_start(struct error *error)
{
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&taken);
    sigaddset(&taken, SIGHUP);
    sigaddset(&taken, SIGINT);
    sigaddset(&taken, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &taken, NULL);
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        return error_set(error, errno, "cannot wait for signals: %s", strerror(errno));
    }
    struct thread thread = {0};
    const int result =
        thread_start(&thread, "signals", (struct core_list){0}, take_signals, NULL, error);
    if (result == 0) {
        pthread_detach(thread.handle);
    }
    return result;
}

int signals_fd(void)
{
    return wake_fd;
}

unsigned signals_take(void)
{
    eventfd_read(wake_fd, &(eventfd_t){0});
    return atomic_exchange(&requests, 0);
}

void signals_set_forced_status(int status)
{
    forced_status = status;
}
